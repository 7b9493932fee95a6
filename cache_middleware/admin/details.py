"""Single events as rows: calls, flights and matches, under their tenants' names."""

import heapq
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from cache_middleware.admin.savings import Row, ranked
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import CacheError
from cache_middleware.semantic.learning.reports import read_learning
from cache_middleware.semantic.records import KINDS, MatchRecord, read_records
from cache_middleware.store.activity import RecentCall, RunningFlight, Sweep
from cache_middleware.store.changes import HITS, changes_in
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.statistics import TenantRecord
from cache_middleware.store.store import Store

_MATCH_COUNTERS = frozenset({"semantic_hit", "refusal", "shadow_hit"})
_MATCH_FIELDS = ["kind", "task", "text", "stored_text", "similarity", "reason", "at", "calls"]
_MATCH_FIELDS += ["answer", "stored_answer", "is_excerpt"]
_SEARCHED_AT_ONCE = 100  # tenants
_MISSED_SWEEPS = 3


def named(
    events: Iterable[RecentCall | RunningFlight], records: Mapping[str, TenantRecord]
) -> list[Row]:
    return [{"tenant": records[event.tenant_id].name, **event._asdict()} for event in events]


def recent_rows(
    store: Store, calls: Sequence[RecentCall], records: Mapping[str, TenantRecord]
) -> list[Row]:
    """Each also says whether anything is stored for its call now."""
    with store.server.client() as client:
        pipeline = client.pipeline(transaction=False)
        for call in calls:
            pipeline.exists(f"{records[call.tenant_id].namespace.prefix}c:{call.key}")
        stored = pipeline.execute()
    rows = zip(named(calls, records), stored, strict=True)
    return [row | {"is_stored": bool(is_stored)} for row, is_stored in rows]


def has_matches(record: TenantRecord) -> bool:
    return any(not _MATCH_COUNTERS.isdisjoint(counts) for counts in record.counters.values())


def match_rows(
    store: Store, records: Sequence[TenantRecord], kind: str | None, text: str, most: int
) -> list[Row]:
    """The latest decisions, of one kind or all, whose prompts or answers contain `text`."""
    names = {record.namespace: record.name for record in records}
    kinds = [each for each in KINDS if not kind or kind == each]
    if wanted := text.strip().casefold():
        every = (read_records(store, batch, kinds, sys.maxsize) for batch in _batches(list(names)))
        found = (match for batch in every for match in batch if wanted in _searchable(match))
        matches = heapq.nlargest(most, found, key=lambda match: match.at)
    else:
        matches = read_records(store, names, kinds, most)
    return [_match_row(match, names[match.namespace]) for match in matches]


def learns(record: TenantRecord) -> bool:
    return any(counts["example"] for counts in record.counters.values())


def learning_rows(store: Store, records: Sequence[TenantRecord]) -> list[Row]:
    """For each tenant and task that learns, those with the most examples first."""
    learners = {record.namespace: record for record in filter(learns, records)}
    rows = [
        {"tenant": record.name, "tenant_id": report.namespace.id}
        | dict(list(report._asdict().items())[1:], error=report.error, interval=report.interval)
        for report in read_learning(store, learners)
        if report.task in (record := learners[report.namespace]).counters
    ]
    return ranked(rows, "examples")


def never_hit_rows(records: Collection[TenantRecord], total: TenantRecord) -> list[Row]:
    """For each task without a hit, what keeps changing for the tenant that has missed most."""
    rows = []
    for task in sorted({task for record in records for task in record.samples}):
        counts = total.counters.get(task)
        if counts and not any(counts[name] for name in HITS):
            sampled = (each for each in records if task in each.samples and task in each.counters)
            record = max(sampled, key=lambda each: each.counters[task]["miss"], default=None)
            if changes := record and changes_in(record.samples[task]):
                rows.append({"task": task, "misses": counts["miss"], **changes._asdict()})
    return ranked(rows, "misses")


def waiting_calls(cache: TaskCache) -> dict[str, int] | None:
    """By queue. None if the broker, which holds them, is not Redis or does not answer."""
    with suppress(CacheError):
        if parked := cache.parked_calls:
            return {queue: calls for queue, calls in sorted(parked.counts().items()) if calls}
    return None


def is_overdue(sweep: Sweep | None, now: float, interval: float) -> bool:
    return sweep is None or now - sweep.at - sweep.seconds > _MISSED_SWEEPS * interval


def _batches(namespaces: list[Namespace]) -> Iterator[list[Namespace]]:
    return (
        namespaces[at : at + _SEARCHED_AT_ONCE]
        for at in range(0, len(namespaces), _SEARCHED_AT_ONCE)
    )


def _searchable(match: MatchRecord) -> str:
    texts = match.text, match.stored_text, match.answer, match.stored_answer
    return "\0".join(filter(None, texts)).casefold()


def _match_row(match: MatchRecord, tenant: str | None) -> Row:
    names = {"tenant": tenant, "tenant_id": match.namespace.id, "key": match.call}
    return names | {"match": match.id} | {field: getattr(match, field) for field in _MATCH_FIELDS}
