import io
import json
import subprocess
from itertools import accumulate

import pytest

from cache_middleware import tenant, user
from cache_middleware.admin import call_files
from cache_middleware.admin.call_files import Failure, Line, read_calls
from worker.local import celery_command

APP = "tests.apps.warmed"
LINES = [
    '["zoë"]',
    '{"name": "bob", "greeting": "Hi"}',
    "",
    '["cut off',
    '{"args": ["eve"], "tenant": "globex", "user": "eve"}',
    '{"nmae": "typo"}',
    "[7]",
    '["zoë"]',
    *(f'["guest {number}"]' for number in range(10)),
    '["nobody"]',
]


@pytest.mark.deployment(APP, concurrency=4)
def test_a_file_is_warmed_and_its_bad_lines_are_named(deployment, tmp_path):
    (file := tmp_path / "calls.jsonl").write_bytes("\r\n".join(LINES).encode("utf-8-sig"))
    command = celery_command(APP, "cache", "warm", "greet", str(file), "-t", "acme", "-c", "2")
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcomes"]) == (1, {"miss": 13, "hit": 1})
    problems = {each["line"]: each["problem"] for each in report["failed"]}
    assert list(problems) == [4, 6, 7, 19]
    assert "not kept" in problems[19]
    assert ("not JSON" in problems[4], "AttributeError" in problems[7]) == (True, True)
    assert max(accumulate(1 if run.label == "begin" else -1 for run in deployment.runs())) <= 2

    greet = deployment.tasks.greet
    with tenant("acme"):
        assert greet.explain("zoë").outcome == greet.explain("bob", "Hi").outcome == "hit"
    with tenant("globex"), user("eve"):
        assert greet.explain("eve").outcome == "hit"
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert printed.splitlines()[-1] == "Warmed 14 calls, of which 0 had to run. 4 failed."


def test_lines_that_cannot_be_read_lose_no_other(monkeypatch):
    monkeypatch.setattr(call_files, "MOST_CHARACTERS", 30)
    data = b'["caf\xe9"]\n["' + b"x" * 100 + b'"]\n{"args": 1}\n"text"\n["fine"]'
    *failures, last = read_calls(io.TextIOWrapper(io.BytesIO(data), errors="surrogateescape"))
    assert last == Line(5, ["fine"], {})
    assert [type(each) for each in failures] == [Failure] * 4
    for failure, words in zip(failures, ["UTF-8", "longer", "a list", "an array"], strict=True):
        assert words in failure.problem
