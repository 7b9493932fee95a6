"""Spans across processes, under Celery's OpenTelemetry instrumentation and under Sentry."""

import json
import os
import subprocess
import sys

import pytest

from worker.local import wait_until
from worker.local.binaries import PROJECT_ROOT

pytestmark = pytest.mark.deployment("tests.apps.traced", workers=0)

IN_A_WORKER = "apply_async/answer > run/answer > cache answer"
LEADER = f"leader > {IN_A_WORKER}"
ATTEMPT = "apply_async/fail > run/fail > cache fail"


def make_calls(deployment, traced_by):
    """Those of caller.py."""
    deployment.add_worker(env={"TRACED_BY": traced_by})
    command = [sys.executable, "-m", "tests.tracing.caller"]
    env = os.environ | {"TRACED_BY": traced_by}
    subprocess.run(command, env=env, cwd=PROJECT_ROOT, check=True, timeout=120)


def exported(deployment, file):
    path = deployment.folder / file
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def paths(names, parents):
    """For each span's id, the names from its root down to it."""

    def path(id):
        return " > ".join([path(parents[id]), names[id]]) if parents[id] in names else names[id]

    return {id: path(id) for id in names}


@pytest.mark.parametrize("traced_by", ["celery", "sentry-otlp"])
def test_spans_nest_and_link_wherever_a_call_is_answered(traced_by, deployment):
    make_calls(deployment, traced_by)
    deployment.workers[0].stop()
    spans = {span["context"]["span_id"]: span for span in exported(deployment, "spans")}
    path_of = paths(*({id: s[field] for id, s in spans.items()} for field in ("name", "parent_id")))
    ours = {id: span for id, span in spans.items() if span["name"].startswith("cache ")}

    assert sorted(
        (
            path_of[id],
            *map(span["attributes"].get, ("cache.place", "cache.outcome", "error.type")),
            [path_of[link["context"]["span_id"]] for link in span["links"]],
        )
        for id, span in ours.items()
    ) == [
        (f"failure > {ATTEMPT}", "worker", "miss", None, []),  # a retry is no failure
        (f"failure > {ATTEMPT} > {ATTEMPT}", "worker", "miss", "KeyError", []),
        (
            "follower at the caller > apply_async/answer > cache answer",
            "caller",
            "shared",
            None,
            [LEADER],
        ),
        ("follower at the caller > cache answer", "caller", "waiting", None, [LEADER]),
        (f"follower in a worker > {IN_A_WORKER}", "worker", "shared", None, [LEADER]),
        (f"follower in a worker > {IN_A_WORKER}", "worker", "waiting", None, [LEADER]),
        ("hit > cache answer", "caller", "hit", None, [LEADER]),
        (f"hit in a worker > {IN_A_WORKER}", "worker", "hit", None, [LEADER]),
        (LEADER, "worker", "miss", None, []),
        ("repeated hit > cache answer", "caller", "hit", None, [LEADER]),
    ]
    assert f"{LEADER} > body" in path_of.values()
    assert "zebra" not in json.dumps(ours)
    if traced_by == "sentry-otlp":
        [event] = exported(deployment, "sentry-event")
        assert path_of["0x" + event["contexts"]["trace"]["span_id"]].endswith("run/fail")


def test_sentrys_own_spans_nest_as_they_would_without_the_cache(deployment):
    make_calls(deployment, "sentry")

    def path_of_body():
        spans = [span for batch in exported(deployment, "sentry-span") for span in batch["items"]]
        names = {span["span_id"]: span["name"] for span in spans}
        parents = {span["span_id"]: span.get("parent_span_id") for span in spans}
        whole = (path for path in paths(names, parents).values() if path.startswith("leader"))
        return [path for path in whole if path.endswith("body")]

    [path] = wait_until(path_of_body, 60)
    assert set(path.split(" > ")[1:-1]) == {"answer"}
    outcomes = [span["attributes"].get("cache.outcome") for span in exported(deployment, "spans")]
    assert (outcomes.count("hit"), len(deployment.runs())) == (3, 1)
