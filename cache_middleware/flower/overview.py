"""What the page shows and the API returns: a snapshot's figures, and details read just now."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from cache_middleware.admin import details, savings
from cache_middleware.admin.actions import find_tenant
from cache_middleware.admin.savings import SORTS
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import RequestError
from cache_middleware.flower.snapshot import Snapshot, take_snapshot
from cache_middleware.semantic.records import KINDS
from cache_middleware.store import activity

_TENANTS_PER_PAGE = 10
_ROWS = 25
_FLYING_TENANTS = 200
_MATCHING_TENANTS = 100


@dataclass(frozen=True)
class Query:
    tenant: str | None = None
    tenant_id: str | None = None
    search: str = ""  # in tenants' names
    sort: str = "calls"
    page: str = "1"
    text: str = ""  # in the prompts and answers of matches
    kind: str = ""  # of matches

    def __post_init__(self) -> None:
        if self.sort not in SORTS:
            raise RequestError(f"sort must be one of {', '.join(SORTS)}")
        if self.kind not in ("", *KINDS):
            raise RequestError(f"kind must be one of {', '.join(KINDS)}")
        if not (self.page.isdecimal() and len(self.page) < 10):
            raise RequestError("page must be a whole number")

    @property
    def is_for_fleet(self) -> bool:
        return self.tenant is None and self.tenant_id is None


def overview(
    cache: TaskCache, fleet: Snapshot | None, query: Query, with_prompts: bool
) -> dict[str, Any]:
    """`fleet` is None where the query names one tenant."""
    store, tenant = cache.store, find_tenant(cache, query.tenant, query.tenant_id)
    snapshot = fleet or take_snapshot(store, [tenant.namespace] if tenant else [])
    now, sweep = activity.server_time(store), activity.read_sweep(store)
    records, total = snapshot.records, snapshot.total
    flying = list(snapshot.flights)[:_FLYING_TENANTS]
    flights = details.named(activity.read_flights(store, flying, now), records)
    recent = activity.read_recent(store, snapshot.active[:_ROWS], _ROWS)
    matching, matches = snapshot.matching, None
    if with_prompts:
        latest = [records[namespace.id] for namespace in matching[:_MATCHING_TENANTS]]
        matches = details.match_rows(store, latest, query.kind, query.text, _ROWS)
    tasks = savings.task_rows(cache, total)
    if tenant and savings.is_global(tenant.record):  # most tasks can have no entry there
        tasks = [row for row in tasks if row["task"] in total.counters]
    learners = [*filter(details.learns, (records[each.id] for each in snapshot.active))]
    return {
        "now": now,
        "figures_at": snapshot.at,
        "tenant": tenant and savings.tenant_row(tenant.record),
        "total": savings.total_row(total) | {"max_bytes": store.limits.max_total_bytes},
        "minutes": [{"at": at, **calls} for at, calls in snapshot.minutes.items()],
        "tasks": tasks,
        "tenants": _tenant_page(snapshot, query),
        "global": snapshot.global_entries,
        "learning": details.learning_rows(store, learners[:_MATCHING_TENANTS])[:_ROWS],
        "waiting": None if tenant else details.waiting_calls(cache),
        "flights": flights[:_ROWS],
        "flight_count": len(flights) if len(flying) < _FLYING_TENANTS else _flights(snapshot),
        "recent": details.recent_rows(store, recent, records),
        "matches": matches,
        "has_key": store.fleet.view().has_key,
        "tenants_not_searched": max(0, len(matching) - _MATCHING_TENANTS),
        "uncached": savings.uncached_rows(total),
        "never_hit": details.never_hit_rows(records.values(), total),
        "sweep": sweep and sweep._asdict(),
        "sweep_is_overdue": details.is_overdue(sweep, now, cache.settings.sweep_interval),
    }


def _flights(snapshot: Snapshot) -> int:
    return sum(snapshot.flights.values())


def _tenant_page(snapshot: Snapshot, query: Query) -> dict[str, Any]:
    rows = snapshot.tenants
    if wanted := query.search.strip().casefold():
        rows = [row for row in rows if wanted in (row["tenant"] or "").casefold()]
    pages = max(1, ceil(len(rows) / _TENANTS_PER_PAGE))
    page = min(max(1, int(query.page)), pages)
    shown = savings.ranked(rows, query.sort)[(page - 1) * _TENANTS_PER_PAGE :][:_TENANTS_PER_PAGE]
    return {"count": len(rows), "page": page, "pages": pages, "rows": shown}
