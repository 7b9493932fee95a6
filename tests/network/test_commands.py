"""Blocking commands on slow and faulty links, and the bound on connections."""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_middleware import CacheUnavailableError
from cache_middleware.store import connections
from cache_middleware.store.address import Address
from cache_middleware.store.server import Server
from tests.network.scripts import COUNT, ECHO, LENGTH, REFUSE, script
from worker.local import wait_until

MB = 1_000_000


def in_threads(count, function):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(function, range(count)))


def echo(server):
    return lambda n: server.run(ECHO, "key", {"n": n})


def test_a_batch_takes_one_round_trip_for_each_thousand(server, proxy):
    server.run(ECHO, "key", {"n": 0})
    proxy.latency, before = 0.2, proxy.round_trips
    assert server.run_many([(ECHO, f"{n}", {"n": n}) for n in range(2000)]) == list(range(2000))
    assert proxy.round_trips == before + 2
    assert server.run_many([]) == []


def test_a_batch_brings_the_source_of_each_unknown_script_once(server, redis_client):
    double, count = script("return 2 * args.n"), script("return redis.call('INCR', KEYS[1])")
    calls = [call for n in range(50) for call in [(double, "a", {"n": n}), (count, "b", {})]]
    redis_client.config_resetstat()
    assert server.run_many(calls) == [reply for n in range(50) for reply in (2 * n, n + 1)]
    assert redis_client.info("commandstats")["cmdstat_eval"]["calls"] == 2


def test_a_refusal_in_a_batch_raises_once_the_rest_has_run(server):
    with pytest.raises(CacheUnavailableError, match="refused"):
        server.run_many([(REFUSE, "key", {}), (COUNT, "key", {})])
    assert server.call("GET", "key") == b"1"


@pytest.mark.parametrize("keep", [0, 2])
def test_a_command_whose_reply_is_cut_is_sent_once_more(server, proxy, keep):
    proxy.cut_reply("INCRBY", keep=keep)
    assert server.call("INCRBY", "key", 100) == 200
    assert server.breaker.cause is None


def test_a_second_cut_is_an_outage_and_the_breaker_recovers(server, proxy):
    proxy.cut_reply("INCR")
    proxy.cut_reply("INCR")
    with pytest.raises(CacheUnavailableError):
        server.call("INCR", "key")
    wait_until(lambda: server.breaker.cause is None)
    assert server.call("GET", "key") == b"2"


def test_only_the_unanswered_part_of_a_batch_is_sent_again(server, proxy):
    server.run(COUNT, "other", {})
    proxy.cut_reply(COUNT.sha, keep=len(b":1\r\n"))
    assert server.run_many([(COUNT, "a", {}), (COUNT, "b", {})]) == [1, 2]


def test_connections_that_the_server_closed_while_idle_are_replaced(server, proxy, redis_client):
    in_threads(5, lambda _: server.call("BLPOP", "nothing", 0.1))
    redis_client.client_kill_filter(_type="normal")
    assert server.call("PING") == b"PONG"
    redis_client.client_kill_filter(_type="normal")
    wait_until(lambda: proxy.connections == 0)
    with server.client() as client:
        assert client.ping()


def test_a_hundred_threads_share_max_connections(connect, proxy):
    server, proxy.latency = connect("max_connections=4&socket_timeout=0.5"), 0.02

    def use(n):
        with server.client() as client:
            assert client.pipeline(transaction=False).echo(n).execute() == [b"%d" % n]
        return echo(server)(n)

    assert in_threads(100, use) == list(range(100))
    assert proxy.most_connections == 4


GREENLETS = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from cache_middleware.store.address import Address
from cache_middleware.store.server import Server
server = Server(Address(sys.argv[1]))
greenlets = [gevent.spawn(server.call, "INCR", "key") for _ in range(5000)]
assert sorted(greenlet.get() for greenlet in greenlets) == list(range(1, 5001))
"""


def test_five_thousand_greenlets_get_through_the_default_bound(proxy):
    proxy.latency = 0.02
    subprocess.run([sys.executable, "-c", GREENLETS, proxy.url], check=True, timeout=60)
    assert proxy.most_connections == connections.DEFAULT_SIZE


def test_the_wait_for_a_connection_is_bounded_and_is_no_outage(connect, monkeypatch):
    monkeypatch.setattr(connections, "LONGEST_WAIT", 0.1)
    server = connect("max_connections=1")
    with server.client() as client, client.pubsub() as holder:
        holder.subscribe("news")
        with pytest.raises(CacheUnavailableError, match="raise max_connections"):
            server.call("PING")
    assert server.call("PING") == b"PONG"


def test_an_outage_sends_away_those_who_wait_for_a_connection(start_redis):
    redis = start_redis()
    server = Server(Address(f"{redis.url}?max_connections=1&socket_timeout=0.3"))
    server.call("PING")
    redis.freeze()

    def fail(_):
        with pytest.raises(CacheUnavailableError, match="Timeout"):
            server.call("PING")

    started = time.monotonic()
    in_threads(50, fail)
    assert time.monotonic() - started < 50 * 0.3 / 3


def test_an_interrupted_command_leaves_no_reply_and_loses_no_connection(connect):
    server = connect("max_connections=1")

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        server.run(ECHO, "key", {"n": 1}, then=interrupt)
    assert echo(server)(2) == 2
    server._topology.pool("").take()  # as if a signal came before the borrower's `try`
    gc.collect()
    assert echo(server)(3) == 3


def test_large_values_have_time_to_cross_a_slow_link(connect, proxy):
    server, proxy.bandwidth = connect("socket_timeout=0.5"), 5 * MB
    assert server.call("SET", "key", bytes(6 * MB)) == b"OK"
    assert len(server.call("GET", "key")) == 6 * MB
    assert server.run_many([(LENGTH, "key", {}, bytes(MB))] * 4) == [MB] * 4


def test_close_lets_go_of_every_connection(server, proxy):
    in_threads(5, lambda _: server.call("BLPOP", "nothing", 0.1))
    server.close()
    wait_until(lambda: proxy.connections == 0)
    assert server.call("PING") == b"PONG"
