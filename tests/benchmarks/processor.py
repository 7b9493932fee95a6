"""Processor time, the server's and the client's, which other load on the machine hardly changes."""

import time
from statistics import median

from dogpile.cache import make_region

from cache_middleware import ToolResultCache
from tests.apps.work import document
from tests.benchmarks.headline import SIZE, directly, fresh_keys
from tests.benchmarks.measure import OURS, interleave, show_speedup

PEER = "dogpile.cache"
ROUNDS, ROUND_SECONDS = 9, 0.12


def compare(title, calls, client, settle):
    """Print the processor time of a call on each side, and return the server's."""

    def server_seconds():
        cpu = client.info("cpu")
        return cpu["used_cpu_sys"] + cpu["used_cpu_user"]

    def timer(call):
        began, count = time.process_time(), 0
        while time.process_time() - began < ROUND_SECONDS:  # which also warms it up
            call()
            count += 1

        def run():
            server, own = server_seconds(), time.process_time()
            for _ in range(count):
                call()
            settle()
            own = time.process_time() - own
            return (server_seconds() - server) / count, own / count

        return run

    rounds = interleave({name: timer(call) for name, call in calls.items()}, ROUNDS)
    sides = [[[each[side] for each in rounds[name]] for name in (OURS, PEER)] for side in (0, 1)]
    cells = (
        f"{median(ours) * 1e6:7.0f}{median(theirs) * 1e6:7.0f}  {show_speedup(ours, theirs):22}"
        for ours, theirs in sides
    )
    print(f"  {title:28}{''.join(cells)}", flush=True)
    return [median(seconds) for seconds in sides[0]]


def processor(deployment):
    tools, client = deployment.tasks.tools, deployment.server.client(1)
    url, value = deployment.app.conf.result_backend, document(SIZE)
    results = ToolResultCache(url)
    region = make_region().configure("dogpile.cache.redis", arguments={"url": url})
    key = results.hash_key("acme", "tool", 1)

    def settle():
        """Reading statistics writes the hits that are still to be counted, so they are paid for."""
        deployment.app.task_cache.stats("acme")
        results.stats("acme")

    def direct(keys, size):
        return {name: directly(tools[name], keys(), size) for name in (OURS, PEER)}

    def over_200_keys():
        while True:
            yield from map(str, range(200))

    print(f"\n  {'Microseconds of CPU':28}{'Redis: ours, dogpile':38}Client: ours, dogpile")
    hit = compare("direct hit, 1 KB", direct(over_200_keys, SIZE), client, settle)
    for size in (100, 10_000, 100_000, 1_000_000):
        same = direct(lambda: iter(lambda: "same", None), size)
        compare(f"direct hit, {size:,} B", same, client, settle)
    compare("direct miss, 1 KB", direct(lambda: fresh_keys, SIZE), client, settle)
    setting = {OURS: lambda: results.set(key, value), PEER: lambda: region.set(key, value)}
    compare("ToolResultCache.set", setting, client, settle)
    getting = {OURS: lambda: results.get(key), PEER: lambda: region.get(key)}
    compare("ToolResultCache.get", getting, client, settle)
    ours, theirs = (f"{1 / seconds:,.0f}" for seconds in hit)
    print(f"  Direct hits of 1 KB a second on one core of Redis: {ours}; dogpile.cache: {theirs}")
    return {}
