"""`task.acall` and `cache.wait`."""

import asyncio
import threading

import pytest
from celery import chain, exceptions, group

from tests.flights.stage import APP, PATIENCE

pytestmark = pytest.mark.deployment(APP, shared=True)


def test_many_awaited_calls_share_one_run_and_few_threads(stage):
    async def scenario():
        calls = asyncio.gather(*(stage.stored.acall("a") for _ in range(200)))
        await asyncio.to_thread(stage.await_waiting, 199)
        threads = threading.active_count()
        stage.release()
        return await calls, threads, await stage.stored.acall("a")

    before = threading.active_count()
    answers, threads, hit = asyncio.run(asyncio.wait_for(scenario(), PATIENCE))
    assert (answers, hit) == (["a 1"] * 200, "a 1")
    assert threads - before < 50


def test_wait_gives_what_get_gives(stage):
    async def scenario():
        wait = stage.cache.wait
        held = stage.stored.delay("a", "fail")
        with pytest.raises(exceptions.TimeoutError):
            await wait(held, timeout=0.05)
        stage.release()
        with pytest.raises(stage.QuotaError):
            await wait(held)
        assert isinstance(await wait(held, propagate=False), stage.QuotaError)
        assert await wait(group(stage.echo.s(n) for n in range(3)).delay()) == [0, 1, 2]
        assert await wait(chain(stage.stored.s("b"), stage.echo.s()).delay()) == "b 1"
        with pytest.raises(stage.QuotaError):
            await wait(chain(stage.stored.s("c", "fail"), stage.echo.s()).delay())
        assert await wait(stage.echo.apply(["eager"])) == "eager"
        assert (await stage.stored.aexplain("b")).outcome == "hit"
        assert await stage.stored.ainvalidate("b") == 1

    asyncio.run(asyncio.wait_for(scenario(), PATIENCE))


def test_a_cancelled_caller_leaves_the_others_waiting(stage):
    async def scenario():
        first, second = (asyncio.ensure_future(stage.stored.acall("a")) for _ in range(2))
        await asyncio.to_thread(stage.await_waiting, 1)
        first.cancel()
        stage.release()
        return await second

    assert asyncio.run(asyncio.wait_for(scenario(), PATIENCE)) == "a 1"


def test_a_direct_call_never_holds_an_event_loop_behind_a_leader(stage):
    stage.lead(stage.stored, "a")

    async def scenario():
        return stage.stored("a")

    assert asyncio.run(scenario()) == "a 2"
    assert stage.cache.stats().uncached_reasons == {"event_loop": 1}
