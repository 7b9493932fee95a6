"""Retries, and what followers get from a run that fails."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from tests.flights.stage import APP, PATIENCE, value, values
from worker.local import wait_until

# A lease is shorter than the back-off.
SETTINGS = {"task_cache_lease": 1.2}
pytestmark = pytest.mark.deployment(APP, workers=2, settings=SETTINGS, shared=True)


@pytest.fixture
def in_thread(stage):
    with ThreadPoolExecutor() as threads:
        yield lambda *call: threads.submit(copy_context().run, *call)
        stage.release()


def await_followers(task, count, *call):
    wait_until(lambda: f"{count} waiting" in task.explain(*call).reason, PATIENCE)


@pytest.mark.parametrize("end", ["retry", "autoretry", "retry quietly"])
def test_followers_wait_out_the_leaders_back_off_and_get_its_value(stage, way, end):
    leader = stage.lead(stage.stored, "x", end)
    followers = stage.follow(stage.stored, "x", end, way=way)
    stage.release()

    assert values(followers) == ["x 2"] * 3
    first, second = stage.runs("x")
    assert second.task_id == leader.id
    assert second.time - first.time >= stage.BACK_OFF


def test_a_follower_has_all_its_retries_after_waiting(stage):
    leader = stage.lead(stage.stored, "x", "always retry at once")
    [follower] = stage.follow(stage.stored, "x", "always retry at once", count=1)
    leader.revoke(terminate=True)

    assert "503" in str(value(follower))
    assert [run.task_id for run in stage.runs("x")] == [leader.id, follower.id, follower.id]


def test_a_follower_takes_over_from_a_leader_that_is_revoked_in_its_back_off(stage):
    leader = stage.lead(stage.stored, "x", "retry")
    followers = stage.follow(stage.stored, "x", "retry")
    stage.app.control.revoke(leader.id, reply=True, limit=2, timeout=PATIENCE)
    stage.release()

    assert values(followers) == ["x 2"] * 3
    assert stage.runs("x")[1].task_id != leader.id


@pytest.mark.parametrize("name", ["stored", "unstored"])
def test_a_final_error_serves_the_followers_and_no_later_call(stage, way, name):
    task = getattr(stage, name)
    leader = stage.lead(task, "x", "fail")
    followers = stage.follow(task, "x", "fail", way=way)
    stage.release()

    assert {repr(error) for error in values(followers)} == {repr(value(leader))}
    assert {each.state for each in followers} == {"FAILURE"}
    assert len(stage.runs("x")) == 1
    assert value(task.delay("x", "fail")) == "x 2"


def test_a_later_call_does_not_get_an_error_that_still_waits_for_a_follower(stage):
    leader = stage.lead(stage.stored, "x", "fail")
    stage.follow(stage.stored, "x", "fail", way="at the caller", count=1)
    with stage.server.client(0) as broker:  # the follower never comes for the error
        broker.delete(*broker.scan_iter("*:waiting:*", _type="hash"))
    stage.release()
    value(leader)

    assert value(stage.stored.delay("x", "fail")) == "x 2"


def test_followers_fail_with_the_error_that_ended_the_leaders_last_retry(stage):
    leader = stage.lead(stage.stored, "x", "always retry at once")
    followers = stage.follow(stage.stored, "x", "always retry at once")
    stage.release()

    assert all("503" in str(error) for error in values(followers))
    assert [run.task_id for run in stage.runs("x")] == [leader.id] * 2


def test_a_direct_follower_gets_the_error_with_its_class_and_attributes(stage, in_thread):
    stage.lead(stage.stored, "x", "fail")
    follower = in_thread(stage.stored, "x", "fail")
    await_followers(stage.stored, 1, "x", "fail")
    stage.release()

    error = follower.exception(PATIENCE)
    assert (type(error), str(error), error.wait) == (stage.QuotaError, "code 429", 7)


@pytest.mark.parametrize("end", ["fail with a socket", "fail with a local class"])
def test_followers_run_themselves_after_an_error_that_cannot_be_rebuilt(stage, way, end):
    stage.lead(stage.stored, "x", end)
    followers = stage.follow(stage.stored, "x", end, way=way)
    stage.release()

    assert all(each.startswith("x ") for each in values(followers))
    assert stage.cache.stats("acme").uncached_reasons == {"unshared": 3}


def test_a_follower_imports_nothing_to_rebuild_an_error(stage, in_thread, monkeypatch):

    monkeypatch.delitem(sys.modules, "wave", raising=False)
    stage.lead(stage.stored, "x", "fail with a late import")
    follower = in_thread(stage.stored, "x", "fail with a late import")
    await_followers(stage.stored, 1, "x", "fail with a late import")
    stage.release()

    assert follower.result(PATIENCE) == "x 2"
    assert "wave" not in sys.modules


def test_followers_of_a_value_that_cannot_be_stored_each_run(stage, way):
    stage.lead(stage.unstorable, "x")
    followers = stage.follow(stage.unstorable, "x", way=way)
    stage.release()

    assert "1" not in values(followers)
    assert stage.cache.stats("acme").uncached_reasons == {"bad_result": 1, "unshared": 3}


def test_a_direct_calls_error_is_shared_with_direct_calls_only(stage, way, in_thread):
    leader = in_thread(stage.stored, "x", "fail")
    stage.await_runs("x")
    direct = in_thread(stage.stored, "x", "fail")
    queued = stage.follow(stage.stored, "x", "fail", way=way)
    await_followers(stage.stored, 4, "x", "fail")
    stage.release()

    assert values(queued) == ["x 2"] * 3
    assert isinstance(leader.exception(PATIENCE), stage.QuotaError)
    assert isinstance(direct.exception(PATIENCE), stage.QuotaError)


def test_a_direct_leader_wakes_queued_followers(stage, way, in_thread):
    leader = in_thread(stage.unstored, "x")
    stage.await_runs("x")
    followers = stage.follow(stage.unstored, "x", way=way)
    stage.release()

    assert [leader.result(PATIENCE), *values(followers)] == ["x 1"] * 4


def test_direct_calls_in_every_slot_do_not_wait_for_a_leader_in_back_off(stage):
    leader = stage.lead(stage.stored, "x", "retry")
    callers = [stage.call_directly.delay("x", "retry") for _ in range(8)]
    stage.await_runs("calling directly")
    stage.release()

    assert all(each.startswith("x ") for each in values([*callers, leader]))
    assert stage.cache.stats("acme").uncached_reasons["gave_up_waiting"] >= 1


@pytest.mark.parametrize("end", ["retry", "autoretry", "retry quietly"])
def test_an_eager_call_retries_and_stores_only_its_last_value(stage, end):
    stage.release()
    stage.stored.apply(["x", end])

    assert stage.stored("x", end) == "x 2"
    assert len(stage.runs("x")) == 2


@pytest.mark.deployment(settings=SETTINGS | {"task_cache_max_wait": 0.3}, shared=False, workers=0)
def test_a_direct_follower_takes_over_at_the_leaders_deadline(stage, in_thread):
    leader = in_thread(stage.stored, "x")
    stage.await_runs("x")

    assert stage.stored("x") == "x 2"
    stage.release()
    assert (leader.result(PATIENCE), stage.stored("x")) == ("x 1", "x 2")
