import asyncio

import pytest

from cache_middleware import Cache, Exact, NoTenantError, refresh, tenant, user
from worker.local import wait_until

BRIEF = 0.2


def await_outcome(function, outcome, *args):
    wait_until(lambda: function.explain(*args).outcome == outcome)


def test_a_stale_entry_answers_while_one_run_renews_it(cache, runs):
    @cache.cached(Exact(lambda n: BRIEF if n == 1 else 60, version=1, stale_while_refresh=60))
    def count(items):
        return runs(*items)

    items = ["a"]
    count(items)
    await_outcome(count, "stale", items)
    runs.gate.clear()
    assert count(items) == 1
    items[0] = "changed by its owner"
    assert [count(["a"]) for _ in range(20)] == [1] * 20
    runs.gate.set()
    await_outcome(count, "hit", ["a"])
    assert (count(["a"]), runs) == (2, ["a", "a"])
    stats = cache.stats()
    assert (stats.stale, stats.renewals, stats.misses) == (21, 1, 1)


def test_a_failed_renewal_is_tried_again_after_a_back_off(cache, runs):
    @cache.cached(Exact(BRIEF, version=1, stale_while_refresh=60))
    async def count():
        if runs() == 2:
            raise ConnectionError
        return len(runs)

    async def scenario():
        calls = 0
        while await count() == 1:
            calls += 1
            await asyncio.sleep(0.005)
        return calls

    assert asyncio.run(scenario()) > len(runs) == 3


def test_an_old_value_answers_a_failed_run_and_its_followers(cache, runs, start, await_followers):
    @cache.cached(Exact(BRIEF, version=1, stale_if_error=60))
    def count():
        if runs() > 1:
            raise ConnectionError
        return "old"

    count()
    await_outcome(count, "miss")
    runs.gate.clear()
    calls = [start(count) for _ in range(4)]
    await_followers(3)
    runs.gate.set()
    assert [call.result() for call in calls] == ["old"] * 4
    stats = cache.stats()
    assert (stats.stale, stats.misses, stats.shared) == (4, 1, 0)
    count.invalidate()
    with pytest.raises(ConnectionError):
        count()


def test_listed_errors_are_remembered(cache, runs):
    @cache.cached(Exact(version=1, cache_errors={LookupError: 60, IndexError: 0}))
    def fetch(name):
        raise {"key": KeyError, "index": IndexError, "other": OSError}[name](runs(name))

    def number(name):
        with pytest.raises((LookupError, OSError)) as raised:
            fetch(name)
        return raised.value.args[0]

    def numbers(name):
        return [number(name), number(name)]

    assert [*map(numbers, ["key", "index", "other"])] == [[1, 1], [1, 2], [1, 2]]
    assert (fetch.invalidate("key"), numbers("key")) == (1, [2, 2])


def test_ttl_may_be_a_function_and_jitter_only_shortens_it():
    policy = Exact(ttl=len, jitter=0.5)
    lifetimes = [policy.lifetime("x" * 100) for _ in range(200)]
    assert 50 <= min(lifetimes) < 60 < 90 < max(lifetimes) <= 100
    assert policy.lifetime("") == 0


def test_concurrent_refreshes_share_a_run_that_began_after_them(
    cache, runs, start, await_followers
):
    count = cache.cached(Exact(version=1))(lambda: runs())
    runs.gate.clear()
    with refresh():
        first = start(count)
        runs.await_count(1)
        later = [start(count) for _ in range(5)]
    await_followers(5)
    runs.gate.set()
    assert (first.result(), [call.result() for call in later], count()) == (1, [2] * 5, 2)


def test_the_old_value_never_returns_after_a_refresh_during_a_stall(start_redis, runs, start):
    server = start_redis()
    count = Cache(server.url).cached(Exact(version=1))(lambda: runs())
    with tenant("acme"):
        count()
        server.freeze()
        with refresh():
            refreshed = start(count)
        runs.await_count(2)
        server.thaw()
        assert refreshed.result() == 2
        other_process = Cache(server.url).cached(Exact(version=1))(count.__wrapped__)
        assert other_process() == 3


def test_scopes(cache, runs):
    def numbers(scope):
        count = cache.cached(Exact(version=1, scope=scope))(lambda label: runs(label))
        found = []
        for name, person in [("acme", "ann"), ("acme", "bob"), ("globex", "ann")] * 2:
            with tenant(name), user(person):
                found.append(count(scope))
        return found

    assert numbers("user") == [1, 2, 3] * 2
    assert numbers("tenant") == [1, 1, 2] * 2
    assert numbers("global") == [1, 1, 1] * 2


def test_global_entries_need_no_tenant_and_have_their_own_quota(redis_url, runs):
    cache = Cache(redis_url)
    rate = cache.cached(Exact(version=1, scope="global", tags=["rates"]))(lambda pair: runs(pair))
    cache.set_global_quota(max_entries=2)
    assert [rate(pair) for pair in "abcca"] == [1, 1, 1, 1, 2]
    with pytest.raises(NoTenantError):
        cache.invalidate_tag("rates")
    assert cache.invalidate_tag("rates", scope="global") == 2


@pytest.mark.parametrize("scope", ["user", "tenant", "global"])
def test_forgetting_a_user_leaves_no_byte_of_theirs(cache, redis_client, scope):
    echo = cache.cached(Exact(version=1, scope=scope))(lambda text: text)
    for person in ("ann", "bob"):
        with user(person):
            echo(f"secret of {person}")
    with tenant("globex"):
        assert cache.forget_user("ann") == 0
    assert cache.forget_user("ann") == 1
    everything = b"".join(redis_client.dump(key) for key in redis_client.scan_iter())
    assert (b"of ann" in everything, b"of bob" in everything) == (False, True)


def test_a_remembered_error_does_not_replace_a_value_that_may_stand_in(cache, runs):
    @cache.cached(Exact(0.01, version=1, stale_if_error=60, cache_errors={OSError: 60}))
    def fetch():
        if runs() > 1:
            raise OSError
        return "old"

    fetch()
    wait_until(lambda: fetch.explain().outcome == "miss")
    assert ([fetch(), fetch(), fetch()], len(runs)) == (["old"] * 3, 2)
    fetch.invalidate()
    for _ in range(2):
        with pytest.raises(OSError):  # noqa: PT011
            fetch()
    assert len(runs) == 3
