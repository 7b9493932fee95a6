import os
import pty
import re
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from cache_middleware import tenant
from tests.operations.traffic import APP, ORDER, ask_around, finish, read_thrice, start_flight
from worker.local import celery_command

pytestmark = pytest.mark.deployment(APP, shared=True)

STEERING = "\x1b]0;title\x07\x1b[2J\r\n\x9b\u202e"


def cells(output, first):
    line = next(line for line in output.splitlines() if line.startswith(first))
    return re.split(r"\s{2,}", line)


def test_stats_list_each_task_and_tenant(tasks, command):
    read_thrice(tasks, "acme")
    read_thrice(tasks, "globex")
    read_thrice(tasks, "globex", "b")
    tasks.read("nobody's")

    output = command("stats")
    assert cells(output, "read")[:8] == ["read", "10", "6", "0", "0", "3", "1", "60.0%"]
    assert cells(output, "globex")[:3] == ["globex", "6", "66.7%"]
    assert "1 call of read ran uncached: the call has no tenant" in output
    report = command("stats", "--json")
    assert [(row["tenant"], row["calls"], row["entries"]) for row in report["tenants"]] == [
        ("globex", 6, 2),
        ("acme", 3, 1),
        (None, 1, 0),
    ]
    assert command("stats", "-t", "acme", "--json")["total"]["hits"] == 2
    assert command("stats", "--task", "ask", "--json")["total"]["calls"] == 0
    assert "and 2 more" in command("stats", "--limit", "1")


def test_stats_show_the_tokens_and_money_that_hits_saved(tasks, command, provider):
    with tenant("acme"):
        [tokens] = {tasks.chat("Hello there", provider.openai_url) for _ in range(3)}
    [usage] = tasks.cache.usage("acme")
    total = command("stats", "--json")["total"]
    assert total["tokens_saved"] == 2 * tokens
    cost = usage.input_tokens * 0.001 + usage.output_tokens * 0.002
    assert total["money_saved"] == pytest.approx(2 * cost)


def test_empty_lists_say_so(command):
    assert "No call is on record" in command("stats")
    assert "No flight is running" in command("flights")
    assert "No such match" in command("matches")


def test_flights_show_their_leader_and_followers(deployment, command):
    results = start_flight(deployment, "acme", followers=3)
    row = cells(command("flights"), "held")
    [flight] = command("flights", "--json")["flights"]
    others = command("flights", "-t", "globex", "--json")["flights"]
    finish(deployment, results)
    assert row[1:3] + row[4:] == ["acme", "3", "running", results[0].id]
    assert (flight["tenant"], flight["followers"], others) == ("acme", 3, [])
    assert command("flights", "--json")["flights"] == []


@pytest.mark.parametrize("by", ["key", "match"])
def test_a_wrong_answer_is_found_by_its_prompt_and_removed(tasks, command, by):
    with tenant("acme"):
        ask_around(tasks)
        wrong = tasks.ask(ORDER.format(123))
        [match] = command("matches", "NUMBER 123", "--kind", "hit", "--json")["matches"]
        assert command("matches", "refund", "--json")["matches"] == []
        assert "Invalidated 1 entry" in command("invalidate", "-t", "acme", f"--{by}", match[by])
        assert tasks.ask(match["text"]) != wrong


def test_explain_says_what_a_call_would_get_and_counts_nothing(tasks, command):
    read_thrice(tasks, "acme")
    before = tasks.cache.stats()
    explain = ["explain", "read", "-k", '{"doc": "a"}']
    assert cells(command(*explain, "-t", "acme"), "Outcome") == ["Outcome", "hit"]
    assert command(*explain, "-t", "globex", "--json")["outcome"] == "miss"
    assert tasks.cache.stats() == before


