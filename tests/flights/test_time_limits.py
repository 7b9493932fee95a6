"""The cache's own time counts against no limit, and a limit holds no herd up."""

import os
import signal
import time
from itertools import pairwise

import pytest
from billiard.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

from tests.flights.stage import value, values

APP = "tests.apps.waiting"
SETTINGS = {"task_cache_lease": 4, "task_cache_max_wait": 6, "worker_lost_wait": 0.5}
pytestmark = pytest.mark.deployment(APP, concurrency=8, settings=SETTINGS, shared=True)

ERRORS = {"soft_time_limit": SoftTimeLimitExceeded, "time_limit": TimeLimitExceeded}


def test_waiting_for_a_dead_leader_uses_up_no_limit_but_working_does(stage):
    stage.lead(stage.first_hangs, "x")
    os.kill(stage.runs("x")[0].pid, signal.SIGKILL)
    calls = [
        stage.call_then_work.apply_async(["x", seconds], **{limit: 2})
        for seconds in (0.5, 60)
        for limit in ERRORS
    ]

    *in_time, soft, hard = values(calls)
    assert (in_time, [type(soft), type(hard)]) == ([2, 2], [*ERRORS.values()])


@pytest.mark.deployment(pool="gevent", shared=False)
def test_waiting_uses_up_no_limit_under_gevent(stage):
    stage.lead(stage.first_hangs, "x")
    calls = [stage.call_then_work.apply_async(["x", each], time_limit=2) for each in (0.5, 60)]

    in_time, too_slow = values(calls)
    assert in_time in (2, 3)  # each may give up on the leader before the other has taken over
    assert type(too_slow) is TimeLimitExceeded


@pytest.mark.parametrize("limit", ERRORS)
def test_embedding_uses_up_no_limit(stage, limit):
    assert value(stage.answer.apply_async(["What is it?"], **{limit: 2})) == "answer"


@pytest.mark.parametrize("end", [*ERRORS, "replace"])
def test_a_herd_whose_every_run_ends_for_itself_runs_side_by_side(stage, end):
    options = {end: 1} if end in ERRORS else {}
    calls = [stage.doomed.apply_async(["x", end], **options) for _ in range(50)]
    results = values(calls)

    assert {type(each) for each in results} == {ERRORS.get(end, str)}
    starts = sorted(run.time for run in stage.runs("x"))
    assert len(starts) == 50
    # One after another, each run would begin at least half a second after the one before.
    assert sum(later - earlier > 0.4 for earlier, later in pairwise(starts)) < 20
    assert max(stage.logs().count(f"[{each.id}] received") for each in calls) <= 4


def test_a_leader_is_trusted_until_its_time_limit_or_else_for_max_wait(stage):
    for label, options in {"limited": {"time_limit": 120}, "unlimited": {}}.items():
        stage.lead(stage.first_hangs, label, **options)
    followers = [stage.first_hangs.delay(label) for label in ("limited", "unlimited", "unlimited")]

    assert values(followers[1:]) == [2, 2]
    assert stage.runs("unlimited")[1].time - stage.runs("unlimited")[0].time > 5
    time.sleep(1)  # the other leader began first, so by now it has been passed over too
    stage.release()
    assert value(followers[0]) == 1
