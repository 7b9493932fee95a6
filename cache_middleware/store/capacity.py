"""Keeps the cache under its limits: the fleet's total, and its share of the server's memory.

A tenant's scripts keep its own quota. The fleet's lists may be on another shard, so those scripts
reply with a report, which is carried there from here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cache_middleware.store.keyspace import Keyspace, Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

TIDY = Script("store/tidy", when_full=True)
_FLEET_USAGE = Script("store/fleet_usage", when_full=True)
_LARGEST = Script("store/largest", when_full=True)

_REPORTS_PER_SCRIPT = 100
_TIDIED_BEFORE_EVICTING = 4
_CANDIDATES = 32
_RECORD_BYTES = 1000
_MOST_MARGIN = 128 * 1024

Report = tuple[str, bytes]  # a tenant's id, and what its script has replied


class Tidied(NamedTuple):
    records: int = 0
    entries: int = 0
    bytes: int = 0


class Excess(NamedTuple):
    """Of the fleet's total. See lua/fleet_usage.lua."""

    size: int
    largest: bytes
    overdue: bytes | None


class Capacity:
    def __init__(
        self, server: Server, keyspace: Keyspace, limits: dict[str, Any], common: dict[str, Any]
    ) -> None:
        """`limits` are those of lua/quota.lua. `common` are the arguments of every script."""
        self._server, self._keyspace = server, keyspace
        self._limits, self._common = limits, common

    def report(self, reports: Sequence[Report]) -> None:
        """If the total is then over, drop what has expired, then evict from the largest tenant."""
        excess, tidied = self._send(reports), 0
        while excess:
            if excess.overdue and tidied < _TIDIED_BEFORE_EVICTING:
                id, args = excess.overdue, self._limits
                tidied += 1
            else:
                id, args = excess.largest, self._limits | {"free": excess.size}
            _, report = self._tidy(self._keyspace.by_id(id.decode()), args)
            excess = self._send([report])

    def tidy(self, namespace: Namespace, *, purge: bool = False) -> Tidied:
        """Drop what has expired or been ended, in small steps, and evict down to the quota."""
        tidied, report = self._tidy(namespace, self._limits | {"purge": purge and "first"})
        self.report([report])
        return tidied

    def make_room(self, namespace: Namespace, size: int) -> bool:
        """Whether so many bytes may be written to a tenant's server. It evicts if that helps."""
        size += _RECORD_BYTES
        status = self._server.status(namespace.prefix, writing=size)
        if not (excess := status.excess(size)):
            return True
        # One call frees no more than it takes, and a margin. A sweep frees the rest.
        wanted = min(excess, size) + min(_MOST_MARGIN, status.limit // 64)
        freed = self.free(namespace.prefix, wanted, unless_below=excess)
        return freed >= min(excess, size)

    def free(self, key: str, size: int, unless_below: int = 0) -> int:
        """Evict from the largest tenants on the server that holds a key, and return the bytes.

        Nothing goes if all tenants together have less than `unless_below`.
        """
        server, freed = self._server, 0
        total, claims = server.run(_LARGEST, self._keyspace.fleet, {"most": _CANDIDATES})
        if total < unless_below:
            return 0
        for _, id, group in sorted(claims, reverse=True):
            namespace = self._keyspace.by_id(id.decode())
            if freed < size and server.status(namespace.prefix) is server.status(key):
                args = {"group": group.decode() or None, "free": size - freed}
                tidied, report = self._tidy(namespace, args)
                self._send([report])
                freed += tidied.bytes
        server.status(key, anew=True)
        return freed

    def _tidy(self, namespace: Namespace, args: dict[str, Any]) -> tuple[Tidied, Report]:
        args = args | self._common | {"tenant": namespace.name}
        total = Tidied()
        while True:
            report, records, entries, size, more = self._server.run(
                TIDY, namespace.prefix, args, ignore_breaker=True
            )
            total = Tidied(total.records + records, total.entries + entries, total.bytes + size)
            if not more:
                return total, (namespace.id, report)
            if args.get("purge"):
                args["purge"] = "next"
            if "free" in args:
                args["free"] -= size

    def _send(self, reports: Sequence[Report]) -> Excess | None:
        parts = (
            reports[start : start + _REPORTS_PER_SCRIPT]
            for start in range(0, len(reports), _REPORTS_PER_SCRIPT)
        )
        calls = [(_FLEET_USAGE, self._keyspace.fleet, self._limits | {"reports": p}) for p in parts]
        replies = self._server.run_many(calls, ignore_breaker=True)
        return Excess(*replies[-1]) if replies and replies[-1] else None
