"""Servers that refuse what hosted ones do: TIME and INFO in scripts, or INFO altogether."""

import re
import time

import pytest

from cache_middleware import Cache, Exact, tenant
from tests.support.proxy import Proxy
from worker.local import wait_until
from worker.local.binaries import PROJECT_ROOT

REFUSALS = {
    "stock": [],
    "no TIME": ["--rename-command", "TIME", ""],
    "no TIME or INFO": ["--rename-command", "TIME", "", "--rename-command", "INFO", ""],
    # ECHO answers any section with text that has no field in it.
    "an empty INFO": ["--rename-command", "INFO", "", "--rename-command", "ECHO", "INFO"],
}
RUNS = []


@pytest.fixture(params=REFUSALS.values(), ids=REFUSALS)
def refusals(request):
    RUNS.clear()
    with tenant("acme"):
        yield request.param


def count(name):
    RUNS.append(name)
    return RUNS.count(name)


def counting(url, **policy):
    """A function that returns how often it has run, in what might be a process of its own."""
    cache = Cache(url)
    return cache, cache.cached(Exact(version=1, tags=["all"], **policy))(count)


def test_no_script_names_a_command_about_the_server():
    for file in (PROJECT_ROOT / "cache_middleware").rglob("*.lua"):
        assert not re.search(r"'(INFO|TIME|MEMORY|CONFIG|CLIENT|ROLE)'", file.read_text()), file


def test_entries_are_shared_invalidated_and_expire(start_redis, refusals):
    url = start_redis(*refusals).url
    (cache, first), (_, second) = counting(url), counting(url)
    assert [first("a"), second("a"), first("a")] == [1, 1, 1]
    assert cache.invalidate_tag("all") == 1
    assert second("a") == 2

    _, brief = counting(url, ttl=0.2)
    assert brief("b") == 1
    wait_until(lambda: cache.sweep() and brief("b") == 2)
    assert cache.stats().uncached == 0


def test_a_restart_that_undoes_an_invalidation_gives_a_miss(start_redis, refusals):
    server = start_redis(*refusals)
    (cache, first), (_, second) = counting(server.url), counting(server.url)
    assert [first("a"), first("b"), second("b")] == [1, 1, 1]
    server.save()
    cache.invalidate_tag("all")
    server.start()
    assert server.client().keys("*:v:*")

    assert [second("b"), first("a"), second("a")] == [2, 2, 2]
    assert cache.stats().uncached == 0


def test_a_replica_that_takes_over_the_address_gives_a_miss_at_once(start_redis, refusals):
    primary = start_redis("--repl-diskless-sync-delay", "0", *refusals)
    replica = start_redis("--replicaof", "127.0.0.1", str(primary.port), *refusals)
    wait_until(lambda: replica.client().role()[3] == b"connected")
    with Proxy(primary.port) as proxy:
        (cache, first), (_, second) = counting(proxy.url), counting(proxy.url)
        assert [first("a"), second("a")] == [1, 1]
        wait_until(lambda: replica.client().keys("*:v:*"))
        replica.client().replicaof("NO", "ONE")
        cache.invalidate_tag("all")
        proxy.target = replica.port
        primary.stop()

        assert [second("a"), first("a")] == [2, 2]


def test_the_clock_of_the_client_does_not_matter(start_redis, refusals, monkeypatch):
    _, lasting = counting(start_redis(*refusals).url, ttl=60)
    assert lasting("a") == 1
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 86_400)
    assert lasting("a") == 1
    assert re.search(r"has (5\d|60) s left", lasting.explain("a").reason)
