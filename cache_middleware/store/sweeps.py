"""Sweeps drop what expiry has left behind. One runs at a time, and visits only those due."""

import json
import time
from collections.abc import Callable, Iterable
from itertools import islice

from cache_middleware.store.capacity import TIDY
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Request, Store, new_token, to_ms

_BEGIN = Script("store/begin_sweep", when_full=True)
_SCHEDULE = Script("store/schedule_tenants", when_full=True)
_END = Script("store/end_sweep", when_full=True)

# What one sweep leaves is still due for the next.
_MOST_SECONDS, _MOST_TENANTS = 20, 100_000
_LEASE = 1.5 * _MOST_SECONDS
_TENANTS_PER_BATCH, _IDS_PER_READ = 1000, 5000
# The server runs the scripts of a batch back to back, so together they do this many steps' work.
_STEPS_PER_BATCH = 16
_FREED_AT_ONCE = 4 * 1024 * 1024

Progress = Callable[[list[Namespace]], Iterable[Namespace]]


def sweep(store: Store, progress: Progress = iter) -> int | None:
    """Returns how many records went, or None if another sweep is under way."""
    fleet, token, started = store.keyspace.fleet, new_token(), time.monotonic()
    begun = store.server.run(
        _BEGIN, fleet, {"token": token, "lease": to_ms(_LEASE)}, ignore_breaker=True
    )
    if begun is None:
        return None
    now, listed, has_unscheduled = begun
    store.flush_hits()
    if has_unscheduled:
        _schedule(store, listed)

    deadline, tenants, records = started + _MOST_SECONDS, 0, 0
    due = iter(progress(_read_due(store, now)))
    while time.monotonic() < deadline and (batch := list(islice(due, _TENANTS_PER_BATCH))):
        tenants += len(batch)
        records += _tidy_all(store, batch, deadline)
    _give_way(store, deadline)

    seconds = time.monotonic() - started
    summary = {"at": now / 1000, "seconds": seconds, "tenants": tenants, "rows": records}
    store.server.run(_END, fleet, {"token": token, "summary": json.dumps(summary)})
    return records


def _schedule(store: Store, listed: int) -> None:
    ranks = (
        {"first": first, "last": first + _TENANTS_PER_BATCH - 1}
        for first in range(0, listed, _TENANTS_PER_BATCH)
    )
    store.server.run_many([(_SCHEDULE, store.keyspace.fleet, each) for each in ranks])


def _read_due(store: Store, now: int) -> list[Namespace]:
    """Those that have waited longest come first."""
    key = store.keyspace.fleet + "due"
    count = min(store.server.call("ZCOUNT", key, "-inf", now), _MOST_TENANTS)
    ids: list[bytes] = []
    for first in range(0, count, _IDS_PER_READ):
        ids += store.server.call("ZRANGE", key, first, min(first + _IDS_PER_READ, count) - 1)
    return [store.keyspace.by_id(id.decode()) for id in ids]


def _tidy_all(store: Store, namespaces: list[Namespace], deadline: float) -> int:
    records = 0
    while namespaces and time.monotonic() < deadline:
        steps = namespaces * max(1, _STEPS_PER_BATCH // len(namespaces) if records else 1)
        args = store.quota_args | {"share": min(1, max(0.1, _STEPS_PER_BATCH / len(steps)))}
        replies = store.run_many([Request(TIDY, each, args.copy()) for each in steps])
        records += sum(dropped for dropped, *_ in replies)
        has_more = {each: reply[-1] for each, reply in zip(steps, replies, strict=True)}
        namespaces = [each for each in namespaces if has_more[each]]
    return records


def _give_way(store: Store, deadline: float) -> None:
    """Evict until the server has memory to spare, which queues and results may have taken."""
    key = store.keyspace.fleet
    store.server.status(key, anew=True)
    while time.monotonic() < deadline and (excess := store.server.status(key).excess(0)):
        if not store.capacity.free(key, min(excess, _FREED_AT_ONCE)):
            return
