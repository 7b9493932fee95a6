import os
import time
from concurrent.futures import ThreadPoolExecutor

from cache_middleware import Cache, Exact

MB = 1_000_000


def test_equal_calls_with_a_large_value_take_as_long_as_the_link_needs(proxy):
    proxy.bandwidth, value, runs = 5 * MB, os.urandom(15 * MB), []

    def report():
        runs.append(1)
        return value

    with Cache(proxy.url, default_tenant="acme") as cache, ThreadPoolExecutor(6) as threads:
        cached, started = cache.cached(Exact(version="1"))(report), time.monotonic()
        calls = [threads.submit(cached) for _ in range(6)]
        assert all(call.result() == value for call in calls)
        # One upload and five downloads of 3 s each.
        assert time.monotonic() - started < 2 * 18
        assert (runs, cache.stats().entries, cache.stats().uncached) == ([1], 1, 0)
