"""No call waits without a bound, and a finished value is kept unless something has fenced it."""

import threading

import pytest

from cache_middleware import Cache, Exact, tenant
from cache_middleware.store import flights, leases
from cache_middleware.store.renewal import renewer
from tests.support.proxy import Proxy
from worker.local import wait_until


def test_followers_of_a_run_with_nothing_to_share_run_side_by_side(
    cache, runs, start, await_followers
):
    together = threading.Barrier(5)

    @cache.cached(Exact(version=1, cache_if=lambda _: 1 / 0))
    def count():
        if runs() > 1:
            together.wait(20)
        return "done"

    runs.gate.clear()
    calls = [start(count) for _ in range(6)]
    await_followers(5)
    runs.gate.set()
    assert [call.result() for call in calls] == ["done"] * 6


def test_a_flight_of_another_namespace_with_the_same_serial_is_no_ancestor(
    cache, redis_client, runs, start, await_followers
):
    inner = cache.cached(Exact(version=1, scope="global"))(lambda name: runs(name))
    outer = cache.cached(Exact(version=1))(lambda name: inner(name))
    outer("first")
    for catalog in redis_client.keys("*:book"):
        redis_client.hset(catalog, "last", 4 * 10**15)
    runs.gate.clear()
    leader = start(inner, "x")
    runs.await_count(2)
    reader = start(outer, "x")
    await_followers(1)
    runs.gate.set()
    assert (leader.result(), reader.result()) == (1, 1)


def test_a_follower_waits_for_two_leaders_at_most(cache, runs, start, await_followers):
    count = cache.cached(Exact(version=1))(lambda: runs())
    runs.gate.clear()
    calls = [start(count) for _ in range(6)]
    await_followers(5)
    count.invalidate()
    await_followers(4)
    count.invalidate()
    runs.await_count(6)
    runs.gate.set()
    assert sorted(call.result() for call in calls) == [1, 2, 3, 4, 5, 6]


def test_a_hung_leader_gets_one_successor_and_may_still_store(redis_url, runs, start):
    gates = {1: threading.Event(), 2: threading.Event()}

    def body():
        number = runs()
        assert gates[number].wait(30)
        return number

    impatient, patient = (
        Cache(redis_url, max_wait=seconds).cached(Exact(version=1))(body) for seconds in (0.3, 60)
    )
    with tenant("acme"):
        patient.explain()  # takes its version while `runs` is as the other will find it
        hung = start(impatient)
        runs.await_count(1)
        calls = [start(patient) for _ in range(4)]
        runs.await_count(2)
        gates[1].set()
        assert hung.result() == patient() == 1
        gates[2].set()
        assert sorted(call.result() for call in calls) == [1, 1, 1, 2]


def test_a_value_is_kept_although_its_lease_has_lapsed(redis_url, runs, monkeypatch):
    monkeypatch.setattr(renewer, "hold", lambda lease: None)  # as when the body holds the GIL
    cache = Cache(redis_url, lease=0.1)

    @cache.cached(Exact(version=1))
    def count():
        wait_until(lambda: count.explain().outcome == "miss")
        cache.sweep()
        return runs()

    with tenant("acme"):
        assert count() == count() == 1


@pytest.mark.parametrize("script", [flights._LOOK, leases._FINISH], ids=["look", "finish"])
@pytest.mark.parametrize("size", [1, 100_000])
def test_a_reply_that_is_cut_does_no_harm(start_redis, runs, script, size):
    with Proxy(start_redis().port) as proxy, tenant("acme"):
        cache = Cache(proxy.url, lease=600)
        text = cache.cached(Exact(version=1))(lambda label: "x" * size * runs(label))
        text("loads the scripts")
        facts = cache.store.server.status("cache").facts
        was_cut = proxy.cut_reply(script.compiled(facts).sha)
        assert len(text("a")) == len(text("a")) == size
        assert was_cut.is_set()
        assert cache.stats().uncached == 0


def test_many_leases_are_renewed_in_few_round_trips(start_redis, runs, start, monkeypatch):
    with Proxy(start_redis().port, latency=0.1) as proxy, tenant("acme"):
        cache = Cache(proxy.url, lease=2)
        count = cache.cached(Exact(version=1))(lambda label: runs(label))
        runs.gate.clear()
        calls = [start(count, label) for label in range(30)]
        runs.await_count(30)
        renewals = []
        send = cache.store.run_many
        monkeypatch.setattr(cache.store, "run_many", lambda all: renewals.append(all) or send(all))
        wait_until(lambda: len(renewals) >= 4)
        assert sum(len(each.args["leases"]) for batch in renewals[:4] for each in batch) >= 60
        runs.gate.set()
        assert {call.result() for call in calls} == {1}
