"""One server and prefix: runs scripts in a tenant's namespace, and moves its large values."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

from cache_middleware.core import checks
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.keys.digests import short_digest
from cache_middleware.store.address import Address
from cache_middleware.store.capacity import Capacity, Report
from cache_middleware.store.counter import Counter
from cache_middleware.store.encryption import PLAIN, Cipher
from cache_middleware.store.fleet import Fleet
from cache_middleware.store.hits import Hits
from cache_middleware.store.keyspace import Keyspace, Namespace
from cache_middleware.store.owed import Owed
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import KeysToRead, Server

MB = 1024 * 1024
# Lua copies and hashes every string that it touches, so larger values go around it.
_LARGE_VALUE = 32 * 1024
_UPLOAD_MILLISECONDS = 10_000

_WOULD_KEEP = Script("store/would_keep")

_stores: "WeakSet[Store]" = WeakSet()


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 256 * MB
    max_entries: int | None = None
    max_total_bytes: int = 1024 * MB
    max_value_bytes: int = 16 * MB
    keep_after_restart: bool = False
    group: str | None = None  # the standalone class whose records they bound; see lua/groups.lua

    def __post_init__(self) -> None:
        checks.flag("keep_after_restart", self.keep_after_restart)
        for name in ("max_bytes", "max_total_bytes", "max_value_bytes"):
            checks.count(name, getattr(self, name))
        if self.max_entries is not None:
            checks.count("max_entries", self.max_entries)


class Upload(NamedTuple):
    """How a value reaches the script that keeps it."""

    inline: bytes = b""
    large: int | None = None  # its size, where it is on the server already
    refusal: str | None = None


class Meaning(NamedTuple):
    """What lets an entry be found by meaning. It is stored in the same step as the entry."""

    scope: str
    partition: bytes
    sketch: bytes  # what local indexes copy
    vector: bytes
    text: bytes

    def args(self) -> dict[str, Any]:
        return {"scope": self.scope, "partition": self.partition}


class Request(NamedTuple):
    """A script that is built on lua/namespace.lua, with all that it needs to run."""

    script: Script
    namespace: Namespace
    args: dict[str, Any]
    blobs: tuple[bytes, ...] = ()
    then: KeysToRead | None = None  # only for one that is sent alone, and blocks


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)


def new_token() -> str:
    return os.urandom(12).hex()


def flush_all_hits(**_: object) -> None:
    """For a process that is about to exit without waiting for its threads."""
    for store in list(_stores):
        store.hits.flush()


def stores_of(server: str, prefix: str) -> "Iterator[tuple[Store, Namespace]]":
    """This process's stores that could hold a namespace.

    Another process may know the server under another URL. Only the right one has its serials.
    """
    stores = [store for store in list(_stores) if prefix.startswith(store.keyspace.root)]
    for store in [store for store in stores if store.id == server][:1] or stores:
        yield store, store.keyspace.by_id(prefix.rpartition("{")[2].removesuffix("}:"))


class Store:
    def __init__(
        self, address: Address, prefix: str, limits: Limits, cipher: Cipher = PLAIN
    ) -> None:
        self.server = Server(address)
        # Tells servers apart, and holds no password.
        self.id = short_digest(address.url.rpartition("@")[2].partition("?")[0])[:8]
        self.keyspace = Keyspace(prefix)
        self.limits = limits
        self.cipher = cipher
        self.fleet = Fleet(self.server, self.keyspace.fleet, cipher.key_ids)
        self.owed = Owed(self.server.breaker)
        self.counter = Counter(self.run, self.server.breaker)
        self.hits = Hits(self._count_hits, self.server.breaker, limits.group)
        # The arguments of every script that may keep a value. See lua/quota.lua.
        self.quota_args: dict[str, Any] = {
            "group": limits.group,
            "max_bytes": limits.max_bytes,
            "max_entries": limits.max_entries,
            "max_total_bytes": limits.max_total_bytes,
        }
        common = {"keep_after_restart": limits.keep_after_restart}
        self.capacity = Capacity(self.server, self.keyspace, self.quota_args, common)
        _stores.add(self)

    def run(
        self,
        script: Script,
        namespace: Namespace,
        args: dict[str, Any],
        *blobs: bytes,
        ignore_breaker: bool = False,
        then: KeysToRead | None = None,
    ) -> list[Any]:
        """Run a script built on lua/namespace.lua, and pass its report on to the fleet."""
        args = self.completed(namespace, args)
        reply: list[Any] = self.server.run(
            script, namespace.prefix, args, *blobs, ignore_breaker=ignore_breaker, then=then
        )
        if report := reply.pop(0):
            self.pass_on([(namespace.id, report)])
        return reply

    def run_many(self, requests: Sequence[Request]) -> list[list[Any]]:
        """The same for many, in one round trip, and one more for all of their reports."""
        replies = self.server.run_many(
            [
                (script, namespace.prefix, self.completed(namespace, args), *blobs)
                for script, namespace, args, blobs, _ in requests
            ]
        )
        reports = {
            request.namespace.id: report
            for request, reply in zip(requests, replies, strict=True)
            if (report := reply.pop(0))
        }
        if reports:
            self.pass_on(list(reports.items()))
        return replies

    def completed(self, namespace: Namespace, args: dict[str, Any]) -> dict[str, Any]:
        """A script's arguments, with those that every script takes."""
        args["tenant"] = namespace.name
        if self.limits.keep_after_restart:
            args["keep_after_restart"] = True
        return args

    def pass_on(self, reports: Sequence[Report]) -> None:
        with suppress(CacheUnavailableError):  # the script's work is done, and others will report
            self.capacity.report(reports)

    def upload(self, namespace: Namespace, token: str, value: bytes, ttl: float) -> Upload:
        if len(value) > self.limits.max_value_bytes:
            return Upload(refusal="too_large")
        is_large = len(value) >= _LARGE_VALUE
        if is_large:
            args = {"size": len(value), "ttl": ttl, **self.quota_args}
            if refusal := self.run(_WOULD_KEEP, namespace, args)[0]:
                return Upload(refusal=refusal.decode())
        if not self.make_room(namespace, len(value)):
            return Upload(refusal="server_full")
        if not is_large:
            return Upload(inline=value)
        self.server.call("SET", f"{namespace.prefix}v:{token}", value, "PX", _UPLOAD_MILLISECONDS)
        return Upload(large=len(value))

    def make_room(self, namespace: Namespace, size: int) -> bool:
        """Whether so many bytes may be written to a tenant's server. It evicts if that helps."""
        return self.capacity.make_room(namespace, size)

    def download(self, namespace: Namespace, token: bytes) -> bytes | None:
        """A value that is too large to pass through Lua. None if it has just been dropped."""
        large: bytes | None = self.server.call("GET", f"{namespace.prefix}v:{token.decode()}")
        return large

    def flush_hits(self) -> None:
        """Write the hits that this process has gathered, through any store with this prefix."""
        for store in list(_stores):
            if store.keyspace.root == self.keyspace.root:
                store.hits.flush()

    def namespaces(self) -> Iterator[Namespace]:
        """Every tenant that has entries or was used in the last week."""
        with self.server.client() as client:
            listed = {
                id for id, _ in client.zscan_iter(self.keyspace.fleet + "tenants", count=1000)
            }
        return (self.keyspace.by_id(id.decode()) for id in sorted(listed))

    spaces = namespaces  # its public name, in docs/semantic.md

    def _count_hits(self, calls: Iterable[tuple[Script, Namespace, dict[str, Any]]]) -> None:
        self.run_many([Request(*call) for call in calls])
