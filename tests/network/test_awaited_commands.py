"""`Server.arun`: one pipelined connection for each loop."""

import asyncio
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cache_middleware import CacheUnavailableError
from cache_middleware.store.address import Address
from cache_middleware.store.server import Server
from tests.network.scripts import COUNT, ECHO, LENGTH, REFUSE, script
from worker.local import wait_until


def echo(server, n):
    return server.arun(ECHO, "key", {"n": n})


async def echoes(server, count):
    assert await asyncio.gather(*(echo(server, n) for n in range(count))) == list(range(count))


@pytest.fixture
def server(connect):
    server = connect("max_connections=1&socket_timeout=10&socket_connect_timeout=10")
    server.run(ECHO, "key", {"n": 0})
    return server


def test_a_thousand_awaits_share_one_connection_and_no_thread(connect, proxy):
    server, threads = connect(), set(threading.enumerate())
    server.run(ECHO, "key", {"n": 0})
    proxy.latency, before = 0.1, proxy.round_trips
    asyncio.run(echoes(server, 1000))
    assert proxy.most_connections == 1
    assert proxy.round_trips - before < 20
    assert set(threading.enumerate()) <= threads


def test_a_cold_start_with_an_unknown_script_uses_few_threads(connect, proxy):
    server, new, threads = connect(), script("return args.n"), threading.active_count()

    async def main():
        return await asyncio.gather(*(server.arun(new, "key", {"n": n}) for n in range(1000)))

    assert asyncio.run(main()) == list(range(1000))
    assert threading.active_count() <= threads + 8
    assert proxy.most_connections <= 9


@pytest.mark.parametrize("size", [60_000, 2_000_000])
def test_more_bytes_than_a_socket_takes_at_once_all_arrive(server, size):
    count = 12_000_000 // size
    server.run(LENGTH, "key", {}, b"")

    async def main():
        calls = (server.arun(LENGTH, "key", {}, bytes(size + n)) for n in range(count))
        return await asyncio.gather(*calls)

    assert asyncio.run(main()) == [size + n for n in range(count)]


def test_cancelling_some_affects_no_other(server, proxy):
    proxy.latency = 0.05

    async def main():
        tasks = [asyncio.create_task(echo(server, n)) for n in range(100)]
        await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        assert await asyncio.gather(*tasks[1::2]) == list(range(1, 100, 2))

    asyncio.run(main())
    assert echo_blocking(server, 7) == 7


def echo_blocking(server, n):
    return server.run(ECHO, "key", {"n": n})


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_loop_that_closes_in_mid_command_keeps_no_connection(
    server, proxy, is_connected, is_cancelled
):
    proxy.latency = 0.05
    if not is_connected:
        server._topology.pool("").reset("for the test")
    loop = asyncio.new_event_loop()
    task = loop.create_task(echo(server, 1))
    loop.run_until_complete(asyncio.sleep(0))
    if is_cancelled:
        task.cancel()
        loop.run_until_complete(asyncio.wait([task]))
    loop.close()
    del task
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(echo_blocking, server, 2)
        while not wait([answer], timeout=0.2).done:
            gc.collect()
    assert answer.result() == 2


def test_loops_and_threads_take_turns_on_one_connection(server, proxy):
    async def keep_busy():
        async def caller():
            for n in range(30):
                assert await echo(server, n) == n

        await asyncio.gather(*(caller() for _ in range(10)))

    def work(n):
        return echo_blocking(server, n) if n % 2 else asyncio.run(keep_busy()) or n

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(work, range(12))) == list(range(12))
    assert proxy.most_connections == 1


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_has_connections_of_its_own(server, proxy):
    asyncio.run(echoes(server, 10))
    if not (child := os.fork()):
        try:
            asyncio.run(echoes(server, 10))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    asyncio.run(echoes(server, 10))
    assert proxy.most_connections == 2


def test_cut_replies_are_asked_for_once_more(server, proxy):
    cut = proxy.cut_reply(ECHO.sha, keep=2)
    asyncio.run(echoes(server, 100))
    assert cut.is_set()

    server.run(COUNT, "other", {})
    proxy.cut_reply(COUNT.sha)
    proxy.cut_reply(COUNT.sha)
    with pytest.raises(CacheUnavailableError):
        asyncio.run(server.arun(COUNT, "key", {}))
    assert server.call("GET", "key", ignore_breaker=True) == b"2"


def test_a_refusal_is_an_error_of_that_call_alone(server):
    async def main():
        calls = [server.arun(REFUSE, "key", {}), echo(server, 1)]
        return await asyncio.gather(*calls, return_exceptions=True)

    for _ in range(2):
        refusal, answer = asyncio.run(main())
        assert (type(refusal), answer, server.breaker.cause) == (CacheUnavailableError, 1, None)


def test_a_loop_that_was_blocked_does_not_blame_the_server(connect):
    server = connect("socket_timeout=0.3")
    echo_blocking(server, 0)

    async def main():
        task = asyncio.create_task(echo(server, 1))
        await asyncio.sleep(0)
        time.sleep(0.6)
        return await task

    assert asyncio.run(main()) == 1


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_frozen_server_opens_the_breaker_until_it_is_back(start_redis, is_connected):
    redis = start_redis()
    server = Server(Address(f"{redis.url}?socket_timeout=0.3"))
    if is_connected:
        echo_blocking(server, 0)
    redis.freeze()

    async def main():
        started = time.monotonic()
        errors = await asyncio.gather(
            *(echo(server, n) for n in range(500)), return_exceptions=True
        )
        assert time.monotonic() - started < 5
        assert {type(error) for error in errors} == {CacheUnavailableError}
        assert "Timeout" in server.breaker.cause
        redis.thaw()
        wait_until(lambda: server.breaker.cause is None)
        await echoes(server, 10)

    asyncio.run(main())
