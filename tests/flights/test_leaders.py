"""Whatever befalls a leader alone, a follower takes over and gets the value."""

import os
import signal
import time

import celery
import pytest
from billiard.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError

from cache_middleware import WorkerKillerError
from tests.flights.stage import APP, PATIENCE, value, values
from worker.local import wait_until

LEASE = 1.5
SETTINGS = {"task_cache_lease": LEASE, "worker_lost_wait": 0.5}
pytestmark = pytest.mark.deployment(APP, workers=2, settings=SETTINGS, shared=True)


def test_a_body_that_runs_five_leases_long_runs_once(stage):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x")
    time.sleep(5 * LEASE)
    stage.release()

    assert values([leader, *followers]) == ["x 1"] * 4
    assert len(stage.runs("x")) == 1


def test_one_follower_takes_over_from_a_killed_process(stage, way):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x", way=way)
    os.kill(stage.runs("x")[0].pid, signal.SIGKILL)

    assert values(followers) == ["x 2"] * 3
    assert isinstance(value(leader), WorkerLostError)
    assert len(stage.runs("x")) == 2


@pytest.mark.deployment(shared=False)
def test_followers_outlive_the_worker_that_parked_them_and_its_leader(stage):
    stage.workers[1].stop()
    stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x") + stage.follow(
        stage.stored, "x", way="at the caller"
    )
    stage.workers[0].kill()
    stage.workers[1].start()

    assert values(followers) == ["x 2"] * 6
    assert len(stage.runs("x")) == 2


def test_a_hard_time_limit_is_not_passed_on(stage, way):
    leader = stage.lead(stage.stored, "x", time_limit=2)
    followers = stage.follow(stage.stored, "x", way=way)

    assert isinstance(value(leader), TimeLimitExceeded)
    assert values(followers) == ["x 2"] * 3


@pytest.mark.parametrize(
    ("end", "leaders"),
    [
        ("return", SoftTimeLimitExceeded),
        ("wrap the limit", RuntimeError),
        ("hide the limit", RuntimeError),
        ("catch the limit", str),
    ],
)
def test_what_a_soft_time_limit_makes_of_a_run_is_neither_shared_nor_stored(stage, end, leaders):
    leader = stage.lead(stage.stored, "x", end)
    followers = stage.follow(stage.stored, "x", end)
    os.kill(stage.runs("x")[0].pid, signal.SIGUSR1)  # as the pool does at the limit

    assert isinstance(value(leader), leaders)
    assert set(values(followers)) <= {"x 2", "x 3", "x 4"}
    assert (len(stage.runs("x")), stage.stored("x", end)) == (4, "x 5")


def test_a_soft_time_limit_while_the_value_is_encoded_ends_the_flight(stage):
    leader = stage.lead(stage.stored, "x", "encode slowly")
    followers = stage.follow(stage.stored, "x", "encode slowly")
    stage.release()
    os.kill(stage.await_runs("encoding").pid, signal.SIGUSR1)

    assert isinstance(value(leader), SoftTimeLimitExceeded)
    assert set(values(followers)) <= {"x 2", "x 3", "x 4"}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_revoking_the_leader_affects_only_that_call(stage, name):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x")
    leader.revoke(terminate=True, signal=name)

    assert values(followers) == ["x 2"] * 3
    stage.await_state(leader, "REVOKED")


@pytest.mark.parametrize(
    ("end", "state", "runs"),
    [
        ("ignore", "PENDING", 4),
        ("reject", "FAILURE", 4),
        ("replace", "SUCCESS", 4),
        ("exit", "FAILURE", 2),
    ],
)
def test_a_body_that_ends_its_own_call_leaves_its_followers_to_run(stage, way, end, state, runs):
    leader = stage.lead(stage.stored, "x", end)
    followers = stage.follow(stage.stored, "x", end, way=way)
    stage.release()

    assert set(values(followers)) <= {f"x {run}" for run in range(2, runs + 1)}
    if state != "FAILURE" or celery.VERSION >= (5, 7):  # older Celery stores no state for these
        stage.await_state(leader, state)
    assert len(stage.runs("x")) == runs


def test_a_paused_leader_answers_its_own_caller_and_stores_nothing(stage):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x")
    pid = stage.runs("x")[0].pid
    os.kill(pid, signal.SIGSTOP)
    try:
        assert values(followers) == ["x 2"] * 3
    finally:
        os.kill(pid, signal.SIGCONT)
    stage.release()

    assert value(leader) == "x 1"
    assert stage.stored("x") == "x 2"


def test_a_leader_whose_lease_lapsed_stores_its_value_if_nobody_took_over(stage):
    leader = stage.lead(stage.stored, "x")
    pid = stage.runs("x")[0].pid
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: stage.stored.explain("x").outcome == "miss")
    finally:
        os.kill(pid, signal.SIGCONT)
    stage.release()

    assert value(leader) == "x 1"
    assert stage.stored("x") == "x 1"


def test_an_acks_late_leader_that_is_killed_comes_back_and_gets_the_value(stage):
    leader = stage.lead(stage.durable, "x")
    followers = stage.follow(stage.durable, "x")
    os.kill(stage.runs("x")[0].pid, signal.SIGKILL)

    assert values([leader, *followers]) == ["x 2"] * 4
    with stage.server.client(1) as cache:
        wait_until(lambda: not cache.keys("*crashes*"))


def test_a_task_that_kills_every_worker_fails_after_five_even_if_its_flight_is_lost(stage):
    stage.release()
    killer = stage.durable.delay("x", "always crash")

    def is_over():
        stage.durable.invalidate("x", "always crash")
        return killer.ready()

    wait_until(is_over, 2 * PATIENCE)
    assert isinstance(value(killer), WorkerKillerError)
    assert len(stage.runs("x")) == 5
    assert value(stage.echo.delay("alive")) == "alive"


def test_a_task_that_requeues_itself_is_not_taken_for_a_killer(stage):
    assert value(stage.requeued.delay("x", times=8)) == "done"


@pytest.mark.parametrize("way", ["direct", "apply", "delay"])
def test_a_body_that_calls_its_own_key_gets_a_plain_run(stage, way):
    assert value(stage.own_key.delay(way)) == ["outer", "inner"]
    assert stage.cache.stats("acme").uncached_reasons == {"own_key": 1, "dependency": 1}


@pytest.mark.parametrize("how", ["replace", "args", "kwargs"])
def test_a_batch_that_hands_its_items_on_answers_for_all_of_them(stage, how):
    def shout(*texts):
        call = ([], {"texts": texts, "how": how}) if how == "kwargs" else ([texts, how], {})
        return value(stage.shout_each.apply_async(*call))

    assert shout("a") == ["A"]
    assert shout("a", "hard") == ["A", "HARD"]


def test_a_batch_that_retries_in_its_second_run_keeps_its_whole_list(stage):
    stage.lead(stage.shaky_each, ["hard", "poison"])
    overlapping = stage.shaky_each.delay(["a", "hard"])
    stage.await_runs(["a"])
    stage.release()
    assert value(overlapping) == ["A", "HARD"]
