"""Many tenants and many runs at once, with Redis 20 ms away."""

import subprocess
import sys
import time

from cache_middleware import Cache
from cache_middleware.engine.settings import Settings
from cache_middleware.store import activity, leases
from cache_middleware.store.keyspace import Key
from cache_middleware.store.store import Request, new_token
from tests.benchmarks.measure import seconds_each, show_time
from tests.support.proxy import Proxy
from worker.local import RedisServer

LATENCY = 0.02
TENANTS, RUNS, RUN_SECONDS = 50_000, 5000, 25

# Its arguments: the URL, how many runs, how long each takes once all have begun, and the lease.
RUN_MANY = """
from gevent import monkey; monkey.patch_all()
import sys, threading, time, gevent
from cache_middleware import Cache, Exact

url, count, seconds, lease = sys.argv[1], *map(int, sys.argv[2:])
all_have_begun = threading.Barrier(count)

@Cache(url, default_tenant="acme", lease=lease).cached(Exact(version=1))
def run(number):
    all_have_begun.wait(60)
    time.sleep(seconds)
    return number

gevent.joinall([gevent.spawn(run, number) for number in range(count)], raise_error=True)
"""


def add_idle_tenants(cache, count):
    """Each has one entry that lives an hour. They are stored in batches, to save time."""
    store, requests = cache.store, []
    for number in range(count):
        key = Key(store.keyspace.of(f"idle {number}"), "idle", "call")
        args, blobs, _ = leases._prepare(store, key, leases.Ending(1, ttl=3600), new_token())
        requests.append(Request(leases._PUT, key.namespace, args, blobs))
    store.run_many(requests)


def crowds():
    print(f"\nWith Redis {show_time(LATENCY)} away")
    with RedisServer() as server, Proxy(server.port, latency=LATENCY) as proxy:
        near, far = Cache(server.url), Cache(proxy.url)
        add_idle_tenants(near, TENANTS)

        def sweep(title):
            seconds = seconds_each(far.sweep, 1)
            visited = activity.read_sweep(far.store).tenants
            print(f"  sweep, {title}: {show_time(seconds)}, {visited:,} visited", flush=True)

        sweep(f"{TENANTS:,} idle tenants")
        server.client().delete(far.store.keyspace.fleet + "due")
        sweep("the first after an upgrade from 0.1.0")

        server.flush()
        began = time.perf_counter()
        arguments = map(str, (RUNS, RUN_SECONDS, int(Settings.lease)))
        subprocess.run([sys.executable, "-c", RUN_MANY, proxy.url, *arguments], check=True)
        seconds, stored = time.perf_counter() - began, near.stats().entries
        print(
            f"  {RUNS:,} runs of {RUN_SECONDS} s at once on gevent: "
            f"{stored:,} stored, in {show_time(seconds)}"
        )
    return {}
