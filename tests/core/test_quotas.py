"""Everything is bounded, with or without beat."""

import random

import pytest

from cache_middleware import (
    Cache,
    Embedder,
    Exact,
    Semantic,
    SemanticCache,
    SingleFlightRequestCache,
    ToolResultCache,
    tenant,
)
from worker.local import wait_until

MB = 2**20
STATISTICS = (
    b":stats",
    b":minutes",
    b":recent",
    b"{fleet}:tenants",
    b"{fleet}:due",
    b"{fleet}:sweep",
)


def blob_task(app, **options):
    def blob(name, size=10):
        return "x" * size

    return app.task(cache=Exact(**options), shared=False)(blob)


def stored(task, names, **kwargs):
    return [name for name in names if task.explain(name, **kwargs).outcome == "hit"]


def test_the_least_recently_used_entry_goes_first(make_app, acme):
    app = make_app(task_cache_max_entries=3)
    blob = blob_task(app)
    for name in "abcad":
        blob(name)
    assert stored(blob, "abcd") == ["a", "c", "d"]
    assert (app.task_cache.stats("acme").evictions, app.task_cache.stats("acme").entries) == (1, 3)


def test_one_tenant_at_its_quota_evicts_nothing_of_another(app):
    blob, cache = blob_task(app), app.task_cache
    cache.set_quota("greedy", max_bytes=50_000)
    with tenant("modest"):
        blob("kept")
    with tenant("greedy"):
        for number in range(100):
            blob(number, 2000)
            assert cache.stats("greedy").bytes <= 50_000
        assert stored(blob, [0, 99], size=2000) == [99]
    assert cache.stats("modest").entries == 1


def test_lowering_a_quota_evicts_at_once_and_none_restores_the_default(app, acme):
    blob, cache = blob_task(app), app.task_cache
    for number in range(300):
        blob(number)
    cache.set_quota("acme", max_entries=2)
    assert stored(blob, range(300)) == [298, 299]
    cache.set_quota("acme")
    blob("one more")
    assert cache.stats("acme").entries == 3


def test_one_large_entry_may_evict_many_small_ones(make_app, acme):
    app = make_app(task_cache_max_bytes=500_000)
    blob = blob_task(app)
    for number in range(400):
        blob(number)
    blob("large", 450_000)
    assert stored(blob, ["large"], size=450_000) == ["large"]
    assert app.task_cache.stats("acme").bytes <= 500_000


@pytest.mark.parametrize("size", [20_000, 60_000])
def test_a_value_over_the_whole_quota_evicts_nothing(make_app, acme, redis_client, size):
    app = make_app(task_cache_max_bytes=10_000)
    blob = blob_task(app)
    blob("small")
    assert blob("huge", size) == "x" * size
    stats = app.task_cache.stats("acme")
    assert (stats.entries, stats.uncached_reasons) == (1, {"over_quota": 1})
    assert len(redis_client.keys("*:v:*")) == 1


def test_the_total_is_capped_at_the_expense_of_the_largest_tenant(make_app):
    app = make_app(task_cache_max_total_bytes=200_000)
    blob, cache = blob_task(app), app.task_cache
    with tenant("small"):
        blob("kept")
    for number in range(120):
        with tenant(f"large {number % 3}"):
            blob(number, 5000)
        assert cache.stats().bytes <= 200_000
    assert cache.stats().bytes > 170_000
    assert cache.stats("small").entries == 1


def used_memory(server):
    with server.client() as client:
        return client.info("memory")["used_memory"]


@pytest.mark.parametrize("size", [10_000, 300_000])
def test_near_maxmemory_the_largest_tenant_gives_up_its_cold_entries(make_app, start_redis, size):
    server = start_redis("--maxmemory", "8mb")
    app = make_app(task_cache_url=server.url)
    blob, count = blob_task(app), 8 * MB // size
    with tenant("small"):
        blob("kept")
    with tenant("large"):
        for number in range(count):
            blob(number, size)
            blob(0, size)
        assert stored(blob, [0, 1, count - 1], size=size) == [0, count - 1]
    with tenant("new"):
        assert stored(blob, [blob("late", size) and "late"], size=size) == ["late"]

    assert app.task_cache.stats().uncached == 0
    assert app.task_cache.stats("small").entries == 1
    assert 0.55 * 8 * MB < used_memory(server) < 0.8 * 8 * MB


