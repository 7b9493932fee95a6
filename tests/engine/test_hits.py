"""Hits that write nothing: known entries are asked for with plain reads, and counted behind."""

import multiprocessing
import statistics
import subprocess
import sys
import threading
from itertools import product

import pytest

from cache_middleware import Cache, Exact, tenant
from cache_middleware.store import activity
from tests.support.proxy import Proxy
from worker.local import wait_until

RECORDS = [
    {"line": number, "text": "\ud800 é", "data": [b"\0", 1.5, None]} for number in range(3000)
]


@pytest.fixture(params=[1, RECORDS], ids=["small", "large"])
def read(request, cache, runs):
    """Its entry for "a" is known to the process. It returns the number of its run."""

    @cache.cached(Exact(tags=["doc:{name}"], version=1))
    def entry(name):
        return [runs(name), request.param]

    def read(name):
        number, value = entry(name)
        assert value == request.param
        return number

    assert [read("a") for _ in range(5)] == [1] * 5
    read.entry = entry
    return read


def counted_hits(client):
    """As another process would see them."""
    fields = [each for key in client.keys("*:stats") for each in client.hgetall(key).items()]
    return sum(int(count) for name, count in fields if name.endswith(b"\x1fhit"))


def test_a_known_entry_costs_no_write(read, cache, redis_client):
    with cache.store.hits._flushing:  # holds the counts back
        before = redis_client.info("persistence")["rdb_changes_since_last_save"]
        assert [read("a") for _ in range(20)] == [1] * 20
        assert redis_client.info("persistence")["rdb_changes_since_last_save"] == before
    assert cache.stats().hits == 24


@pytest.mark.parametrize("how", ["call", "tag", "task", "purge"])
def test_an_invalidation_from_elsewhere_reaches_a_known_entry(read, redis_url, how):
    other = Cache(redis_url)
    {
        "call": lambda: read.entry.invalidate("a"),
        "tag": lambda: other.invalidate_tag("doc:a"),
        "task": lambda: other.invalidate_task(read.entry),
        "purge": lambda: other.purge("acme"),
    }[how]()
    assert [read("a") for _ in range(3)] == [2] * 3


@pytest.mark.parametrize(
    ("pattern", "is_junk"),
    [*product(["*:book", "*:c:*", "*:t:*"], [False, True]), ("*:v:*", False)],
)
def test_a_lost_key_ends_a_known_entry(read, redis_client, pattern, is_junk):
    key = redis_client.keys(pattern)[0]
    redis_client.delete(key)
    if is_junk:
        redis_client.lpush(key, "junk")
    assert read("a") == 2


def test_a_known_entry_expires(cache, runs):
    brief = cache.cached(Exact(ttl=0.3, version=1))(lambda: runs())
    wait_until(lambda: brief() == 2)


def test_each_caller_gets_a_value_of_its_own(cache):
    records = cache.cached(Exact(version=1))(lambda: list(RECORDS))
    for _ in range(6):
        value = records()
        assert value == RECORDS
        value.clear()


def test_hits_reach_other_processes_with_their_savings_and_places(read, cache, redis_client):
    wait_until(lambda: counted_hits(redis_client) == 4, 5)
    recent = activity.read_recent(cache.store, cache.store.namespaces(), 10)
    assert sorted(call.outcome for call in recent) == ["hit"] * 4 + ["miss"]
    assert {call.place for call in recent} == {"direct"}
    assert cache.stats().seconds_saved > 0


def test_no_hit_of_many_threads_is_lost(read, cache, start):
    done = threading.Event()
    reader = start(lambda: wait_until(lambda: cache.stats() and done.is_set(), 60))
    for each in [start(lambda: [read("a") for _ in range(30)]) for _ in range(6)]:
        each.result()
    done.set()
    reader.result()
    assert cache.stats().hits == 184


def test_a_process_that_exits_loses_no_hit_and_repeats_none_of_its_parent(read, cache):
    child = multiprocessing.get_context("fork").Process(target=lambda: read("a") + read("a"))
    child.start()
    child.join()
    assert cache.stats().hits == 6


def test_a_script_that_ends_loses_no_hit(cache, redis_url):
    program = f"""
from cache_middleware import Cache, Exact
same = Cache({redis_url!r}, default_tenant="acme").cached(Exact(version=1))(lambda: 1)
for _ in range(10): same()"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert cache.stats().hits == 9


def test_hits_from_before_a_purge_do_not_bring_the_tenant_back(read, cache, redis_client):
    def purge():
        cache.purge("acme")

    cache.stats()
    with cache.store.hits._flushing:  # holds the hit back until the other process is done
        read("a")
        child = multiprocessing.get_context("fork").Process(target=purge)
        child.start()
        child.join()
    assert cache.stats("acme").hits == 0
    assert redis_client.keys() == [b"cache:v1:{fleet}:purged"]


def test_hits_from_before_a_flush_are_not_added_to_later_ones(read, cache, redis_client):
    with cache.store.hits._flushing:
        read("a")
        redis_client.flushall()
        assert [read("a"), read("a")] == [2, 2]
    assert cache.stats("acme").hits == 1


@pytest.mark.parametrize("cut", [b"newest", b"reason"], ids=["hits", "uncached"])
def test_counts_whose_reply_is_cut_are_added_once(start_redis, cut):
    with Proxy(start_redis().port) as proxy, Cache(proxy.url) as cache, tenant("acme"):
        same = cache.cached(Exact(version=1))(lambda argument: 1)

        def calls():
            same(1), same(1), same(object())
            return cache.stats()

        calls()
        was_cut = proxy.cut_reply(cut)
        stats = calls()
        assert was_cut.is_set()
        assert (stats.hits, stats.uncached) == (3, 2)


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_known_entry_takes_one_round_trip(start_redis, size):
    with Proxy(start_redis().port) as proxy, Cache(proxy.url) as cache, tenant("acme"):
        text = cache.cached(Exact(version=1))(lambda: "x" * size)

        def round_trips():
            before = proxy.round_trips
            text()
            return proxy.round_trips - before

        assert statistics.mode(round_trips() for _ in range(20)) == 1


def test_a_primary_that_has_become_a_replica_serves_no_hit(start_redis, runs):
    server = start_redis()
    with Cache(server.url) as cache, Cache(server.url) as other, tenant("acme"):
        count, same = (
            each.cached(Exact(version=1))(lambda name: runs(name)) for each in (cache, other)
        )
        assert [count("known") for _ in range(4)] + [same("new")] == [1] * 5
        server.client().replicaof("127.0.0.1", start_redis().port)
        assert [count("known"), same("new")] == [2, 2]
