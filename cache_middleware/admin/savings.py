"""What the cache has saved, for a tenant, a task or the whole fleet."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from cache_middleware.admin import names
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.reasons import REASONS
from cache_middleware.prompt.usage import currency_of, read_usage
from cache_middleware.store.activity import read_disabled
from cache_middleware.store.keyspace import GLOBAL_ID, Namespace
from cache_middleware.store.statistics import TenantRecord, summarize

_NOBODY = TenantRecord(
    Namespace("", ""), None, {}, entries=0, bytes=0, max_bytes=0, max_entries=None
)

Row = dict[str, Any]
# The columns by which tenants can be ranked.
SORTS = ["calls", "saved_calls", "hit_rate", "refused", "seconds_saved", "tokens_saved"]
SORTS += ["money_saved", "bytes", "quota_used"]


class Savings(NamedTuple):
    calls: int
    hits: int
    semantic_hits: int
    shared: int
    stale: int
    misses: int
    uncached: int
    saved_calls: int  # which needed no run of their own
    hit_rate: float | None  # their share of all calls
    remembered_errors: int  # among the hits
    renewals: int  # runs for stale entries, which are no calls
    refused: int  # matches by meaning
    seconds_saved: float
    tokens_saved: int  # which our own hits never sent or received
    provider_cached_tokens: int  # which the provider read from its prompt cache
    money_saved: float | None  # by both; None without a price
    currency: str | None
    evictions: int


def savings(record: TenantRecord) -> Savings:
    stats, usage = summarize([record]), list(read_usage([record]))
    answered = stats.hits + stats.semantic_hits + stats.shared + stats.stale
    twice = sum(counters["counted_twice"] for counters in record.counters.values())
    calls = answered + stats.misses + stats.uncached - twice
    money = [saved for each in usage if (saved := each.money_saved) is not None]
    return Savings(
        calls=calls,
        hits=stats.hits,
        semantic_hits=stats.semantic_hits,
        shared=stats.shared,
        stale=stats.stale,
        misses=stats.misses,
        uncached=stats.uncached,
        saved_calls=answered,
        hit_rate=answered / calls if calls else None,
        remembered_errors=stats.remembered_errors,
        renewals=stats.renewals,
        refused=stats.refused,
        seconds_saved=stats.seconds_saved,
        tokens_saved=sum(
            each.avoided_input_tokens + each.avoided_output_tokens - each.judging_tokens
            for each in usage
        ),
        provider_cached_tokens=sum(each.cache_read_tokens for each in usage),
        money_saved=sum(money) if money else None,
        currency=currency_of(usage),
        evictions=stats.evictions,
    )


def merged(records: Iterable[TenantRecord]) -> TenantRecord:
    """Many tenants as one."""
    counters: dict[str, Counter[str]] = {}
    last_at: dict[tuple[str, str], float] = {}
    entries = size = 0
    for record in records:
        entries, size = entries + record.entries, size + record.bytes
        for task, counts in record.counters.items():
            total = counters.get(task) or counters.setdefault(task, Counter())
            for counter, count in counts.items():
                total[counter] += count
        for cause, at in record.last_at.items():
            last_at[cause] = max(at, last_at.get(cause, 0))
    return replace(_NOBODY, counters=counters, last_at=last_at, entries=entries, bytes=size)


def only_task(record: TenantRecord, task: str) -> TenantRecord:
    return replace(record, counters={task: record.counters.get(task, Counter())})


def is_known(record: TenantRecord) -> bool:
    """Whether the server holds anything of the tenant."""
    return bool(record.counters or record.bytes or record.since or record.own_quota)


def is_global(record: TenantRecord) -> bool:
    return record.namespace.id == GLOBAL_ID


def total_row(record: TenantRecord) -> Row:
    return savings(record)._asdict() | {"entries": record.entries, "bytes": record.bytes}


def tenant_row(record: TenantRecord) -> Row:
    limits = (record.bytes, record.max_bytes), (record.entries, record.max_entries)
    return {
        "tenant": record.name,
        "tenant_id": record.namespace.id,
        "is_global": is_global(record),
        **total_row(record),
        "max_bytes": record.max_bytes,
        "max_entries": record.max_entries,
        "own_limits": sorted(record.own_quota),
        "quota_used": max((used / limit for used, limit in limits if limit), default=0),
    }


def tenant_rows(records: Iterable[TenantRecord]) -> list[Row]:
    return [tenant_row(record) for record in records if not is_global(record)]


def global_row(records: Iterable[TenantRecord]) -> Row | None:
    """The entries with `scope="global"`, if any are on record."""
    return next(map(tenant_row, filter(is_global, records)), None)


def task_rows(cache: TaskCache, record: TenantRecord) -> list[Row]:
    """The busiest first. A task that is not cached may still save at its LLM provider."""
    cached, disabled = names.cached_names(cache, [record]), read_disabled(cache.store)
    rows = [
        {"task": task, "kind": names.kind_of(cache, task, cached)}
        | savings(only_task(record, task))._asdict()
        | {"is_cached": task in cached, "disabled": task in disabled}
        | {"is_imported": names.imported(cache, task) is not None}
        for task in sorted({*record.counters, *cached})
    ]
    return ranked(rows, "calls")


def uncached_rows(record: TenantRecord) -> list[Row]:
    rows = [
        {"task": task, "reason": reason, "calls": calls, "advice": REASONS.get(reason, reason)}
        | {"last_at": record.last_at.get((task, reason))}
        for task in sorted(record.counters)
        for reason, calls in summarize([record], task).uncached_reasons.items()
    ]
    return ranked(rows, "calls")


def ranked(rows: Iterable[Row], column: str) -> list[Row]:
    return sorted(rows, key=lambda row: -(row[column] or 0))
