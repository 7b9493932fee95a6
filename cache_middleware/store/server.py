"""One Redis, Sentinel group or Cluster, behind short timeouts and a breaker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hiredis
import msgpack
from redis import Redis, RedisCluster, exceptions
from redis.cluster import ClusterNode
from redis.connection import AbstractConnection

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.address import Address
from cache_middleware.store.breaker import Breaker
from cache_middleware.store.scripts import Script
from cache_middleware.store.sentinel import watch_primary

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_OUTAGES = (exceptions.ReadOnlyError, exceptions.ClusterDownError, exceptions.MasterDownError)
# A server that takes no writes answers PING, but it holds back or refuses this script.
_PROBE = "#!lua flags=allow-oom\nreturn 1"

# Chooses keys of the same tenant to read, while the server runs a script.
KeysToRead = Callable[[], list[str]]


class Server:
    """Every failure leaves here as CacheUnavailableError. Nothing connects before first use."""

    def __init__(self, address: Address, timeout: float = 1) -> None:
        self.address = address
        self.breaker = Breaker(self._probe)
        self._timeout = timeout
        self._cluster_nodes: list[tuple[str, int]] = []
        self._failed_key: tuple[Any, ...] = ()  # leads the probe to the shard that failed
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._client: Redis | RedisCluster | None = None
        self._idle: list[AbstractConnection] = []

    def run(
        self,
        script: Script,
        key: str | bytes,
        args: Mapping[str, Any],
        *blobs: bytes,
        ignore_breaker: bool = False,
        then: KeysToRead | None = None,
    ) -> Any:
        """The script gets `key` as KEYS[1], `args` packed as ARGV[1], and then the blobs."""
        packer = msgpack.Packer(use_bin_type=False, unicode_errors="replace", buf_size=512)
        tail = (1, key, packer.pack(args), *blobs)
        try:
            return self.call("EVALSHA", script.sha, *tail, ignore_breaker=ignore_breaker, then=then)
        except CacheUnavailableError as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError):
                raise
        return self.call("EVAL", script.source, *tail, ignore_breaker=ignore_breaker, then=then)

    def call(
        self, *command: Any, ignore_breaker: bool = False, then: KeysToRead | None = None
    ) -> Any:
        """With `ignore_breaker`, try even while the breaker is open.

        The keys from `then` are read in the same round trip. If there are any, the list of their
        values is appended to the reply.
        """
        if not ignore_breaker:
            self.breaker.check()
        try:
            client = self._client or self._connect()
            if isinstance(client, RedisCluster):
                return _ask_cluster(client, command, then() if then else [])
            return self._exchange(client, command, then)
        except _FAILURES as error:
            if self.breaker.cause is None:
                self._failed_key = command[3:4] if command[0].startswith("EVAL") else command[1:2]
            raise self._failure(error) from error

    @contextmanager
    def client(self) -> Iterator[Any]:
        """redis-py's own client, for pipelines and other work off the way of a call."""
        try:
            yield self._client or self._connect()
        except _FAILURES as error:
            raise self._failure(error) from error

    def _exchange(self, client: Redis, command: tuple[Any, ...], then: KeysToRead | None) -> Any:
        """Uses a bare connection: the client's layers cost more than the round trip itself."""
        packed = hiredis.pack_command(command)
        idle = self._idle  # a connection from before start_anew must not join the new ones
        while True:
            try:
                connection, was_idle = idle.pop(), True
            except IndexError:
                pool = client.connection_pool
                connection, was_idle = pool.connection_class(**pool.connection_kwargs), False
                connection.connect()  # only this asks the Sentinels for the primary's address
            try:
                connection.send_packed_command([packed], check_health=False)
                reply = _read_behind(connection, then()) if then else connection.read_response()
            except exceptions.ResponseError:
                idle.append(connection)
                raise
            except exceptions.ConnectionError:
                if not was_idle:  # an idle one may just have been closed by the server
                    raise
            else:
                idle.append(connection)
                return reply

    def _connect(self) -> Redis | RedisCluster:
        client: Redis | RedisCluster = self.address.client(self._timeout)
        if self._cluster_nodes or client.info("cluster").get("cluster_enabled"):
            options = self.address.client_options(self._timeout)
            options.pop("db", None)
            known = [ClusterNode(host, port) for host, port in self._cluster_nodes]
            client = RedisCluster(startup_nodes=known, require_full_coverage=False, **options)
            self._cluster_nodes = [(node.host, node.port) for node in client.get_nodes()]
        elif self.address.is_sentinel and isinstance(client, Redis):
            watch_primary(client, self.start_anew)
        self._client = client
        return client

    def _probe(self) -> None:
        self.call("EVAL", _PROBE, len(self._failed_key), *self._failed_key, ignore_breaker=True)

    def _failure(self, error: BaseException) -> CacheUnavailableError:
        cause = f"{type(error).__name__}: {error}"
        is_refusal = isinstance(error, exceptions.ResponseError) and not isinstance(error, _OUTAGES)
        if not is_refusal:
            self.start_anew()  # after a failover, only a new connection finds the new primary
            self.breaker.open(cause)
        return CacheUnavailableError(cause)


def _read_behind(connection: AbstractConnection, keys: list[str]) -> Any:
    if not keys:
        return connection.read_response()
    command: tuple[Any, ...] = ("MGET", *keys)
    connection.send_packed_command([hiredis.pack_command(command)], check_health=False)
    try:
        reply = connection.read_response()
    except exceptions.ResponseError:
        connection.read_response()  # or the connection's next command would get it
        raise
    return [*reply, connection.read_response()]


def _ask_cluster(client: RedisCluster, command: tuple[Any, ...], keys: list[str]) -> Any:
    """Keys are read one by one: while their slot moves, GET is redirected but MGET is refused."""
    if command[0] == "MGET":
        return _pipelined(client, [("GET", key) for key in command[1:]])
    if not keys:
        return client.execute_command(*command)
    reply, *values = _pipelined(client, [command, *(("GET", key) for key in keys)])
    return [*reply, values]


def _pipelined(client: RedisCluster, commands: list[tuple[Any, ...]]) -> list[Any]:
    pipeline = client.pipeline()
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute())
