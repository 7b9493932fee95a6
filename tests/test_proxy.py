"""Tests of slow and faulty networks are only as good as the proxy that stands for them."""

import time

import pytest
from redis import ConnectionError, Redis

from tests.support.proxy import Proxy
from worker.local import LOOPBACK


@pytest.fixture
def proxy(redis_url, _session_server):
    with Proxy(_session_server.port) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with Redis(LOOPBACK, proxy.port, retry=None) as client:
        client.ping()
        yield client


def seconds(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def test_latency_delays_a_round_trip_and_not_each_chunk(proxy, client):
    proxy.latency, before = 0.2, proxy.round_trips
    assert 0.2 <= seconds(lambda: client.set("key", bytes(5_000_000))) < 4
    assert proxy.round_trips == before + 1


def test_bandwidth_is_limited_both_ways(proxy, client):
    proxy.bandwidth = 5_000_000
    assert seconds(lambda: client.set("key", bytes(1_000_000))) >= 0.2
    assert seconds(lambda: client.get("key")) >= 0.2


def test_a_reply_is_cut_after_its_command_has_run(proxy, client):
    cut = proxy.cut_reply("INCR", skip=1)
    assert client.incr("key") == 1
    with pytest.raises(ConnectionError):
        client.incr("key")
    assert cut.is_set()
    assert client.incr("key") == 3
