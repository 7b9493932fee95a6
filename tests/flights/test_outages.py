"""A separate cache server that freezes, dies, fills, forgets or comes back with old data."""

import time

import pytest

from cache_middleware import CacheUnavailableError, bypass
from tests.flights.stage import APP, PATIENCE, value, values
from tests.flights.test_invalidation import SCOPES
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, cache_server=True, settings={"task_cache_lease": 2})
without_workers = pytest.mark.deployment(workers=0)
OUTAGES = {"freeze": "thaw", "kill": "start"}


def await_caching(stage, call):
    """Until the second of two equal calls no longer runs."""

    def is_cached():
        label = f"probe {time.monotonic()}"
        return call(label) == call(label)

    stage.release()
    wait_until(is_cached, PATIENCE, "caching to resume")


@pytest.mark.parametrize("outage", OUTAGES)
def test_every_call_finishes_during_an_outage_and_caching_resumes(stage, outage):
    leader = stage.lead(stage.stored, "x")
    waiting = stage.follow(stage.stored, "x") + stage.follow(stage.stored, "x", way="at the caller")
    getattr(stage.cache_server, outage)()

    later = [stage.stored.delay("x"), (stage.stored.s("x") | stage.echo.s()).delay()]
    assert all(each.startswith("x ") for each in values(waiting + later))
    stage.release()
    assert value(leader) == "x 1"
    assert "the cache server is not answering" in stage.logs()

    getattr(stage.cache_server, OUTAGES[outage])()
    await_caching(stage, lambda label: value(stage.stored.delay(label)))


@pytest.mark.deployment(concurrency=1)
def test_a_frozen_server_costs_a_process_one_timeout_and_its_calls_are_counted_later(stage):
    value(stage.timed_calls.delay(1))
    stage.cache_server.freeze()

    first, *others = value(stage.timed_calls.delay(200))
    time.sleep(2.5)  # several probes fail meanwhile
    others += value(stage.timed_calls.delay(100))
    stage.cache_server.thaw()

    assert 0.9 < first < 3
    assert max(others) < 0.9  # none of them waited for the server
    wait_until(lambda: stage.cache.stats("acme").uncached == 300, PATIENCE)
    assert stage.cache.stats("acme").uncached_reasons == {"unavailable": 300}
    assert stage.logs().count("brief ran uncached") == 1


@without_workers
@pytest.mark.parametrize("outage", OUTAGES)
def test_an_invalidation_that_cannot_reach_the_server_raises(stage, outage):
    stage.release()
    stage.stored("x")
    getattr(stage.cache_server, outage)()

    for invalidate in SCOPES.values():
        with pytest.raises(CacheUnavailableError):
            invalidate(stage, "x")


@without_workers
def test_a_server_that_holds_back_writes_costs_one_timeout_too(stage):
    stage.timed_calls(1)
    with stage.cache_server.client() as client:
        client.client_pause(60_000, all=False)
        stage.timed_calls(1)
        time.sleep(0.5)  # long enough for a probe
        assert max(stage.timed_calls(20)) < 0.9
        client.client_unpause()

    await_caching(stage, stage.stored)


@without_workers
def test_an_invalidation_does_not_wait_for_the_breaker(stage):
    stage.release()
    stage.stored("x")
    stage.cache_server.freeze()
    stage.stored("y")
    stage.cache_server.thaw()

    assert stage.stored.invalidate("x") == 1


@without_workers
def test_an_invalidation_that_a_replica_refuses_raises(stage, start_redis):
    stage.release()
    stage.stored("x")
    primary = start_redis()
    primary.freeze()
    with stage.cache_server.client() as client:
        client.replicaof("127.0.0.1", primary.port)

    for invalidate in SCOPES.values():
        with pytest.raises(CacheUnavailableError):
            invalidate(stage, "x")
    assert stage.stored("x") == "x 2"