@pytest.mark.parametrize(
    ("target", "dropped"),
    [
        (["--task", "read", "-a", '["a"]'], {("a", 1)}),
        (["--task", "read", "-a", '["a"]', "-k", '{"page": 2}'], {("a", 2)}),
        (["--tag", "doc:a"], {("a", 1), ("a", 2)}),
        (["--task", "read"], {("a", 1), ("a", 2), ("b", 1)}),
    ],
)
def test_invalidate_drops_what_it_names_in_one_tenant(tasks, command, target, dropped):
    calls = [
        (name, *call) for name in ("acme", "globex") for call in (("a", 1), ("a", 2), ("b", 1))
    ]

    def answers():
        for name, doc, page in calls:
            with tenant(name):
                answer = tasks.read(doc, page)
            yield answer

    before = list(answers())
    assert command("invalidate", "-t", "acme", *target, "--json")["entries"] == len(dropped)
    changed = {call for call, old, new in zip(calls, before, answers(), strict=True) if old != new}
    assert changed == {("acme", *call) for call in dropped}


def test_a_task_can_be_invalidated_in_all_tenants(tasks, command):
    for name in "abc":
        read_thrice(tasks, name)
    assert command("invalidate", "--task", "read", "--all-tenants", "--json")["entries"] == 3
    assert tasks.cache.stats().entries == 0


def test_tenants_whose_names_begin_alike_are_told_apart_by_id(tasks, command):
    long = "x" * 200
    read_thrice(tasks, long + "1")
    read_thrice(tasks, long + "2")
    id = tasks.cache.store.keyspace.of(long + "1").id
    assert "whole name" in command("explain", "read", "-a", '["a"]', "--tenant-id", id, code=2)
    assert command("purge", "--tenant-id", id, "--yes", "--json")["entries"] == 1
    assert [tasks.cache.stats(long + end).entries for end in "12"] == [0, 1]


def test_purge_asks_first(tasks, command):
    read_thrice(tasks, "acme")
    assert "Purge acme, with 1 entry?" in command("purge", "acme", input="n\n", code=1)
    command("purge", "acme", code=1)
    assert tasks.cache.stats("acme").entries == 1
    assert "Purged the tenant and 1 entry" in command("purge", "acme", input="y\n")
    assert "Nothing was stored" in command("purge", "--tenant", "acme", "--yes")


def test_quota_changes_one_limit_and_keeps_the_other(tasks, command):
    for doc in "abcd":
        read_thrice(tasks, "acme", doc)
    assert "of 256 MB (the app's default)" in command("quota", "acme")
    assert command("quota", "acme", "--max-entries", "1", "--json")["dropped"] == 3
    report = command("quota", "acme", "--max-bytes", "1.5 MiB", "--json")
    assert (report["max_bytes"], report["max_entries"], report["entries"]) == (1_572_864, 1, 1)
    report = command("quota", "acme", "--max-entries", "default", "--json")
    assert (report["max_bytes"], report["max_entries"]) == (1_572_864, None)
    assert command("quota", "acme", "--max-entries", "0", "--json")["entries"] == 0


def test_sweep_reports_and_records_itself(tasks, command):
    read_thrice(tasks, "acme")
    assert command("sweep").startswith("Swept 0 tenants in")
    assert command("sweep", "--json")["at"] == pytest.approx(time.time(), abs=60)


def test_disable_reaches_workers_and_callers_before_it_returns(deployment, tasks, command):
    with tenant("acme"):
        assert tasks.read.delay("a").get(60) == 1
        command("disable", "read")
        assert [tasks.read.delay("a").get(60), tasks.read("a")] == [2, 3]
        assert "read (off)" in command("stats")
        command("enable", "read")
        assert [tasks.read.delay("a").get(60), tasks.read("a")] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["disable", "raed"], "Is it read?"),
        (["disable", "plain"], "no cached task"),
        (["stats", "--task", "raed"], "Is it read?"),
        (["stats", "--tenant-id", "../x"], "32 hexadecimal digits"),
        (["explain", "read", "-a", '["a"]'], "name a tenant"),
        (["explain", "read", "-t", "acme"], "does not take these arguments"),
        (["explain", "read", "-t", "acme", "-a", "[“a”]"], "straight quotes"),
        (["explain", "read", "-t", "acme", "-a", '"a"'], "must be a JSON array"),
        (["explain", "read", "-t", "acme", "-a", "[" * 100_000], "recursion"),
        (["invalidate", "-t", "acme"], "exactly one of"),
        (["invalidate", "-t", "acme", "--tag", "x", "--task", "read"], "exactly one of"),
        (["invalidate", "-t", "acme", "--tag", "x", "-a", "[]"], "need the task"),
        (["invalidate", "-t", "acme", "--key", "8dba8b"], "64 hexadecimal digits"),
        (["invalidate", "-t", "acme", "--task", "raed"], "Is it read?"),
        (["invalidate", "-t", "acme", "--all-tenants", "--tag", "x"], "not both"),
        (["invalidate", "--all-tenants", "--task", "read", "-a", '["a"]'], "one tenant"),
        (["purge", "acme", "-t", "globex", "--yes"], "name one tenant"),
        (["purge", "--yes"], "name the tenant"),
        (["quota", "acme", "--max-bytes", "1,5GB"], "1.5GB"),
        (["quota", "acme", "--max-entries", "-1"], "x>=0"),
    ],
)
def test_a_wrong_request_names_its_fault_and_changes_nothing(tasks, command, arguments, message):
    read_thrice(tasks, "acme")
    assert message in command(*arguments, code=2)
    assert tasks.cache.stats("acme").entries == 1


