import asyncio
import inspect
import subprocess
import sys

import pytest

from cache_middleware import (
    Cache,
    ConfigurationError,
    Exact,
    SingleFlightRequestCache,
    ToolResultCache,
    bypass,
    refresh,
    tenant,
)


def test_a_function_keeps_its_signature_and_gains_operations(cache, runs):
    @cache.cached(Exact(version=1))
    def add(a: int, b: int = 2) -> int:
        """Adds."""
        return a + b + 100 * runs()

    assert (add(1), add(a=1, b=2)) == (103, 103)
    assert inspect.isfunction(add)
    assert (str(inspect.signature(add)), add.__doc__) == ("(a: int, b: int = 2) -> int", "Adds.")
    assert add.explain(1).outcome == "hit"
    with bypass():
        assert add(1) == 203
    with refresh():
        assert add(1) == 303
    assert (add.invalidate(1), add(1)) == (1, 403)
    assert cache.stats(task=add).hits == 1


def test_a_method_is_keyed_on_its_object(cache, runs):
    class Shop:
        def __init__(self, currency):
            self.currency = currency

        @cache.cached(Exact(version=1))
        def price(self, item):
            return f"{runs()} {self.currency}"

        @cache.cached(Exact(version=1))
        async def stock(self, item):
            return runs()

    euros, dollars = Shop("EUR"), Shop("USD")
    assert [shop.price("tea") for shop in (euros, dollars, Shop("EUR"))] == [
        "1 EUR",
        "2 USD",
        "1 EUR",
    ]
    assert (euros.price.invalidate("tea"), dollars.price.explain("tea").outcome) == (1, "hit")
    assert list(inspect.signature(euros.price).parameters) == ["item"]
    assert inspect.iscoroutinefunction(euros.stock)
    assert asyncio.run(euros.stock("tea")) == asyncio.run(euros.stock("tea"))


def test_key_stands_for_the_arguments_that_it_names(cache, runs):
    @cache.cached(Exact(version=1, key=lambda url: url.lower()))
    def fetch(url, language="en"):
        return runs()

    assert [fetch("A"), fetch("a"), fetch("a", "de")] == [1, 1, 2]
    assert (fetch.invalidate("A"), fetch("a")) == (1, 3)


def test_an_error_that_is_stop_iteration_reaches_the_caller(cache):
    @cache.cached(Exact(version=1))
    def first(items):
        return next(iter(items))

    with pytest.raises(StopIteration):
        first([])


def test_without_a_server_functions_run_and_invalidations_find_nothing(runs):
    cache = Cache(None)
    count = cache.cached(Exact(version=1))(lambda: runs())
    with tenant("acme"):
        assert [count(), count(), count.invalidate(), cache.invalidate_tag("a")] == [1, 2, 0, 0]


def test_sync_and_async_callers_share_a_flight(redis_url, runs, start, await_followers):
    flights = SingleFlightRequestCache(redis_url)
    runs.gate.clear()
    leader = start(flights.execute, "key", runs)
    runs.await_count(1)

    async def never():
        raise AssertionError

    async def follow():
        followers = asyncio.gather(*(flights.aexecute("key", never) for _ in range(20)))
        await asyncio.to_thread(await_followers, 20)
        runs.gate.set()
        return await followers

    assert (asyncio.run(follow()), leader.result()) == ([1] * 20, 1)


@pytest.mark.parametrize("victim", [0, 1], ids=["leader", "follower"])
def test_cancelling_a_call_affects_no_other(cache, await_followers, victim):
    started = []

    async def scenario():
        gate = asyncio.Event()

        @cache.cached(Exact(version=1))
        async def slow():
            started.append(1)
            await gate.wait()
            return "done"

        calls = [asyncio.create_task(slow())]
        while not started:
            await asyncio.sleep(0.001)
        calls += [asyncio.create_task(slow()) for _ in range(3)]
        await asyncio.to_thread(await_followers, 3)
        cancelled = calls.pop(victim)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        gate.set()
        async with asyncio.timeout(cache.settings.lease / 2):
            return cancelled.cancelled(), await asyncio.gather(*calls)

    assert asyncio.run(scenario()) == (True, ["done"] * 3)
    assert len(started) == (2 if victim == 0 else 1)


def test_a_blocking_method_refuses_a_coroutine_function(redis_url):
    async def fetch():
        return 1

    with pytest.raises(ConfigurationError, match="await aexecute"):
        SingleFlightRequestCache(redis_url).execute("key", fetch, tenant="acme")


def test_the_awaitable_twins_of_exact_results(redis_url):
    results = ToolResultCache(redis_url)
    key = results.hash_key("acme", "tool", {})

    async def scenario():
        return [
            await results.aset(key, "x" * 100_000),
            len(await results.aget(key)),
            await results.ainvalidate(key),
            await results.aget(key, "gone"),
        ]

    assert asyncio.run(scenario()) == [True, 100_000, 1, "gone"]


def test_the_engine_imports_no_celery():
    program = "from cache_middleware import Cache; import sys; sys.exit('celery' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
