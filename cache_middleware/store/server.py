"""One Redis, Sentinel group or Cluster, behind short timeouts and a breaker."""

import asyncio
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary

import msgpack
from redis import exceptions

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.address import Address
from cache_middleware.store.breaker import Breaker
from cache_middleware.store.channel import Channel, LateReply
from cache_middleware.store.connections import READ_SIZE, Pool
from cache_middleware.store.exchange import Command, Exchange, pack
from cache_middleware.store.scripts import Facts, Script
from cache_middleware.store.sentinel import TRUSTED_FOR
from cache_middleware.store.status import Status
from cache_middleware.store.topology import REDIRECTS, Topology

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_OUTAGES = (exceptions.ReadOnlyError, exceptions.ClusterDownError, exceptions.MasterDownError)
# A server that takes no writes answers PING, but it holds back or refuses this script.
_PROBE = "#!lua flags=allow-oom\nreturn 1"

_CALLS_PER_BATCH = 1000
_BYTES_PER_BATCH = 4 * 1024 * 1024
_THREADS = 8
_TRIES_DURING_FAILOVER = 8
_CAN_WATCH_SOCKETS = sys.platform != "win32"  # its event loop has no add_reader

# Is called while the server runs a script, and may choose keys of the same tenant to read.
KeysToRead = Callable[[], list[str] | None]
# The arguments of `Server.run`: script, key, args and blobs.
ScriptCall = tuple[Script, str | bytes, Mapping[str, Any], *tuple[bytes, ...]]


