import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from cache_middleware import Cache, tenant
from cache_middleware.core import errors
from cache_middleware.store.activity import read_flights, server_time
from worker.local import wait_until


@pytest.fixture
def cache(redis_url):
    errors._warned_at.clear()
    with Cache(redis_url) as cache, tenant("acme"):
        yield cache


class Runs(list):
    """Calling it notes a run and gives its number. A run waits while `gate` is closed."""

    def __init__(self):
        self.gate = threading.Event()
        self.gate.set()

    def __call__(self, label=None):
        self.append(label)
        number = self.count(label)
        assert self.gate.wait(60)
        return number

    def await_count(self, count):
        wait_until(lambda: len(self) >= count, 30)


@pytest.fixture
def runs():
    runs = Runs()
    yield runs
    runs.gate.set()


@pytest.fixture
def start():
    """Make a call in another thread, with this one's context."""
    pool = ThreadPoolExecutor(32)
    yield lambda function, *args: pool.submit(copy_context().run, function, *args)
    pool.shutdown(wait=False)


@pytest.fixture
def await_followers(cache):
    def followers():
        store = cache.store
        flights = read_flights(store, store.namespaces(), server_time(store))
        return sum(flight.followers for flight in flights)

    return lambda count: wait_until(lambda: followers() == count, 30)
