"""Each way in, over small and large results, arguments, tenant counts and caches."""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import zlib
from multiprocessing import get_context
from statistics import median

from celery import chain, chord, group
from dogpile.cache import make_region

from cache_middleware import Exact, SingleFlightRequestCache, ToolResultCache, tenant
from cache_middleware.core import codec
from tests.apps.work import document
from tests.benchmarks.headline import SIZE, directly, fresh_keys, through_delay
from tests.benchmarks.measure import OURS, race, seconds_each, show_speedup, show_time
from worker.local import wait_until

PEER = "dogpile.cache"
SIZES = [100, 10_000, 1_000_000, 10_000_000]


def compare(title, make_call, rounds=7):
    ours, theirs = race({name: make_call(name) for name in (OURS, PEER)}, rounds).values()
    times = f"{show_time(median(ours)):>10}{show_time(median(theirs)):>10}"
    print(f"  {title:46}{times}   {show_speedup(ours, theirs)}", flush=True)


def sizes(deployment):
    tools, client = deployment.tasks.tools, deployment.server.client(1)
    print(f"\n  {'By size':46}{OURS:>10}{'dogpile':>10}")
    for size, way in itertools.product(SIZES, (through_delay, directly)):
        for outcome, keys in (("hit", itertools.repeat("same")), ("miss", fresh_keys)):
            title = f"{outcome}, {way.__name__}, result of {size:,} B"
            compare(title, lambda name, w=way, k=keys, s=size: w(tools[name], k, s), 5)
            client.flushdb()
    for size, way in itertools.product(SIZES[1:3], (through_delay, directly)):
        for kind, argument in (("text", "x" * size), ("records", document(size))):
            title = f"hit, {way.__name__}, {size:,} B of {kind} in"
            compare(title, lambda name, w=way, a=argument: w(tools[name], itertools.repeat(a)), 5)
    return {}


def _stored(count):
    return [f"stored {number}" for number in range(count)]


def _new(count):
    return list(itertools.islice(fresh_keys, count))


def ways(deployment):
    tools, url = deployment.tasks.tools, deployment.app.conf.result_backend
    print(f"\n  {'By way in':46}{OURS:>10}{'dogpile':>10}")

    def in_group(task, keys, misses=0):
        def members():
            return (task.s(key, SIZE, 0) for key in keys(50 - misses) + _new(misses))

        return lambda: group(members()).delay().get(interval=0.001)

    def in_chord(task, keys):
        body = deployment.tasks.unrelated.s()
        return lambda: chord((task.s(key, SIZE, 0) for key in keys(50)), body).delay().get()

    def in_chain(task, keys):
        return lambda: chain(task.si(key, SIZE, 0) for key in keys(5)).delay().get()

    for title, way in (("group of 50", in_group), ("chain of 5", in_chain)):
        for outcome, keys in (("hits", _stored), ("misses", _new)):
            compare(f"{title} {outcome}", lambda name, w=way, k=keys: w(tools[name], k))
    compare("group of 45 hits and 5 misses", lambda name: in_group(tools[name], _stored, 5))
    compare("chord over 50 hits", lambda name: in_chord(tools[name], _stored))

    results, flights, value = ToolResultCache(url), SingleFlightRequestCache(url), document(SIZE)
    region = make_region().configure(
        "dogpile.cache.redis",
        arguments={"url": url, "distributed_lock": True, "thread_local_lock": False},
    )
    key = results.hash_key("acme", "tool", 1)
    alone = {
        "ToolResultCache.set": (lambda: results.set(key, value), lambda: region.set(key, value)),
        "ToolResultCache.get": (lambda: results.get(key), lambda: region.get(key)),
        "SingleFlightRequestCache.execute": (
            lambda: flights.execute(next(fresh_keys), lambda: value),
            lambda: region.get_or_create(next(fresh_keys), lambda: value),
        ),
    }
    for title, (ours, theirs) in alone.items():
        compare(title, {OURS: ours, PEER: theirs}.get)
    return {}


