"""The work of sweeps and scripts is bounded, also far from the server."""

import subprocess
import sys
import threading
from functools import partial
from itertools import groupby, takewhile

import pytest

from cache_middleware import Cache, Exact, depends_on, tenant
from cache_middleware.store import activity, sweeps
from tests.benchmarks.crowds import RUN_MANY, add_idle_tenants
from tests.support.proxy import Proxy
from worker.local import wait_until


def fill(cache, tenants, ttl, entries=1):
    entry = cache.cached(Exact(ttl=ttl, version=1))(lambda number: number)
    for name in tenants:
        with tenant(name):
            for number in range(entries):
                entry(number)


def await_expiry(client, values_left=0):
    wait_until(lambda: len(client.keys("*:v:*")) == values_left)


def test_a_sweep_visits_only_tenants_with_something_due(start_redis):
    server = start_redis()
    with Cache(server.url) as near, Proxy(server.port, latency=0.02) as proxy:
        add_idle_tenants(near, 3000)
        fill(near, map(str, range(40)), ttl=1)
        fill(near, ["large"], ttl=1, entries=300)
        expired = near.stats().entries - 3000
        await_expiry(server.client(), 3000)

        far = Cache(proxy.url)
        assert far.sweep() == expired
        assert proxy.round_trips < 40
        assert activity.read_sweep(far.store).tenants == 41
        assert far.sweep() == activity.read_sweep(far.store).tenants == 0


def test_tenants_that_were_listed_without_a_time_are_swept(cache, redis_client):
    fill(cache, "abc", ttl=0.2)
    redis_client.delete(cache.store.keyspace.fleet + "due")
    await_expiry(redis_client)
    assert cache.sweep() == 3


def test_a_shorter_lifetime_brings_the_visit_forward(cache, redis_client):
    fill(cache, "a", ttl=600, entries=100)
    cache.sweep()
    fill(cache, "a", ttl=0.2)
    await_expiry(redis_client, 100)
    assert cache.sweep() == 1


def test_sweeps_do_not_overlap(cache, redis_url, start):
    has_begun, may_end = threading.Event(), threading.Event()

    def slowly(due):
        has_begun.set()
        assert may_end.wait(30)
        return due

    first = start(sweeps.sweep, cache.store, slowly)
    assert has_begun.wait(30)
    assert sweeps.sweep(Cache(redis_url).store) is None
    may_end.set()
    assert first.result() == sweeps.sweep(Cache(redis_url).store) == 0


def test_what_a_sweep_has_no_time_for_is_left_to_the_next(cache, redis_client, monkeypatch):
    fill(cache, "abc", ttl=0.2)
    await_expiry(redis_client)
    monkeypatch.setattr(sweeps, "_MOST_TENANTS", 2)
    assert [cache.sweep(), cache.sweep()] == [2, 1]


@pytest.mark.parametrize(("parts", "inner_tags"), [(256, 0), (256, 3), (8, 256)])
def test_no_script_runs_more_than_a_few_thousand_commands(
    cache, redis_client, runs, parts, inner_tags
):
    """At about 2 microseconds each, that keeps a script under 10 ms."""

    @cache.cached(Exact(version=1))
    def part(number):
        depends_on(*(f"{number}:{tag}" for tag in range(inner_tags)))
        return number

    @cache.cached(Exact(version=1))
    def whole():
        depends_on(*map(str, range(256)))
        return [runs(), *map(part, range(parts))]

    with redis_client.monitor() as monitor:
        for step in (
            whole,
            whole,
            whole.explain,
            partial(cache.invalidate_task, part),
            whole.invalidate,
        ):
            step()
        redis_client.echo("end")
        seen = takewhile(lambda each: each["command"] != "ECHO end", monitor.listen())
        runs_of = groupby(each["client_type"] for each in seen)
        longest = max(len([*commands]) for kind, commands in runs_of if kind == "lua")
    assert 256 < longest < 3000, longest
    # An entry whose sources would take too long to check is not stored.
    assert cache.stats().uncached_reasons.keys() == ({"dependency"} if inner_tags > 3 else set())


def test_concurrent_runs_on_gevent_far_from_the_server_are_all_stored(start_redis):
    with Proxy(start_redis().port, latency=0.02) as proxy:
        command = [sys.executable, "-c", RUN_MANY, proxy.url, "500", "4", "3"]
        subprocess.run(command, check=True, timeout=120)
        stats = Cache(proxy.url).stats()
    assert (stats.entries, stats.misses, stats.uncached) == (500, 500, 0)