class Server:
    """Every failure leaves here as CacheUnavailableError. Nothing connects before first use.

    A command whose reply is cut is sent once more, so each must be safe to run twice.
    """

    def __init__(self, address: Address, timeout: float = 1) -> None:
        self.address = address
        self.breaker = Breaker(self._probe)
        self._timeout = timeout
        self._failed_key: str | bytes = ""  # leads the probe to the shard that failed
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._topology = Topology(self.address, self._timeout)
        self._threads = ThreadPoolExecutor(_THREADS, "cache-connect")
        self._channels: WeakValueDictionary[tuple[object, Pool], Channel] = WeakValueDictionary()

    def close(self) -> None:
        """Let go of every connection and thread. A later command connects again."""
        topology, threads = self._topology, self._threads
        self.breaker.reset()
        self.start_anew()
        topology.forget("the cache was closed")
        threads.shutdown(wait=False)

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
        command = _script_command(script, key, args, *blobs)
        return self.call(*command, ignore_breaker=ignore_breaker, then=then)

    async def arun(
        self,
        script: Script,
        key: str | bytes,
        args: Mapping[str, Any],
        *blobs: bytes,
        if_cancelled: LateReply = lambda reply: None,
    ) -> Any:
        """The awaitable `run`. Only what is rare or large goes through a thread.

        If the script runs although its caller is cancelled, `if_cancelled` gets the reply.
        """
        self.breaker.check()
        if _CAN_WATCH_SOCKETS and sum(map(len, blobs)) <= READ_SIZE:
            pool = self._topology.known_pool(key) or await self._find_pool(key)
            if script.needs_facts and pool.status.is_old:
                await asyncio.wrap_future(self._threads.submit(self.status, key))
            packed = pack(_script_command(script, key, args, *blobs), pool.status.facts)
            reply = await self._channel(pool).ask(packed, if_cancelled)
            if not isinstance(reply, Exception):
                return reply
            if not isinstance(reply, (exceptions.NoScriptError, *REDIRECTS)):
                raise self._failure(reply, key) from reply
        job = self._threads.submit(self.run, script, key, args, *blobs)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            if not job.cancel():
                job.add_done_callback(lambda _: job.exception() or if_cancelled(job.result()))
            raise

    def run_many(self, calls: Sequence[ScriptCall], *, ignore_breaker: bool = False) -> list[Any]:
        """The reply to each call, from one round trip for each thousand. They run in any order.

        A batch stands for many callers, so it does not queue behind them for a connection.
        """
        if len(calls) == 1:
            command = _script_command(*calls[0])
            return [self.call(*command, ignore_breaker=ignore_breaker, first=True)]
        if not ignore_breaker:
            self.breaker.check()
        replies: list[Any] = []
        for commands in _batches(_script_command(*call) for call in calls):
            replies += self._ask_shards(commands)
        for call, reply in zip(calls, replies, strict=True):
            if isinstance(reply, Exception):
                raise self._failure(reply, call[1]) from reply
        return replies

    def call(
        self,
        *command: Any,
        ignore_breaker: bool = False,
        then: KeysToRead | None = None,
        first: bool = False,
    ) -> Any:
        """With `ignore_breaker`, try even while the breaker is open. `first`: see `Pool.take`.

        The keys from `then` are read in the same round trip. If there are any, the list of their
        values is appended to the reply.
        """
        if not ignore_breaker:
            self.breaker.check()
        key, commands = _key_of(command), [command]
        try:
            with Exchange(self._topology.pool(key), first=first) as exchange:
                exchange.send(commands)
                if then and (keys := then()):
                    commands.append(("MGET", *keys))
                    exchange.send(commands[1:])
                replies = exchange.replies()
            reply, *values = map(self._accepted, commands, replies)
        except _FAILURES as error:
            raise self._failure(error, key) from error
        return [*reply, *values] if values else reply

    def read(self, key: str, facts: Facts, packed: list[bytes]) -> list[Any] | None:
        """The replies to packed commands, errors included. None if the facts may not hold."""
        self.breaker.check()
        if (pool := self._topology.known_pool(key)) is None:
            return None
        try:
            with Exchange(pool) as exchange:
                if pool.status.is_old:
                    exchange.read_status(key)
                return exchange.ask_packed(packed) if pool.status.facts == facts else None
        except _FAILURES as error:
            raise self._failure(error, key) from error

    def status(self, key: str | bytes, *, writing: int = 0, anew: bool = False) -> Status:
        """Of the server that holds a key, to which the caller may be `writing` so many bytes."""
        self.breaker.check()
        try:
            pool = self._topology.pool(key)
            pool.status.plan_write(writing)
            if anew or pool.status.is_old:
                with Exchange(pool) as exchange:
                    exchange.read_status(os.fsdecode(key))
        except _FAILURES as error:
            raise self._failure(error, key) from error
        return pool.status

    def everywhere(self, invalidate: Callable[[], int]) -> int:
        """Run an invalidation so that no process can miss it, and return the sum of its counts.

        Under Sentinel it is repeated until it has run with no failover near it.
        """
        count, sentinels = 0, self._topology.sentinels
        for _ in range(_TRIES_DURING_FAILOVER):
            began = time.monotonic()
            count += invalidate()
            try:
                if sentinels is None or sentinels.had_one_primary_since(began):
                    return count
            except _FAILURES as error:
                raise CacheUnavailableError(str(error)) from error
            time.sleep(TRUSTED_FOR / 2)
        raise CacheUnavailableError("a Sentinel failover is under way")

    @contextmanager
    def client(self) -> Iterator[Any]:
        """redis-py's own client, for pipelines and other work off the way of a call."""
        try:
            yield self._topology.client()
        except _FAILURES as error:
            raise self._failure(error) from error

    def _accepted(self, command: Command, reply: Any) -> Any:
        if isinstance(reply, REDIRECTS):
            reply = self._topology.redirected(command, reply)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _ask_shards(self, commands: list[Command]) -> list[Any]:
        """Every shard gets its commands before any reply is read."""
        key = _key_of(commands[0])
        try:
            pools = [self._topology.pool(_key_of(command)) for command in commands]
            shares = defaultdict(list)
            for pool, command in zip(pools, commands, strict=True):
                shares[pool].append(command)
            with ExitStack() as stack:
                exchanges, replies = {}, {}
                for pool in sorted(shares, key=id):  # one order for all threads, or they deadlock
                    key = _key_of(shares[pool][0])
                    exchanges[pool] = stack.enter_context(Exchange(pool, first=True))
                    exchanges[pool].send(shares[pool])
                for pool, exchange in exchanges.items():
                    key = _key_of(shares[pool][0])
                    replies[pool] = iter(exchange.replies())
            in_order = [next(replies[pool]) for pool in pools]
            return list(map(self._topology.redirected, commands, in_order))
        except _FAILURES as error:
            raise self._failure(error, key) from error

    def _channel(self, pool: Pool) -> Channel:
        place = asyncio.get_running_loop(), pool
        if (channel := self._channels.get(place)) is None:
            channel = self._channels[place] = Channel(pool, self.breaker, self._threads)
        return channel

    async def _find_pool(self, key: str | bytes) -> Pool:
        def find() -> Pool:
            self.breaker.check()
            try:
                return self._topology.pool(key)
            except _FAILURES as error:
                raise self._failure(error, key) from error

        return await asyncio.wrap_future(self._threads.submit(find))

    def _probe(self) -> None:
        keys = [self._failed_key] if self._failed_key else []
        self.call("EVAL", _PROBE, len(keys), *keys, ignore_breaker=True)

    def _failure(self, error: Exception, key: str | bytes = "") -> CacheUnavailableError:
        if isinstance(error, CacheUnavailableError):
            return CacheUnavailableError(*error.args)
        cause = f"{type(error).__name__}: {error}"
        is_refusal = isinstance(error, exceptions.ResponseError) and not isinstance(error, _OUTAGES)
        if not is_refusal:
            if self.breaker.cause is None:
                self._failed_key = key
            self._topology.forget(cause)
            self.breaker.open(cause)
        return CacheUnavailableError(cause)


def _script_command(
    script: Script, key: str | bytes, args: Mapping[str, Any], *blobs: bytes
) -> Command:
    packer = msgpack.Packer(use_bin_type=False, unicode_errors="replace", buf_size=512)
    return ("EVALSHA", script, 1, key, packer.pack(args), *blobs)


def _key_of(command: Command) -> str | bytes:
    position = 3 if command[0].startswith("EVAL") else 1
    key = command[position] if len(command) > position else ""
    return key if isinstance(key, str | bytes) else ""


def _batches(commands: Iterable[Command]) -> Iterator[list[Command]]:
    batch: list[Command] = []
    size = 0
    for command in commands:
        batch.append(command)
        size += sum(map(len, command[4:]))
        if len(batch) == _CALLS_PER_BATCH or size >= _BYTES_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
