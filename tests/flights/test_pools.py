"""Each pool shares runs, renews leases and keeps tenants apart."""

import time

import pytest
from celery import group

from cache_middleware import tenant
from tests.flights.stage import APP, PATIENCE, value, values

LEASE = 1.5


@pytest.fixture(scope="module", params=["prefork", "threads", "gevent", "solo"])
def pool(request):
    return request.param


@pytest.fixture
def deployment_options(pool):
    settings = {"task_cache_lease": LEASE, "worker_max_tasks_per_child": 1}
    options = {"app": APP, "pool": pool, "settings": settings, "shared": True}
    if pool == "prefork":  # and every task in a new child of a parent that has used the cache
        return options | {"env": {"TEST_USE_AT_IMPORT": "1"}}
    return options | ({"workers": 2, "concurrency": 1} if pool == "solo" else {"concurrency": 20})


def test_twenty_equal_calls_share_one_run_that_outlasts_its_lease(stage):
    leader = stage.lead(stage.stored, "x")
    results = group(stage.stored.s("x") for _ in range(19)).delay()
    time.sleep(2 * LEASE)
    stage.release()

    assert [value(leader), *results.get(timeout=PATIENCE)] == ["x 1"] * 20
    assert value(stage.stored.apply_async(["x"], countdown=0)) == "x 1"
    assert len(stage.runs("x")) == 1


def test_direct_calls_inside_tasks_share_one_run(stage):
    callers = [stage.call_directly.delay("x") for _ in range(6)]
    stage.await_runs("calling directly", 2)
    stage.release()

    assert values(callers) == ["x 1"] * 6


def test_tenants_that_run_side_by_side_stay_apart(stage):
    results = {}
    for name in "abcdef":
        with tenant(name):
            results[name] = (stage.stored.s("x") | stage.note.s(name)).delay()
    stage.await_runs("x", 2)
    stage.release()

    values(results.values())
    assert all(stage.runs([name, value(each), name]) for name, each in results.items())
    assert len(stage.runs("x")) == 6


def test_a_leaders_time_limit_is_not_passed_on(stage, pool):
    if pool in ("threads", "solo"):
        pytest.skip("this pool has no time limits")
    stage.lead(stage.stored, "x", time_limit=2)
    followers = [stage.stored.apply_async(["x"], countdown=0) for _ in range(3)]

    assert values(followers) == ["x 2"] * 3
