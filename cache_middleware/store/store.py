"""Runs scripts in a tenant's namespace, and keeps the fleet's total under its cap."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

from cache_middleware.core import checks
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.keys.digests import short_digest
from cache_middleware.store.address import Address
from cache_middleware.store.counter import Counter
from cache_middleware.store.encryption import PLAIN, Cipher
from cache_middleware.store.fleet import Fleet
from cache_middleware.store.keyspace import Keyspace, Namespace
from cache_middleware.store.owed import Owed
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import KeysToRead, Server

MB = 1024 * 1024
# Lua copies and hashes every string that it touches, so larger values go around it.
_LARGE_VALUE = 32 * 1024
_RECORD_BYTES = 1000
_UPLOAD_MILLISECONDS = 10_000
_STALE_CLAIMS_PER_WRITE = 4

_FLEET_USAGE = Script("store/fleet_usage", when_full=True)
_TIDY = Script("store/tidy", when_full=True)
_WOULD_KEEP = Script("store/would_keep")

_stores: "WeakSet[Store]" = WeakSet()


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 256 * MB
    max_entries: int | None = None
    max_total_bytes: int = 1024 * MB
    max_value_bytes: int = 16 * MB
    keep_after_restart: bool = False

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


class Tidied(NamedTuple):
    rows: int
    entries: int


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)


def new_token() -> str:
    return os.urandom(12).hex()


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
        _stores.add(self)
        self.counter = Counter(self.run, self.server.breaker)
        # The arguments of every script that may keep a value.
        self.quota_args = {
            "max_bytes": limits.max_bytes,
            "max_entries": limits.max_entries,
            "max_total_bytes": limits.max_total_bytes,
        }

    def run(
        self,
        script: Script,
        namespace: Namespace,
        args: dict[str, Any],
        *blobs: bytes,
        ignore_breaker: bool = False,
        then: KeysToRead | None = None,
    ) -> list[Any]:
        """Run a script built on lua/namespace.lua, and pass its claim on to the ledger."""
        claim, *reply = self._run(
            script, namespace, args, *blobs, ignore_breaker=ignore_breaker, then=then
        )
        self.pass_claim_on(namespace, claim)
        return reply

    def run_many(self, requests: Sequence[Request]) -> list[list[Any]]:
        """The same for many, in one round trip."""
        replies = self.server.run_many(
            [
                (script, namespace.prefix, self.completed(namespace, args), *blobs)
                for script, namespace, args, blobs in requests
            ]
        )
        for request, reply in zip(requests, replies, strict=True):
            self.pass_claim_on(request.namespace, reply.pop(0))
        return replies

    def completed(self, namespace: Namespace, args: dict[str, Any]) -> dict[str, Any]:
        """A script's arguments, with those that every script takes."""
        args["tenant"] = namespace.name
        if self.limits.keep_after_restart:
            args["keep_after_restart"] = True
        return args

    def pass_claim_on(self, namespace: Namespace, claim: int | None) -> None:
        if claim is not None:
            with suppress(CacheUnavailableError):  # the script's work is done; a sweep catches up
                self._hold_total(self._report(namespace, claim))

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
        """Whether so many more bytes may be written to the tenant's server."""
        size += _RECORD_BYTES
        return not self.server.status(namespace.prefix, writing=size).excess(size)

    def download(self, namespace: Namespace, token: bytes) -> bytes | None:
        """A value that is too large to pass through Lua. None if it has just been dropped."""
        large: bytes | None = self.server.call("GET", f"{namespace.prefix}v:{token.decode()}")
        return large

    def tidy(self, namespace: Namespace, *, purge: bool = False) -> Tidied:
        """Drop what has expired or died, in small steps, and evict down to the quota."""
        tidied, excess = self._tidy(namespace, purge=purge)
        self._hold_total(excess)
        return tidied

    def namespaces(self) -> Iterator[Namespace]:
        """Every tenant that has entries or was used in the last week."""
        with self.server.client() as client:
            listed = {
                id for id, _ in client.zscan_iter(self.keyspace.fleet + "tenants", count=1000)
            }
        return (self.keyspace.by_id(id.decode()) for id in sorted(listed))

    def _run(
        self,
        script: Script,
        namespace: Namespace,
        args: dict[str, Any],
        *blobs: bytes,
        ignore_breaker: bool,
        then: KeysToRead | None = None,
    ) -> list[Any]:
        args = self.completed(namespace, args)
        reply: list[Any] = self.server.run(
            script, namespace.prefix, args, *blobs, ignore_breaker=ignore_breaker, then=then
        )
        return reply

    def _tidy(
        self, namespace: Namespace, *, purge: bool = False, down_to: int | None = None
    ) -> tuple[Tidied, list[Any] | None]:
        rows = entries = 0
        while True:
            step = purge and ("next" if rows else "first")
            args = {"purge": step, "down_to": down_to, **self.quota_args}
            claim, dropped, live, more, gone = self._run(
                _TIDY, namespace, args, ignore_breaker=True
            )
            rows, entries = rows + dropped, entries + live
            if not more:
                return Tidied(rows, entries), self._report(namespace, claim, gone=bool(gone))

    def _report(self, namespace: Namespace, claim: int, *, gone: bool = False) -> list[Any] | None:
        args = {"id": namespace.id, "bytes": claim, "gone": gone, **self.quota_args}
        excess: list[Any] | None = self.server.run(
            _FLEET_USAGE, self.keyspace.fleet, args, ignore_breaker=True
        )
        return excess

    def _hold_total(self, excess: list[Any] | None) -> None:
        """Claims that expiry may have emptied are measured again; then the largest tenant pays."""
        measurements_left = _STALE_CLAIMS_PER_WRITE
        while excess:
            over, largest, claim, stale = excess
            if stale and measurements_left:
                measurements_left -= 1
                _, excess = self._tidy(self.keyspace.by_id(stale.decode()))
            else:
                down_to = max(0, (claim - over) * 31 // 32)  # leaves room for its claim ahead
                _, excess = self._tidy(self.keyspace.by_id(largest.decode()), down_to=down_to)
