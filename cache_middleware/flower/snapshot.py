"""One reading of many tenants' figures. It holds no prompt and no result."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from cache_middleware.admin.details import has_matches
from cache_middleware.admin.savings import Row, global_row, is_known, merged, tenant_rows
from cache_middleware.store import activity
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.statistics import TenantRecord, read_tenants
from cache_middleware.store.store import Store


@dataclass(frozen=True)
class Snapshot:
    at: float  # by the server's clock
    started: float  # by time.monotonic
    seconds: float  # that it took to read
    purge_mark: bytes | None
    records: dict[str, TenantRecord]  # by tenant id
    total: TenantRecord
    tenants: list[Row]
    global_entries: Row | None
    minutes: dict[int, dict[str, int]]
    flights: dict[Namespace, int]
    active: list[Namespace]  # the tenant with the latest call first
    matching: list[Namespace]  # those of them that have matched by meaning
    disabled: frozenset[str]
    sweep: activity.Sweep | None

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


def take_snapshot(store: Store, namespaces: Iterable[Namespace] | None = None) -> Snapshot:
    """Of all tenants, unless `namespaces` names some."""
    started = time.monotonic()
    # Read first, so that a purge during the reading leaves the snapshot out of date.
    purge_mark, now = activity.read_purge_mark(store), activity.server_time(store)
    records = [
        *filter(
            is_known, read_tenants(store, store.namespaces() if namespaces is None else namespaces)
        )
    ]
    pulses = list(activity.read_pulses(store, (record.namespace for record in records), now))
    by_id = {record.namespace.id: record for record in records}
    active = [pulse.namespace for pulse in sorted(pulses, key=lambda pulse: -pulse.last_call)]
    return Snapshot(
        at=now,
        started=started,
        purge_mark=purge_mark,
        records=by_id,
        total=merged(records),
        tenants=tenant_rows(records),
        global_entries=global_row(records),
        minutes=activity.calls_by_minute((pulse.ring for pulse in pulses), now),
        flights={pulse.namespace: pulse.flights for pulse in pulses if pulse.flights},
        active=active,
        matching=[namespace for namespace in active if has_matches(by_id[namespace.id])],
        disabled=activity.read_disabled(store),
        sweep=activity.read_sweep(store),
        seconds=time.monotonic() - started,
    )