@pytest.mark.deployment(shared=True)
@pytest.mark.parametrize("loss", ["flushall", "script_flush", "restart", "evict the book"])
def test_every_waiting_call_finishes_when_the_server_forgets(stage, way, loss):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x", way=way)
    with stage.cache_server.client() as cache, stage.server.client() as broker:
        if loss == "restart":
            stage.cache_server.restart()
        elif loss == "evict the book":
            assert cache.delete(*cache.keys("*:book")) == 1
        else:
            getattr(cache, loss)()
            broker.script_flush()
    stage.release()

    assert value(leader) == "x 1"
    assert all(each.startswith("x ") for each in values(followers))
    assert len(stage.runs("x")) == 1 or loss != "script_flush"
    await_caching(stage, stage.stored)
    with stage.server.client() as broker:  # the next test needs every breaker closed
        wait_until(lambda: stage.cache.store.fleet.view().versions and not broker.keys("*:due"))


@without_workers
def test_losing_any_one_key_gives_a_miss_and_never_a_stale_hit(stage):
    stage.release()
    with stage.cache_server.client() as client:
        stage.stored("count")
        for index in range(len(client.keys())):
            for scope, invalidate in SCOPES.items():
                client.flushall()
                label = f"{scope} {index}"
                stage.stored(label)
                client.delete(*sorted(client.keys())[index : index + 1] or ["none"])
                invalidate(stage, label)
                assert stage.stored(label) == f"{label} 2"


@without_workers
def test_entries_from_before_a_restart_are_misses_and_quotas_stay(stage):
    stage.release()
    stage.cache.set_quota("acme", max_entries=1)
    stage.stored("x")
    stage.cache_server.save()
    stage.stored.invalidate("x")
    stage.cache_server.start()

    assert [stage.stored("x"), stage.stored("x")] == ["x 2", "x 2"]
    stage.stored("y")
    assert stage.cache.stats("acme").entries == 1


@pytest.mark.deployment(workers=0, settings={"task_cache_keep_after_restart": True})
def test_entries_outlive_a_restart_where_the_setting_says_so(stage):
    stage.release()
    stage.stored("x")
    stage.cache_server.restart(keep_data=True)

    assert stage.stored("x") == "x 1"
    assert stage.stored.invalidate("x") == 1


def test_a_flight_that_a_restart_brings_back_is_not_joined_and_stores_nothing(stage):
    leader = stage.lead(stage.stored, "x")
    stage.cache_server.save()
    stage.stored.invalidate("x")
    stage.cache_server.start()

    assert stage.stored("x") == "x 2"
    stage.release()
    assert value(leader) == "x 1"
    assert stage.stored("x") == "x 2"


@pytest.mark.deployment(cache_server=["--maxmemory", "4mb"])
def test_a_full_server_fails_no_call_takes_invalidations_and_resumes(stage):
    stage.release()
    stage.stored("old")
    with stage.cache_server.client() as client:
        client.config_set("maxmemory", 0)
        client.set("another program's", b"x" * 8_000_000)
        client.config_set("maxmemory", "4mb")

        assert values([stage.stored.delay("x"), stage.stored.delay("y")]) == ["x 1", "y 1"]
        assert stage.stored.invalidate("old") == 1
        client.delete("another program's")

    await_caching(stage, lambda label: value(stage.stored.delay(label)))
    assert stage.cache.stats("acme").uncached >= 2


@pytest.mark.deployment(cache_server=False)
def test_waiting_calls_outlive_a_flush_of_the_cache_in_the_backends_database(stage):
    stage.lead(stage.stored, "x")
    waiting = stage.follow(stage.stored, "x") + stage.follow(stage.stored, "x", way="at the caller")
    with stage.server.client(1) as backend:
        backend.flushdb()

    assert values(waiting) == ["x 2"] * 6


@pytest.mark.deployment(settings={"task_cache_redis_options": {"socket_timeout": 4}})
@pytest.mark.parametrize("step", ["storing", "counting"])
def test_a_frozen_server_uses_up_no_time_limit(stage, step):
    """Its timeout is longer than the limit, after a body that has run or before one that will."""
    if step == "storing":
        call = stage.lead(stage.stored, "x", soft_time_limit=3)
        stage.cache_server.freeze()
        stage.release()
    else:
        stage.release()
        stage.cache_server.freeze()
        with bypass():
            call = stage.stored.apply_async(["x"], soft_time_limit=3)
    try:
        assert value(call) == "x 1"
    finally:
        stage.cache_server.thaw()
