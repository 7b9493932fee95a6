"""Everything is bounded, with or without beat."""

import pytest

from cache_middleware import Exact, tenant
from worker.local import wait_until

STATISTICS = (b":stats", b":minutes", b":recent", b"{fleet}:tenants", b"{fleet}:sweep")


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
    blob("large", 490_000)
    assert stored(blob, ["large"], size=490_000) == ["large"]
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


@pytest.mark.parametrize("size", [10_000, 300_000])
def test_storing_stops_at_three_quarters_of_maxmemory(make_app, start_redis, acme, size):
    server = start_redis("--maxmemory", "6mb")
    app = make_app(task_cache_url=server.url)
    blob = blob_task(app)
    for number in range(6 * 2**20 // size):
        assert len(blob(number, size)) == size
    assert app.task_cache.stats("acme").uncached_reasons.keys() == {"server_full"}
    assert server.client().info("memory")["used_memory"] < 0.8 * 6 * 2**20
    assert stored(blob, [0], size=size) == [0]


def test_counted_bytes_are_close_to_what_redis_uses(make_app, start_redis, acme):
    server = start_redis()
    app = make_app(task_cache_url=server.url)
    blob, client = blob_task(app, tags=["doc:{name}"]), server.client()
    blob("warm-up")
    before = client.info("memory")["used_memory"]
    for number in range(2000):
        blob(number, 100)
    used = client.info("memory")["used_memory"] - before
    assert 0.75 < app.task_cache.stats("acme").bytes / used < 1.4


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
