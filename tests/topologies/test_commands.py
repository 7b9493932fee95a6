"""Batched and awaited commands on each kind of server, with no worker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cache_middleware.store.address import Address
from cache_middleware.store.server import Server
from tests.network.scripts import COUNT, ECHO, LENGTH, script
from tests.topologies import servers
from worker.local import LOOPBACK


@contextmanager
def tls():
    with servers.tls_server(["on", ">secret", "~*", "+@all"]) as node:
        place = f"agents:secret@{LOOPBACK}:{node.tls_port}"
        yield f"rediss://{place}/0?ssl_ca_certs={node.certificate}&", [node]


@contextmanager
def sentinel():
    with servers.sentinels() as group:
        yield f"{group.url()}?master_name={group.master_name}&", [group.primary()]


@contextmanager
def cluster():
    with servers.cluster() as nodes:
        yield f"redis://{LOOPBACK}:{nodes[0].port}?", nodes


@pytest.fixture(scope="module", params=[tls, sentinel, cluster])
def layout(request):
    with request.param() as layout:
        yield layout


@pytest.fixture
def server(layout):
    with closing(Server(Address(layout[0] + "max_connections=4"))) as server:
        yield server


def test_a_batch_reaches_every_node_and_keeps_its_order(server, layout):
    new = script("redis.call('SET', KEYS[1], 1) return args.n")
    assert server.run_many([(new, f"key{n}", {"n": n}) for n in range(300)]) == list(range(300))
    assert all(node.client().dbsize() for node in layout[1])


def test_awaited_commands_arrive_whole(server):
    async def main():
        sizes = range(60_000, 60_200)
        calls = (server.arun(LENGTH, f"key{size}", {}, bytes(size)) for size in sizes)
        assert await asyncio.gather(*calls) == list(sizes)
        long = script("return string.rep('x', args.n)")
        replies = await asyncio.gather(*(server.arun(long, f"key{n}", {"n": n}) for n in sizes))
        assert [len(reply) for reply in replies] == list(sizes)

    for _ in range(2):  # the server knows a script only the second time
        asyncio.run(main())


def test_each_node_gets_no_more_than_max_connections(server, layout):
    clients = [node.client() for node in layout[1]]
    before = [client.info()["total_connections_received"] for client in clients]
    with ThreadPoolExecutor(100) as threads:
        numbers = threads.map(lambda n: server.run(ECHO, f"key{n}", {"n": n}), range(1000))
        assert list(numbers) == list(range(1000))
    after = [client.info()["total_connections_received"] for client in clients]
    assert all(now - then <= 4 for now, then in zip(after, before, strict=True))


def test_commands_follow_a_slot_while_it_moves_and_afterwards():
    with cluster() as (url, nodes), closing(Server(Address(url))) as server:
        assert server.run(COUNT, "{a}old", {}) == 1
        [source] = [node for node in nodes if node.client().dbsize()]

        def count(key):
            return [
                server.run(COUNT, key, {}),
                asyncio.run(server.arun(COUNT, key, {})),
                *server.run_many([(COUNT, key, {})]),
            ]

        with servers.moving_slot("{a}", source, nodes):
            assert count("{a}new") == [1, 2, 3]
            assert server.call("MGET", "{a}old", "{a}new", "{a}none") == [b"1", b"3", None]
        assert count("{a}old") == [2, 3, 4]
        assert source.client().dbsize() == 0