def growth(deployment):
    """Hits as the cache fills up, and then the work that touches all of it at once."""
    app, client = deployment.app, deployment.server.client(1)
    cache, generator = app.task_cache, random.Random(1)

    @app.task(cache=Exact(ttl=3600, tags=["half:{half}"]), shared=False)
    def entry(number, half):
        return "x" * 100

    def hit(tenants, entries):
        number = generator.randrange(entries)
        with tenant(f"tenant {number % tenants}"):
            entry(number, number % 2)

    def store(tenants, numbers):
        for number in numbers:
            with tenant(f"tenant {number % tenants}"):
                entry(number, number % 2)

    def fill(tenants, start, stop):
        shares = [(tenants, range(start + first, stop, 3)) for first in range(3)]
        writers = [get_context("fork").Process(target=store, args=share) for share in shares]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        seconds = median(seconds_each(lambda: hit(tenants, stop), 500) for _ in range(9))
        print(
            f"  direct hit, {tenants:,} tenants, {stop:,} entries: {show_time(seconds)}", flush=True
        )

    def step(title, action):
        client.slowlog_reset()
        seconds = seconds_each(action, 1)
        longest = {"script": 0, "other command": 0}
        for each in client.slowlog_get(100_000):
            kind = "script" if each["command"].startswith(b"EVAL") else "other command"
            longest[kind] = max(longest[kind], each["duration"] / 1e6)
        slowest = (f"{kind} {show_time(t) if t else 'under 1 ms'}" for kind, t in longest.items())
        print(f"  {title}: {show_time(seconds)}; longest {', '.join(slowest)}", flush=True)

    print("\nBy the cache's size")
    client.config_set("slowlog-log-slower-than", 1000)
    client.config_set("slowlog-max-len", 100_000)
    for tenants in (100, 10_000):
        client.flushdb()
        fill(tenants, 0, 10_000)
    step("sweep of 10,000 tenants", cache.sweep)
    step("statistics of 10,000 tenants", cache.stats)

    client.flushdb()
    cache.set_quota("tenant 0", max_bytes=2**32)
    empty = client.info("memory")["used_memory"]
    for start, stop in itertools.pairwise([0, 1000, 100_000, 1_000_000]):
        fill(1, start, stop)
    overhead = (client.info("memory")["used_memory"] - empty) / 1_000_000 - 100
    print(f"  Redis bytes an entry with one tag, besides its value: {overhead:.0f}")
    with tenant("tenant 0"):
        step("invalidate a tag of 500,000 entries", lambda: cache.invalidate_tag("half:0"))
    step("evict 250,000 entries", lambda: cache.set_quota("tenant 0", 2**32, 250_000))
    step("purge 250,000 entries", lambda: cache.purge("tenant 0"))

    task = deployment.tasks.tools[OURS]
    step("store and read a result of 10 MB", lambda: [task("large", 10**7, 0) for _ in range(2)])
    task.delay("herd", SIZE, 15)
    wait_until(lambda: task.explain("herd", SIZE, 15).outcome == "shared")
    followers = [task.delay("herd", SIZE, 15) for _ in range(10_000)]
    wait_until(lambda: task.explain("herd", SIZE, 15).outcome == "hit")
    step("wake 10,000 followers and read their results", lambda: [each.get() for each in followers])
    return {}


def costs():
    print("\nOther costs")
    program = (
        "import time, celery.app.task, redis; t = time.perf_counter(); import cache_middleware; "
    )
    command = [sys.executable, "-c", program + "print(time.perf_counter() - t)"]
    with tempfile.TemporaryDirectory() as bytecode:  # as after an ordinary install
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        seconds = median(float(subprocess.check_output(command, env=env)) for _ in range(7))
    print(f"  import, after Celery and redis-py: {show_time(seconds)}")
    packed = codec.encode(document(10**6))
    started = time.perf_counter()
    compressed = zlib.compress(packed, 1)
    storing, reading = (
        time.perf_counter() - started,
        seconds_each(lambda: zlib.decompress(compressed), 5),
    )
    print(
        f"  zlib level 1 on a 1 MB result: {len(compressed) / len(packed):.0%} of the bytes, for "
        f"{show_time(storing)} more a miss and {show_time(reading)} more a hit"
    )
    return {}
