"""Reads what is going on: calls by the minute, recent calls, flights and the last sweep.

The formats are in lua/counters.lua and lua/leases.lua. Times are the server's, in seconds.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgpack

from cache_middleware.store.batches import read_each
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

_TIME = Script("store/time", when_full=True)

OUTCOMES = ("hit", "semantic_hit", "shared", "miss", "uncached")
MINUTES = 60


class Pulse(NamedTuple):
    """Enough about a tenant to tell whether its details are worth reading."""

    namespace: Namespace
    ring: bytes
    flights: int
    last_call: float


class RecentCall(NamedTuple):
    at: float
    tenant_id: str
    task: str
    outcome: str
    calls: int  # the followers of one flight may be answered together
    place: str | None  # caller, worker, direct or eager
    key: str | None
    reason: str | None


class RunningFlight(NamedTuple):
    started: float
    tenant_id: str
    task: str
    key: str
    followers: int
    leader: str | None  # the id of a queued call
    is_backing_off: bool


class Sweep(NamedTuple):
    at: float
    seconds: float
    tenants: int
    rows: int


def server_time(store: Store) -> float:
    milliseconds: int = store.server.run(_TIME, store.keyspace.fleet, {}, ignore_breaker=True)
    return milliseconds / 1000


def read_pulses(store: Store, namespaces: Iterable[Namespace], now: float) -> Iterator[Pulse]:
    commands = ("GET", "minutes"), ("ZCOUNT", "flights", now * 1000, "inf"), ("LINDEX", "recent", 0)
    for namespace, (ring, flights, latest) in read_each(store, namespaces, *commands):
        call = _recent_call(namespace, latest)
        yield Pulse(namespace, ring or b"", flights or 0, call.at if call else 0)


def calls_by_minute(rings: Iterable[bytes], now: float) -> dict[int, dict[str, int]]:
    """The last hour's calls by outcome, under the time at which each minute began."""
    import numpy as np  # slow to import, and most commands draw no chart

    width = 1 + len(OUTCOMES)  # the minute, then the counts
    size = MINUTES * width * 4
    joined = b"".join(ring[:size].ljust(size, b"\0") for ring in rings if ring)
    slots = np.frombuffer(joined, ">u4").reshape(-1, MINUTES, width)
    current, calls = int(now // 60), {}
    for minute in range(current - MINUTES + 1, current + 1):
        slot = slots[:, minute % MINUTES]
        sums = slot[slot[:, 0] == minute, 1:].sum(axis=0, dtype=np.int64)
        calls[minute * 60] = dict(zip(OUTCOMES, sums.tolist(), strict=True))
    return calls


def read_recent(store: Store, namespaces: Iterable[Namespace], most: int) -> list[RecentCall]:
    """Newest first."""
    lists = read_each(store, namespaces, ("LRANGE", "recent", 0, most - 1))
    calls = (
        _recent_call(namespace, packed) for namespace, [recent] in lists for packed in recent or ()
    )
    return sorted(filter(None, calls), key=lambda call: -call.at)[:most]


def read_flights(store: Store, namespaces: Iterable[Namespace], now: float) -> list[RunningFlight]:
    """The flights whose lease is held: those with most followers first, then the oldest."""
    flights = []
    leased = read_each(store, namespaces, ("ZRANGEBYSCORE", "flights", now * 1000, "inf"))
    for namespace, [serials] in leased:
        rows = store.server.call("HMGET", namespace.prefix + "book", *serials) if serials else ()
        for serial, row in zip(serials or (), map(_unpacked, rows), strict=True):
            if isinstance(row, dict) and "size" not in row:  # or it has just finished
                flight = RunningFlight(
                    started=int(serial) / 1e6,
                    tenant_id=namespace.id,
                    task=row["task"],
                    key=row["call"],
                    followers=row.get("followers", 0),
                    leader=row.get("leader"),
                    is_backing_off=row.get("backing_off", False),
                )
                flights.append(flight)
    return sorted(flights, key=lambda flight: (-flight.followers, flight.started))


def read_sweep(store: Store) -> Sweep | None:
    summary = store.server.call("GET", store.keyspace.fleet + "sweep")
    return Sweep(*map(json.loads(summary).get, Sweep._fields)) if summary else None


def read_disabled(store: Store) -> frozenset[str]:
    """Unlike the fleet's view, never a second old."""
    tasks = store.server.call("SMEMBERS", store.keyspace.fleet + "disabled")
    return frozenset(task.decode(errors="replace") for task in tasks)


def read_purge_mark(store: Store) -> bytes | None:
    """Every purge changes it."""
    mark: bytes | None = store.server.call("GET", store.keyspace.fleet + "purged")
    return mark


def _recent_call(namespace: Namespace, packed: bytes | None) -> RecentCall | None:
    match _unpacked(packed):
        case [int(at), task, outcome, calls, place, key, reason, *_]:
            optional = place or None, key or None, reason or None
            return RecentCall(at / 1000, namespace.id, task, outcome, calls, *optional)
    return None


def _unpacked(packed: bytes | None) -> Any:
    try:
        return packed and msgpack.unpackb(packed, unicode_errors="replace")
    except ValueError:
        return None
