"""Invalidations against a real planned failover. Each `Cache` stands for a process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event
from types import SimpleNamespace

import pytest

from cache_middleware import Cache, CacheUnavailableError, Exact
from tests.topologies import servers
from worker.local import wait_until


@pytest.fixture
def group():
    with servers.sentinels() as group:
        for sentinel in group.sentinels:  # as docs/deployment.md has it
            sentinel.client().execute_command("ACL SETUSER cache on >secret +sentinel|masters")
        yield group


@pytest.fixture
def source():
    return SimpleNamespace(value=0, reads=0)


@pytest.fixture
def process(group, source):
    """Makes the cached function of a process that asks the Sentinel `first` before the others."""

    def read():
        source.reads += 1
        return source.value

    def make(first=0):
        urls = group.url().split(";")
        url = ";".join(urls[first:] + urls[:first]) + f"?master_name={group.master_name}"
        options = {"sentinel_kwargs": {"username": "cache", "password": "secret"}}
        cache = stack.enter_context(Cache(url, default_tenant="acme", redis_options=options))
        return cache.cached(Exact(version="1"))(read)

    with ExitStack() as stack:
        yield make


def test_no_read_is_older_than_an_invalidation_that_has_returned(group, source, process):
    invalidated, stop, stale = [0], Event(), []

    def keep_reading(read):
        while not stop.wait(0.005):
            least = invalidated[-1]
            if (value := read()) < least:
                stale.append((value, least))

    def keep_invalidating(read):
        while not stop.wait(0.02):
            source.value += 1
            with suppress(CacheUnavailableError):
                read.invalidate()
                invalidated.append(source.value)

    def await_invalidations(count):
        count += len(invalidated)
        wait_until(lambda: len(invalidated) >= count, 30)

    with ThreadPoolExecutor(4) as threads:
        try:
            loops = [threads.submit(keep_invalidating, process())]
            for first in range(3):
                loops.append(threads.submit(keep_reading, process(first)))
                await_invalidations(5)  # so that each reader asks the Sentinels at other moments
            group.hand_over()
            await_invalidations(50)
        finally:
            stop.set()
    assert [loop.result() for loop in loops] == [None] * 4
    assert stale == []


def test_an_invalidation_on_the_old_primary_is_repeated_on_the_new_one(
    group, source, process, monkeypatch
):
    for module in ("sentinel", "server"):  # long enough for the failover to fit in
        monkeypatch.setattr(f"cache_middleware.store.{module}.TRUSTED_FOR", 4)
    behind, ahead = process(), process()
    assert behind() == 0
    group.hand_over()
    assert ahead() == 0
    source.value = 1
    behind.invalidate()
    assert ahead() == behind() == 1


def test_one_sentinel_of_three_may_be_lost_but_not_two(group, source, process):
    read = process()
    group.sentinels[0].freeze()
    assert read() == read() == 0
    assert read.invalidate() == source.reads == 1

    read()
    group.sentinels[1].kill()
    with pytest.raises(CacheUnavailableError, match="fewer than 2 of 3 Sentinels"):
        read.invalidate()
    before = source.reads
    wait_until(lambda: [read() for _ in range(2)] and source.reads > before + 2)
