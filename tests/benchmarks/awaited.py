"""Awaited hits beside those of cashews, and how long the cache stalls an event loop."""

import asyncio
import itertools
import time
from functools import partial
from statistics import median

import cashews

from cache_middleware import Cache, Exact
from tests.benchmarks.measure import OURS, interleave, report, show_time
from tests.support.stalls import longest_stall
from worker.local import RedisServer

TTL = 3600
HOT_KEYS = 200
CROWD = 1000


async def answer(key, seconds=0):
    if seconds:
        await asyncio.sleep(seconds)
    return "x" * 1000


def awaited(rounds=15):
    with RedisServer() as server, Cache(server.url) as cache, asyncio.Runner() as runner:
        peer = cashews.Cache()
        # With its default of 10, a crowd would wait for connections.
        peer.setup(server.url, max_connections=50)
        contenders = {
            OURS: cache.cached(Exact(ttl=TTL))(answer),
            "cashews, lock": peer(ttl=TTL, key="locked:{key}", lock=True)(answer),
            "cashews": peer(ttl=TTL, key="plain:{key}")(answer),
        }

        def race(measure):
            timers = {
                name: lambda function=function: runner.run(measure(function))
                for name, function in contenders.items()
            }
            interleave(timers, 1)
            return interleave(timers, rounds)

        results = report("Hit, awaited", race(one_by_one))
        for keys in (CROWD, HOT_KEYS):  # cashews merges equal calls that overlap in a process
            title = f"Hit, {CROWD:,} awaited at once, over {keys:,} keys"
            results |= report(title, race(partial(all_at_once, keys=keys)))
        runner.run(show_stalls(cache))
        runner.run(peer.close())
        return results


async def one_by_one(function):
    started = time.perf_counter()
    for key in range(HOT_KEYS):
        await function(key)
    return (time.perf_counter() - started) / HOT_KEYS


async def all_at_once(function, keys):
    started = time.perf_counter()
    await crowd(function, (key % keys for key in range(CROWD)))
    return (time.perf_counter() - started) / CROWD


async def crowd(function, keys, *arguments):
    await asyncio.gather(*(function(key, *arguments) for key in keys))


async def show_stalls(cache, rounds=3):
    """By the wall clock, so a thread that holds the GIL counts too."""
    rows = [{"id": n, "text": f"row {n}"} for n in range(400_000)]
    fresh = (f"fresh {number}" for number in itertools.count())
    ours = cache.cached(Exact(ttl=TTL))(answer)

    @cache.cached(Exact(ttl=TTL, version="1", ignore=["rows"]))
    async def table(key, rows):
        return rows

    cases = {
        "the bodies alone": lambda: crowd(answer, range(CROWD), 0.1),
        f"{CROWD:,} hits": lambda: crowd(ours, (key % HOT_KEYS for key in range(CROWD))),
        f"{CROWD:,} misses": lambda: crowd(ours, itertools.islice(fresh, CROWD), 0.1),
        f"{CROWD:,} equal calls": lambda: crowd(ours, [next(fresh)] * CROWD, 0.5),
        "10 MB argument": lambda: ours(rows),
        "10 MB miss": lambda: table(next(fresh), rows),
        "10 MB hit": lambda: table("hot", rows),
    }
    await table("hot", rows)
    print(f"\nThe loop's longest stall: the median and the worst of {rounds} rounds")
    for name, case in cases.items():
        stalls = [(await longest_stall(case(), time.perf_counter))[1] for _ in range(rounds)]
        print(f"  {name:18}{show_time(median(stalls)):>11}{show_time(max(stalls)):>11}", flush=True)
