"""Reads what lua/counters.lua has counted."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import compress
from typing import Any

from cache_middleware.store import changes
from cache_middleware.store.batches import read_each
from cache_middleware.store.keyspace import NO_TENANT_ID, Namespace
from cache_middleware.store.store import Store

_GROUPS = ("SemanticCache", "ToolResultCache")  # those of lua/groups.lua that keep entries
_GROUP_FIELDS = [f"{name}:{group}" for group in _GROUPS for name in ("entries", "bytes")]


@dataclass(frozen=True)
class Stats(Mapping[str, Any]):
    """Each call counts under its outcome; a miss that a fault caused is also `uncached`.

    Read as `stats.hits` or `stats["hits"]`."""

    hits: int = 0
    semantic_hits: int = 0
    shared: int = 0
    stale: int = 0
    misses: int = 0
    uncached: int = 0
    refused: int = 0  # misses that had a near stored text, which was refused
    shadow_hits: int = 0  # misses that would have been hits, but for shadow mode
    learned_hits: int = 0  # among the semantic hits
    audits: int = 0  # misses that would have been learned hits, and ran to check them
    wrong_audits: int = 0
    learned_error: float | None = None  # the share of audits that were wrong
    learned_error_interval: tuple[float, float] | None = None  # at 95%
    remembered_errors: int = 0  # among the hits
    renewals: int = 0  # background runs for stale entries
    evictions: int = 0
    entries: int = 0
    bytes: int = 0
    seconds_saved: float = 0
    uncached_reasons: dict[str, int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


@dataclass(frozen=True)
class TenantRecord:
    namespace: Namespace
    name: str | None  # None for the calls that had no tenant
    counters: dict[str, Counter[str]]  # by task
    entries: int
    bytes: int
    max_bytes: int
    max_entries: int | None
    since: float = 0  # when its counters last began at zero
    groups: dict[str, tuple[int, int]] = field(default_factory=dict)  # their entries and bytes
    own_quota: frozenset[str] = frozenset()  # those of max_bytes and max_entries that are set
    last_at: dict[tuple[str, str], float] = field(default_factory=dict)  # by task and reason
    samples: dict[str, changes.Packed] = field(
        default_factory=dict
    )  # by task: see store/changes.py


def read_stats(store: Store, tenant: str | None = None, task: str | None = None) -> Stats:
    """One tenant's statistics, or with None the sum over all."""
    namespaces = store.namespaces() if tenant is None else [store.keyspace.of(tenant)]
    return summarize(read_tenants(store, namespaces), task)


def summarize(records: Iterable[TenantRecord], task: str | None = None) -> Stats:
    """The sum over tenants. Entries and bytes are a tenant's, or a standalone class's."""
    total: Counter[str] = Counter()
    entries = size = 0
    for record in records:
        its_entries, its_size = record.groups.get(task or "", (record.entries, record.bytes))
        entries, size = entries + its_entries, size + its_size
        for name, counters in record.counters.items():
            if task in (None, name):
                total.update(counters)
    audits, wrong = total["audit"], total["audit_wrong"]
    return Stats(
        hits=total["hit"],
        semantic_hits=total["semantic_hit"],
        shared=total["shared"],
        stale=total["stale"],
        remembered_errors=total["remembered_error"],
        renewals=total["renewals"],
        misses=total["miss"],
        uncached=total["uncached"],
        refused=total["refusal"],
        shadow_hits=total["shadow_hit"],
        learned_hits=total["learned_hit"],
        audits=audits,
        wrong_audits=wrong,
        learned_error=wrong / audits if audits else None,
        learned_error_interval=error_interval(wrong, audits) if audits else None,
        evictions=total["evictions"],
        entries=entries,
        bytes=size,
        seconds_saved=total["saved_micros"] / 1e6,
        uncached_reasons=_below("reason:", total),
    )


def error_interval(wrong: int, audits: int) -> tuple[float, float]:
    """Wilson's interval at 95%."""
    z = 1.96
    centre = wrong + z**2 / 2
    reach = z * math.sqrt(wrong * (audits - wrong) / (audits or 1) + z**2 / 4)
    low, high = ((centre + side) / (audits + z**2) for side in (-reach, reach))
    return max(low, 0), min(high, 1)


def read_tenants(store: Store, namespaces: Iterable[Namespace]) -> Iterator[TenantRecord]:
    commands = (
        ("HGETALL", "stats"),
        ("HMGET", "book", "entries", "bytes", *_GROUP_FIELDS),
        ("HMGET", "quota", "bytes", "entries", "name"),
    )
    for namespace, (stats, use, quota) in read_each(store, namespaces, *commands):
        yield _record(store, namespace, stats or {}, use or [0, 0], quota or [None] * 3)


def _record(
    store: Store, namespace: Namespace, stats: dict[bytes, bytes], use: list[Any], quota: list[Any]
) -> TenantRecord:
    counters: dict[str, Counter[str]] = {}
    last_at, samples = {}, {}
    for name, count in stats.items():
        task, separator, counter = name.decode().partition("\x1f")
        if separator:
            counters.setdefault(task, Counter())[counter] = int(count)
        elif task.startswith(changes.FIELD) and "\x1e" not in task:
            samples[task.removeprefix(changes.FIELD)] = count
        elif "\x1e" in task:
            task, _, reason = task.rpartition("\x1ereason:")
            last_at[task, reason] = int(count) / 1000
    shown_name = namespace.name or (stats.get(b"name") or quota[2] or b"").decode()
    return TenantRecord(
        namespace,
        name=None if namespace.id == NO_TENANT_ID else shown_name,
        counters=counters,
        entries=int(use[0] or 0),
        bytes=int(use[1] or 0),
        max_bytes=int(quota[0]) if quota[0] else store.limits.max_bytes,
        max_entries=int(quota[1]) if quota[1] else store.limits.max_entries,
        since=int(stats.get(b"since", 0)) / 1000,
        groups={
            group: (int(entries), int(size or 0))
            for group, entries, size in zip(_GROUPS, use[2::2], use[3::2], strict=False)
            if entries is not None
        },
        own_quota=frozenset(compress(("max_bytes", "max_entries"), quota)),
        last_at=last_at,
        samples=samples,
    )


def _below(prefix: str, counters: Mapping[str, int]) -> dict[str, int]:
    return {
        name.removeprefix(prefix): count
        for name, count in counters.items()
        if name.startswith(prefix) and count
    }
