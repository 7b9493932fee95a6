"""Which server holds a key: the only one, a Sentinel group's primary, or a Cluster's shard."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

from redis import Redis, RedisCluster, exceptions
from redis.cluster import ClusterNode
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from cache_middleware.store.address import Address, Node
from cache_middleware.store.connections import Pool
from cache_middleware.store.exchange import Command, ask
from cache_middleware.store.sentinel import Sentinels

REDIRECTS = (exceptions.AskError, exceptions.MovedError, exceptions.TryAgainError)
_MOST_REDIRECTS = 5


class Topology:
    """Finds the servers on first use, and again after `forget`."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.sentinels = Sentinels(address, timeout) if address.is_sentinel else None
        self._options = address.client_options(timeout)
        self._pools: dict[Node, Pool] = {}
        self._primary: Pool | None = None
        self._slots: list[Pool] = []  # empty except on a Cluster
        self._trusted_until = 0.0
        self._client: Redis | RedisCluster | None = None
        self._finding = threading.Lock()
        self._searches = 0
        self._last_failure: Exception | None = None

    def known_pool(self, key: str | bytes) -> Pool | None:
        """None where it would take a round trip to tell."""
        return self._pool_of(key) if time.monotonic() < self._trusted_until else None

    def pool(self, key: str | bytes) -> Pool:
        searches = self._searches
        if pool := self.known_pool(key):
            return pool
        with self._finding:
            if searches == self._searches:  # or another thread has searched while we waited
                self._search()
            elif self._last_failure:
                raise self._last_failure
        return self._pool_of(key)

    def client(self) -> Redis | RedisCluster:
        primary = self.pool("")
        if (client := self._client) is None:
            client = self._client = self._cluster_client() if self._slots else primary.client()
        return client

    def redirected(self, command: Command, reply: Any) -> Any:
        """The reply from the shard that a Cluster has sent `command` on to, if it has."""
        if command[0] == "MGET":
            # While a slot moves, its keys can be read only one by one.
            reads = [("GET", key) for key in command[1:]]
            values = list(map(self.redirected, reads, ask(self.pool(command[1]), *reads)))
            return next((value for value in values if isinstance(value, Exception)), values)
        for _ in range(_MOST_REDIRECTS):
            if not (self._slots and isinstance(reply, exceptions.AskError)):  # or its MovedError
                break
            pool = self._pool_at(Node(reply.host or self._options["host"], reply.port))
            if isinstance(reply, exceptions.MovedError):
                self._slots[reply.slot_id] = pool
            _, reply = ask(pool, ("ASKING",), command)
        return reply

    def forget(self, cause: str) -> None:
        """Close every connection: after a failover, only a new one finds the new primary."""
        self._trusted_until, self._client = 0, None
        for pool in [*self._pools.values(), *(self.sentinels.pools if self.sentinels else ())]:
            pool.reset(cause)

    def _pool_of(self, key: str | bytes) -> Pool:
        if not self._slots:
            assert self._primary
            return self._primary
        return self._slots[key_slot(key if isinstance(key, bytes) else key.encode())]

    def _pool_at(self, node: Node) -> Pool:
        if node not in self._pools:
            self._pools.setdefault(node, Pool(self._options | node._asdict()))
        return self._pools[node]

    def _search(self) -> None:
        try:
            self._trusted_until = self._ask_sentinels() if self.sentinels else self._ask_servers()
            self._last_failure = None
        except (exceptions.RedisError, OSError) as error:
            self._last_failure = error
            self._searches += 1
            raise
        self._searches += 1

    def _ask_sentinels(self) -> float:
        assert self.sentinels
        node, trusted_until = self.sentinels.primary()
        if (primary := self._pool_at(node)) is not self._primary:
            self._primary, self._client = primary, None
        return trusted_until

    def _ask_servers(self) -> float:
        if not self._slots:
            self._primary = self._pool_at(Node(self._options["host"], self._options["port"]))
            [info] = ask(self._primary, ("INFO", "cluster"))
            if isinstance(info, Exception) or b"cluster_enabled:1" not in info:
                return math.inf
        *others, last = self._pools.copy()
        for node in others:
            with suppress(exceptions.RedisError, OSError):
                return self._read_slots(node)
        return self._read_slots(last)

    def _read_slots(self, asked: Node) -> float:
        [ranges] = ask(self._pools[asked], ("CLUSTER", "SLOTS"))
        if isinstance(ranges, Exception):
            raise ranges
        slots = [self._pools[asked]] * REDIS_CLUSTER_HASH_SLOTS
        for first, last, (host, port, *_), *_ in ranges:
            node = Node(host.decode() if host else self._options["host"], port)
            slots[first : last + 1] = [self._pool_at(node)] * (last + 1 - first)
        self._slots = slots
        return math.inf

    def _cluster_client(self) -> RedisCluster:
        options = {k: v for k, v in self._options.items() if k not in ("db", "max_connections")}
        nodes = [ClusterNode(*node) for node in self._pools.copy()]
        return RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options)
