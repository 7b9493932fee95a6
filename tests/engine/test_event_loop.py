"""Crowds of awaited calls, and heavy ones, leave the event loop free."""

import asyncio
import threading
import time

import numpy as np
import pytest

from cache_middleware import Cache, Embedder, Exact, Semantic, SingleFlight, tenant
from cache_middleware.store.connections import DEFAULT_SIZE
from tests.support.proxy import Proxy
from tests.support.stalls import longest_stall

CROWD = 1000
STALL = 0.05


@pytest.fixture
def proxy(redis_url, _session_server):
    with Proxy(_session_server.port) as proxy:
        yield proxy


@pytest.fixture
def cache(proxy):
    with Cache(proxy.url + "?socket_timeout=10&socket_connect_timeout=10") as cache, tenant("acme"):
        yield cache


def run(main):
    """The loop thread's CPU time counts, which a busy machine does not stretch."""
    value, stall = asyncio.run(longest_stall(main, time.thread_time))
    assert stall < STALL
    return value


async def crowd(function, arguments):
    return await asyncio.gather(*map(function, arguments))


def test_a_crowd_of_misses_and_then_of_hits(cache, proxy):
    runs, threads, all_run = [], threading.active_count(), asyncio.Event()

    @cache.cached(Exact())
    async def double(n):
        runs.append(n)
        if len(runs) == CROWD:
            all_run.set()
        await all_run.wait()  # so that all end together too
        return 2 * n

    for _ in range(2):
        assert run(crowd(double, range(CROWD))) == list(range(0, 2 * CROWD, 2))
    assert len(runs) == CROWD
    assert proxy.most_connections <= DEFAULT_SIZE
    assert threading.active_count() - threads <= 50


def test_a_crowd_of_hits_needs_one_connection_besides_that_of_the_fleets_view(cache, proxy):
    @cache.cached(Exact())
    async def echo(n):
        return n

    for _ in range(2):
        asyncio.run(echo(1))
    proxy.latency = 0.02
    assert run(crowd(echo, [1] * CROWD)) == [1] * CROWD
    assert proxy.most_connections <= 3  # and that of the lease's renewal


def test_a_crowd_follows_one_flight(cache, proxy, await_followers):
    runs, threads = [], threading.active_count()

    @cache.cached(SingleFlight())
    async def slow(n):
        runs.append(n)
        await asyncio.to_thread(await_followers, CROWD - 1)
        return "x" * 10_000

    assert run(crowd(slow, [1] * CROWD)) == ["x" * 10_000] * CROWD
    assert runs == [1]
    assert proxy.most_connections <= DEFAULT_SIZE
    assert threading.active_count() - threads <= 50


def test_large_arguments_and_values_are_handled_elsewhere(cache):
    rows, runs = [{"id": n, "text": f"row {n}"} for n in range(150_000)], []

    @cache.cached(Exact())
    async def echo(rows):
        runs.append(1)
        return rows

    assert run(echo(rows)) == run(echo(rows)) == rows
    assert runs == [1]


def test_embedding_is_done_elsewhere_and_holds_up_no_exact_hit(cache):
    may_embed, embedding = threading.Event(), []

    def embed(texts):
        embedding.append(threading.current_thread())
        assert may_embed.wait(60)
        return np.ones((len(texts), 8))

    @cache.cached(Semantic("question", embedder=Embedder("ones", embed)))
    async def ask(question):
        return question

    @cache.cached(Exact())
    async def echo(n):
        return n

    async def main():
        await echo(1)
        questions = [f"Where is order {n}?" for n in range(50)]
        answers = asyncio.create_task(crowd(ask, questions))
        while len(embedding) < 32:  # every thread is taken
            await asyncio.sleep(0.01)
        while cache.store.fleet.fresh_view:
            await asyncio.sleep(0.01)
        assert await echo(1) == 1
        may_embed.set()
        assert await answers == questions

    run(asyncio.wait_for(main(), 60))
    assert threading.current_thread() not in embedding


@pytest.mark.parametrize("does_loop_end", [False, True])
def test_a_call_cancelled_during_its_lookup_keeps_no_lead(cache, proxy, does_loop_end):
    @cache.cached(Exact())
    async def echo(n):
        return n

    async def cancel_one():
        await echo(0)
        proxy.latency, before = 0.2, proxy.round_trips
        cancelled = asyncio.create_task(echo(1))
        others = [] if does_loop_end else [asyncio.create_task(echo(2))]
        while proxy.round_trips == before:
            await asyncio.sleep(0.001)
        cancelled.cancel()
        await asyncio.wait([cancelled, *others])

    asyncio.run(cancel_one())
    proxy.latency = 0
    # A lead that nobody gave up would last for its lease of 10 s.
    assert asyncio.run(asyncio.wait_for(echo(1), 6)) == 1
