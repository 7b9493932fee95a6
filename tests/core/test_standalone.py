"""The layers without Celery."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from cache_middleware import (
    Cache,
    CacheUnavailableError,
    ConfigurationError,
    Exact,
    SingleFlightRequestCache,
    ToolResultCache,
    tenant,
)
from worker.local import free_port, wait_until


class QuotaError(OSError):
    def __init__(self, *, retry_after):
        super().__init__(11, f"retry after {retry_after}")
        self.retry_after = retry_after


def crowd(redis_url, redis_client, outcome, tenants):
    """Calls at once, whose leaders end only when all the others follow. Returns futures, runs."""
    cache, runs, go = SingleFlightRequestCache(redis_url), [], threading.Event()

    def function():
        runs.append(1)
        assert go.wait(30)
        return outcome()

    def followers():
        rows = [redis_client.hgetall(key) for key in redis_client.keys("*:book")]
        flights = [msgpack.unpackb(v) for row in rows for k, v in row.items() if k.isdigit()]
        return sum(flight.get("followers", 0) for flight in flights)

    with ThreadPoolExecutor(len(tenants)) as pool:
        futures = [pool.submit(cache.execute, "key", function, tenant=name) for name in tenants]
        wait_until(lambda: followers() + len(runs) == len(tenants))
        go.set()
    return futures, len(runs)


def test_concurrent_calls_share_one_run_for_each_tenant(redis_url, redis_client):
    futures, runs = crowd(redis_url, redis_client, lambda: (1, {2}), ["a", "b"] * 10)
    assert [future.result() for future in futures] == [(1, {2})] * 20
    assert runs == 2
    assert not redis_client.keys("*:v:*")


def test_followers_get_the_leaders_error_whole(redis_url, redis_client):
    def fail():
        raise QuotaError(retry_after=3)

    futures, runs = crowd(redis_url, redis_client, fail, ["a"] * 5)
    errors = [future.exception() for future in futures]
    assert {(type(e), str(e), e.errno, e.retry_after) for e in errors} == {
        (QuotaError, "[Errno 11] retry after 3", 11, 3)
    }
    assert runs == 1


def test_followers_run_themselves_when_the_value_cannot_be_shared(redis_url, redis_client):
    futures, runs = crowd(redis_url, redis_client, threading.Lock, ["a"] * 5)
    assert len({future.result() for future in futures}) == runs == 5


def test_a_function_that_calls_its_own_key_runs_plainly(redis_url):
    cache = SingleFlightRequestCache(redis_url)
    with tenant("a"):
        assert cache.execute("key", lambda: cache.execute("key", lambda: 1) + 1) == 2


def test_results_are_kept_by_tenant_tool_and_arguments(redis_url):
    cache = ToolResultCache(redis_url)
    key = cache.hash_key("a:b", "search", {"q": "x", "n": 1})
    assert cache.get(key, "absent") == "absent"
    assert cache.set(key, None)

    assert cache.get(cache.hash_key("a:b", "search", {"n": 1, "q": "x"}), "absent") is None
    assert cache.get(cache.hash_key("a", "b:search", {"q": "x", "n": 1}), "absent") == "absent"
    assert (cache.stats("a:b").hits, cache.stats("a:b").misses) == (1, 1)
    assert [cache.invalidate(key), cache.invalidate(key), cache.get(key, "gone")] == [1, 0, "gone"]


def test_a_value_that_cannot_be_stored_does_not_leave_the_old_one(redis_url):
    cache = ToolResultCache(redis_url)
    key = cache.hash_key("a", "tool", [])
    cache.set(key, "old")
    assert not cache.set(key, object())
    assert cache.get(key) is None


def test_results_obey_their_quota_and_lifetime(redis_url):
    cache = ToolResultCache(redis_url, max_entries=2)
    keys = [cache.hash_key("a", "tool", number) for number in range(3)]
    for key in keys:
        cache.set(key, b"x" * 100_000, ttl=60)
    assert [bool(cache.get(key)) for key in keys] == [False, True, True]
    cache.set(keys[2], "brief", ttl=0.05)
    wait_until(lambda: cache.sweep() == 1 or cache.stats("a").entries == 1)
    assert cache.get(keys[2]) is None


def test_without_a_server_calls_work_but_an_invalidation_raises():
    url = f"redis://127.0.0.1:{free_port()}"
    cache = ToolResultCache(url)
    key = cache.hash_key("a", "tool", 1)
    assert (cache.set(key, 1), cache.get(key, "miss")) == (False, "miss")
    assert SingleFlightRequestCache(url).execute("key", lambda: 5, tenant="a") == 5
    with pytest.raises(CacheUnavailableError):
        cache.invalidate(key)


def test_wrong_input_is_named(redis_url):
    with pytest.raises(ValueError, match="hash_key"):
        ToolResultCache(redis_url).get("my key")
    with pytest.raises(ConfigurationError, match="max_bytes"):
        ToolResultCache(redis_url, max_bytes="1MB")
    with pytest.raises(ConfigurationError, match="redis://") as raised:
        ToolResultCache("http://:password@localhost")
    assert "password" not in str(raised.value)


def test_a_value_computed_across_an_invalidation_is_not_stored(redis_url):
    cache, elsewhere = ToolResultCache(redis_url), ToolResultCache(redis_url)
    key, other = (cache.hash_key("a", "tool", number) for number in range(2))
    assert (cache.get(key), cache.get(other), elsewhere.invalidate(key)) == (None, None, 0)
    assert (cache.set(key, "old"), cache.get(key)) == (False, None)
    assert (cache.set(key, "new"), cache.set(other, "kept")) == (True, True)
    cache.invalidate(key)
    assert cache.set(key, "written after the invalidation")


def test_each_asyncio_task_answers_for_its_own_miss(redis_url):
    cache = ToolResultCache(redis_url)
    key = cache.hash_key("a", "tool", 1)

    async def fill():
        return await cache.aget(key) or await cache.aset(key, "new")

    async def slow():
        await cache.aget(key)
        await cache.ainvalidate(key)
        return await asyncio.create_task(fill()), await cache.aset(key, "old")

    assert (*asyncio.run(slow()), cache.get(key)) == (True, False, "new")


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_cached_body_depends_on_what_it_gets_or_sets(redis_url, is_stored):
    results, source = ToolResultCache(redis_url), ["old"]
    key = results.hash_key("a", "tool", 1)

    @Cache(redis_url, default_tenant="a").cached(Exact())
    def summary():
        if (value := results.get(key)) is None:
            results.set(key, value := source[-1])
        return value

    if is_stored:
        results.set(key, "old")
    assert (summary(), summary.explain().outcome) == ("old", "hit")
    source.append("new")
    results.invalidate(key)
    assert summary() == "new"