def test_names_and_prompts_cannot_steer_the_terminal(tasks, command):
    with tenant(STEERING):
        ask_around(tasks, suffix=f" {STEERING}")
    near = '["' + ORDER.format(125) + r' \u001b]0;title\u0007\u001b[2J"]'
    for output in (
        command("stats"),
        command("matches"),
        command("explain", "ask", "-t", STEERING, "-a", near),
        command("quota", STEERING),
        command("purge", STEERING, input="n\n", code=1),
    ):
        assert r"\x1b]0;title\x07\x1b[2J" in output
        assert re.sub(r"\x1b\[\d+m|\n", "", output).isprintable()


def test_columns_line_up_under_wide_characters(tasks, command):
    read_thrice(tasks, "株式会社")
    read_thrice(tasks, "12345678")
    wide, narrow = sorted(command("stats").splitlines()[-2:], reverse=True)
    assert wide.index("66.7%") + 4 == narrow.index("66.7%")


@pytest.mark.parametrize(
    ("arguments", "label"), [(["sweep"], "Tenants"), (["purge", "0", "--yes"], "Entries")]
)
def test_long_work_shows_progress_on_a_terminal_only(deployment, tasks, command, arguments, label):
    store = tasks.cache.store
    for n in range(500):
        store.counter.count(store.keyspace.of(str(n)), "read", "hit")
        with tenant("0"):
            tasks.read(n)

    def make_all_due():
        store.server.call("UNLINK", store.keyspace.fleet + "due")

    make_all_due()
    assert "%" not in command("sweep")
    make_all_due()
    ours, theirs = pty.openpty()
    line = celery_command(APP, "cache", *arguments, "--json")
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that its program has gone
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert process.stdout.read().startswith(b"{")
    assert re.search(rf"{label} +\[#+\] +100%", shown.decode())


def test_other_celery_commands_load_none_of_ours():
    script = "import sys, celery.bin.celery; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "cache_middleware.admin.commands" in modules
    unwanted = ("cache_middleware.admin.commands.", "cache_middleware.flower", "numpy")
    assert [module for module in modules if module.startswith(unwanted)] == []


@pytest.mark.deployment("tests.apps.plain", workers=0)
def test_an_app_without_the_cache_is_told_what_to_add(command):
    assert "add TaskCache(app)" in command("stats", code=1)


@pytest.mark.deployment(workers=0, cache_server=True, shared=False)
def test_nothing_looks_done_while_the_server_is_down(deployment, command):
    deployment.cache_server.kill()
    for arguments in (
        ["stats"],
        ["flights"],
        ["matches"],
        ["explain", "read", "-t", "acme", "-a", '["a"]'],
        ["invalidate", "-t", "acme", "--tag", "x"],
        ["invalidate", "--all-tenants", "--tag", "x"],
        ["purge", "acme", "--yes"],
        ["quota", "acme", "--max-entries", "1"],
        ["sweep"],
        ["disable", "read"],
        ["enable", "read"],
    ):
        assert "did not complete this" in command(*arguments, code=69)