def test_the_cache_gives_way_to_a_growing_queue(make_app, start_redis, acme):
    server = start_redis("--maxmemory", "8mb")
    app = make_app(task_cache_url=server.url)
    blob, client = blob_task(app), server.client()
    for number in range(400):
        blob(number, 10_000)

    while app.task_cache.stats().entries:
        client.lpush("queue", *["x" * 10_000] * 40)
        app.task_cache.sweep()

    client.lpush("queue", *["x" * 10_000] * 20)
    app.task_cache.sweep()
    assert len(blob("no room", 10_000)) == 10_000
    assert app.task_cache.stats().uncached_reasons == {"server_full": 1}


def with_tags(count, size=100, shared_by=1):
    def fill(cache):
        @cache.cached(Exact(tags=[f"{n}:{{group}}" for n in range(count)], version=1))
        def blob(number, group):
            return "x" * size

        return lambda number: blob(number, number // shared_by)

    return fill


def with_dependencies(cache):
    part = cache.cached(Exact(version=1))(lambda number: number)

    @cache.cached(Exact(version=1))
    def whole(number):
        return sum(map(part, range(20)))

    return whole


def by_meaning(cache):
    embedder = Embedder("noise", lambda texts: [random.choices([-1, 1], k=384) for _ in texts])
    ask = cache.cached(Semantic("text", embedder=embedder, version=1))(lambda text: "x" * 100)
    return lambda number: ask(f"Where is the parcel with the number {number}?")


KINDS = {
    "no tag": with_tags(0),
    "1 tag": with_tags(1),
    "16 tags": with_tags(16),
    "16 tags of 10 entries": with_tags(16, shared_by=10),
    "16 tags of all": with_tags(16, shared_by=10_000),
    "dependencies": with_dependencies,
    "4 KB": with_tags(0, 4100),
    "33 KB": with_tags(0, 33_000),
    "semantic": by_meaning,
}


@pytest.mark.parametrize("kind", KINDS)
def test_counted_bytes_are_within_a_fifth_of_what_redis_uses(start_redis, acme, kind):
    # Redis's latency histograms and its buffers for clients would blur the measurement.
    server = start_redis("--latency-tracking", "no")
    with Cache(server.url) as cache:
        store = KINDS[kind](cache)

        def measure(numbers):
            for number in numbers:
                store(number)
            counted = cache.stats("acme").bytes
            cache.close()
            return counted, used_memory(server)

        before, after = measure(range(200)), measure(range(200, 900))
    assert after[0] - before[0] == pytest.approx(after[1] - before[1], rel=0.2)


class TestStandaloneClasses:
    @pytest.fixture
    def answers(self, redis_url, acme):
        embedder = Embedder("noise", lambda texts: [random.choices([-1, 1], k=64) for _ in texts])
        answers = SemanticCache(redis_url, embedder=embedder)
        for number in range(20):
            answers.store(f"question {number}", number)
        return answers

    @pytest.mark.parametrize(
        "limit", [{"max_entries": 2}, {"max_bytes": 3000}, {"max_total_bytes": 3000}]
    )
    def test_each_keeps_its_own_limits(self, redis_url, answers, limit):
        results = ToolResultCache(redis_url, **limit)
        keys = [results.hash_key("acme", "tool", number) for number in range(5)]
        for key in keys:
            results.set(key, "value")
            results.get(keys[0])

        assert [bool(results.get(key)) for key in keys] == [True, False, False, False, True]
        assert (results.stats("acme").entries, answers.stats("acme").entries) == (2, 20)

    def test_no_other_cache_imposes_its_limits(self, redis_url, answers):
        plain = Cache(redis_url, max_entries=1, max_total_bytes=5000)
        double = plain.cached(Exact())(lambda number: 2 * number)
        assert [double(1), double(2)] == [2, 4]
        plain.set_quota("acme", max_bytes=2000)
        plain.sweep()
        SingleFlightRequestCache(redis_url).execute("key", lambda: 1)

        assert (plain.stats("acme").entries, answers.stats("acme").entries) == (21, 20)

    def test_a_purge_takes_the_entries_of_all(self, redis_url, redis_client, answers):
        assert Cache(redis_url).purge("acme") == 20
        wait_until(lambda: redis_client.keys() == [b"cache:v1:{fleet}:purged"])


def test_a_sweep_leaves_only_statistics_and_everything_expires(app, acme, redis_client):
    blob = blob_task(app, ttl=0.2, tags=["doc:{name}"])

    @app.task(cache=Exact())
    def lasting(): ...

    lasting()
    for number in range(250):
        blob(number)
    assert all(redis_client.pttl(key) != -1 for key in redis_client.scan_iter())
    wait_until(lambda: not stored(blob, [249]))

    app.task_cache.sweep()
    assert app.task_cache.stats("acme").entries == 1
    lasting.invalidate()
    app.task_cache.sweep()

    assert [key for key in redis_client.scan_iter() if not key.endswith(STATISTICS)] == []
