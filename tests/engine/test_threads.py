"""Calls from a thread that was started without a copy of the context."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_middleware import Cache, Exact, NoTenantError, bypass, tenant, user
from cache_middleware.store.runs import Run, running

POOL = ThreadPoolExecutor(1)


def in_a_pool(function):
    return POOL.submit(function).result()


def in_a_thread(function):
    values = []
    thread = threading.Thread(target=lambda: values.append(function()))
    thread.start()
    thread.join()
    return values[0]


def in_a_loops_executor(function):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, function)

    return asyncio.run(main())


def two_threads_deep(function):
    return in_a_thread(lambda: in_a_pool(function))


@pytest.fixture(params=[in_a_pool, in_a_thread, in_a_loops_executor, two_threads_deep])
def elsewhere(request):
    return request.param


@pytest.fixture
def cache(redis_url):
    with Cache(redis_url, default_tenant="default") as cache:
        yield cache


@pytest.fixture
def ticket(cache, runs):
    @cache.cached(Exact(tags=["ticket"]))
    def ticket():
        return runs()

    return ticket


def test_what_the_thread_reads_is_a_dependency(cache, ticket, elsewhere):
    @cache.cached(Exact())
    def summary():
        return elsewhere(ticket)

    assert (summary(), summary.explain().outcome) == (1, "hit")
    cache.invalidate_tag("ticket")
    assert summary() == 2


def test_so_it_is_where_the_thread_names_the_tenant_again(cache, ticket, elsewhere):
    def as_acme():
        with tenant("acme"):
            return ticket()

    @cache.cached(Exact())
    def summary():
        return elsewhere(as_acme)

    with tenant("acme"):
        assert (summary(), summary.explain().outcome) == (1, "hit")
        cache.invalidate_tag("ticket")
        assert summary() == 2


@pytest.mark.parametrize("block", [lambda: tenant("acme"), lambda: user("ann"), bypass])
def test_a_lost_context_never_falls_to_the_default_tenant(cache, ticket, elsewhere, block):
    @cache.cached(Exact())
    def summary():
        return elsewhere(ticket)

    assert ticket() == 1
    with block():
        assert [elsewhere(ticket), elsewhere(ticket)] == [2, 3]
        with pytest.raises(NoTenantError):
            in_a_pool(ticket.invalidate)
    with tenant("acme"):
        assert [summary(), summary()] == [4, 5]
    assert elsewhere(ticket) == 1


def test_the_thread_cannot_write_to_the_bodys_stream(cache, elsewhere):
    with Run("task", cache, is_cached=True, output=object()):
        assert elsewhere(lambda: running.get().output) is None


def test_a_pools_thread_keeps_nothing_of_the_job_that_started_it(cache):
    with ThreadPoolExecutor(1) as pool:
        with tenant("acme"):
            assert pool.submit(cache.tenant).result() is None
        assert pool.submit(cache.tenant).result() == "default"


IN_GREENLETS = """
import sys
from cache_middleware import Cache, Exact, tenant

cache, runs = Cache(sys.argv[1], default_tenant="default"), []
import gevent

@cache.cached(Exact(tags=["ticket"], version=1))
def ticket():
    runs.append(1)
    return len(runs)

@cache.cached(Exact(version=1))
def summary():
    return gevent.spawn(ticket).get()

print(summary(), summary(), cache.invalidate_tag("ticket") > 0, summary())
with tenant("acme"):
    print(summary(), summary())
"""


def test_a_greenlet_of_gevent_is_followed_as_a_thread_is(redis_url):
    printed = subprocess.check_output([sys.executable, "-c", IN_GREENLETS, redis_url], text=True)
    assert printed.split() == ["1", "1", "True", "2", "3", "4"]
