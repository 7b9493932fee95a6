"""Prometheus metrics.

Sums over tenants fall when one is purged or expires, and Prometheus would take what is left for
new calls. So the counters here begin at zero when Flower starts, as its own do, and keep what
departed tenants had added.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cache_middleware.admin.savings import merged
from cache_middleware.core.outcomes import Outcome
from cache_middleware.flower.snapshot import Snapshot
from cache_middleware.prompt.usage import read_usage
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.statistics import TenantRecord, summarize

_PREFIX = "celery_cache_"
_OUTCOMES = [outcome.value for outcome in Outcome]
_SUMS = {
    "calls": ("Calls by outcome.", "task", "outcome"),
    "uncached_calls": ("Calls that ran uncached, by reason.", "task", "reason"),
    "saved_seconds": ("Running time that hits and shared runs saved.", "task"),
    "renewals": ("Background runs for stale entries. They are no calls.", "task"),
    "remembered_errors": ("Hits that were answered with a remembered error.", "task"),
    "evictions": ("Entries evicted to hold a quota.", "task"),
    "refusals": ("Near misses that matching by meaning refused.", "task"),
    "shadow_hits": ("Calls that would have been hits, but for shadow mode.", "task"),
    "learned_hits": ("Semantic hits that learning gave.", "task"),
    "audits": ("Would-be learned hits that ran, by whether they were right.", "task", "result"),
    "tokens": ("LLM tokens.", "task", "kind"),
    "saved_money": ("Money saved, where the model has a price.", "task"),
}
_MAY_FALL = "saved_money"  # writing to a provider's cache costs before it saves
_TOKENS = ("input", "output", "cache_read", "cache_write", "avoided_input", "avoided_output")
_TENANT_GAUGES = {
    "entries": "A tenant's entries.",
    "bytes": "A tenant's bytes.",
    "quota_used": "The share of its quota that a tenant uses.",
}
_GLOBAL_GAUGES = {
    "entries": "Entries that all tenants share.",
    "bytes": "The bytes of global entries.",
    "quota_used": "The share of their quota that global entries use.",
}
# A tenant reaches the fleet's list a moment after its first count.
_LISTING_SECONDS = 60

Series = tuple[str, ...]  # a metric's name and its label values
Samples = dict[Series, float]


class _Families(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Exporter:
    def __init__(self, tenant_metrics: bool) -> None:
        self._tenant_metrics = tenant_metrics
        self._previous: dict[str, TenantRecord] = {}  # by id, and without names
        self._previous_at = float("inf")
        self._offset: Samples = defaultdict(float)
        self._sums: Samples = {}

    def advance(self, snapshot: Snapshot, tasks: Iterable[str]) -> None:
        """Take in each snapshot of the whole fleet, in order."""
        before, now = self._previous, snapshot.records
        departed = [old for id, old in before.items() if not _continues(old, now.get(id))]
        # Listed only now, but with counts from before the last snapshot: those are no new calls.
        listed_late = [
            record
            for id, record in now.items()
            if id not in before and record.since < self._previous_at - _LISTING_SECONDS
        ]
        for records, sign in (departed, 1), (listed_late, -1):
            for series, value in _samples(merged(records)).items():
                self._offset[series] += sign * value

        idle: dict[str, Counter[str]] = {task: Counter() for task in tasks}
        totals = _samples(replace(snapshot.total, counters=idle | snapshot.total.counters))
        sums = {}
        for series in totals.keys() | self._offset.keys():
            value = round(totals.get(series, 0) + self._offset.get(series, 0), 9)
            # A hit whose value proves unreadable is taken back, but a counter must not fall.
            sums[series] = (
                value if series[0] == _MAY_FALL else max(value, self._sums.get(series, 0))
            )
        self._sums, self._previous_at = sums, snapshot.at
        self._previous = {id: _nameless(record) for id, record in now.items()}

    def text(self, snapshot: Snapshot | None, waiting: Mapping[str, int]) -> bytes:
        """`snapshot` is None while the cache cannot be read. `waiting` has calls by queue."""
        families = [_gauge("up", "Whether the cache could be read.", snapshot is not None)]
        families += [*_sum_families(self._sums), _waiting_gauge(waiting)]
        if snapshot:
            families += _fleet_gauges(snapshot)
        if snapshot and self._tenant_metrics:
            families += _tenant_families(snapshot)
        return generate_latest(_Families(families))


def _continues(old: TenantRecord, new: TenantRecord | None) -> bool:
    return new is not None and new.since == old.since


def _nameless(record: TenantRecord) -> TenantRecord:
    return TenantRecord(Namespace("", ""), None, record.counters, 0, 0, 0, None, record.since)


def _samples(record: TenantRecord) -> Samples:
    samples: Samples = defaultdict(float)
    for task, counters in record.counters.items():
        stats = summarize([record], task)
        samples |= {("calls", task, outcome): counters[outcome] for outcome in _OUTCOMES}
        samples |= {("uncached_calls", task, why): n for why, n in stats.uncached_reasons.items()}
        samples["saved_seconds", task] = stats.seconds_saved
        samples["renewals", task] = stats.renewals
        samples["remembered_errors", task] = stats.remembered_errors
        samples["evictions", task] = stats.evictions
        samples["refusals", task] = stats.refused
        samples["shadow_hits", task] = stats.shadow_hits
        if counters["example"]:
            samples["learned_hits", task] = stats.learned_hits
            samples["audits", task, "right"] = stats.audits - stats.wrong_audits
            samples["audits", task, "wrong"] = stats.wrong_audits
    for usage in read_usage([record]):
        for kind in _TOKENS:
            samples["tokens", usage.task, kind] += getattr(usage, f"{kind}_tokens")
        if usage.money_saved is not None:
            samples["saved_money", usage.task] += usage.money_saved
    return samples


def _sum_families(sums: Samples) -> list[Metric]:
    families = {
        name: (GaugeMetricFamily if name == _MAY_FALL else CounterMetricFamily)(
            _PREFIX + name, help, labels=labels
        )
        for name, (help, *labels) in _SUMS.items()
    }
    for (name, *labels), value in sorted(sums.items()):
        families[name].add_metric(labels, value)
    return list(families.values())


def _fleet_gauges(snapshot: Snapshot) -> Iterator[Metric]:
    tenants = sum(row["tenant"] is not None for row in snapshot.tenants)
    yield _gauge("tenants", "Tenants with entries or statistics.", tenants)
    yield _gauge("entries", "Stored entries.", snapshot.total.entries)
    yield _gauge("bytes", "Bytes that count toward quotas.", snapshot.total.bytes)
    for name, help in _GLOBAL_GAUGES.items():
        yield _gauge(f"global_{name}", help, (snapshot.global_entries or {}).get(name, 0))
    yield _gauge("flights", "Running flights.", sum(snapshot.flights.values()))
    swept = snapshot.sweep.at if snapshot.sweep else 0
    yield _gauge("last_sweep_timestamp_seconds", "When the last sweep began, or 0.", swept)
    disabled = GaugeMetricFamily(f"{_PREFIX}disabled", "Switched-off tasks.", labels=["task"])
    for task in sorted(snapshot.disabled):
        disabled.add_metric([task], 1)
    yield disabled
    yield _learned_error(snapshot.total)


def _learned_error(total: TenantRecord) -> Metric:
    help = "The share of audits that were wrong, and the ends of its 95% interval."
    family = GaugeMetricFamily(f"{_PREFIX}learned_error", help, labels=["task", "estimate"])
    for task in sorted(total.counters):
        stats = summarize([total], task)
        if stats.learned_error is not None and stats.learned_error_interval:
            shares = stats.learned_error, *stats.learned_error_interval
            for estimate, share in zip(("measured", "low", "high"), shares, strict=True):
                family.add_metric([task, estimate], share)
    return family


def _waiting_gauge(waiting: Mapping[str, int]) -> Metric:
    help = "Followers that wait outside their queue."
    gauge = GaugeMetricFamily(f"{_PREFIX}waiting_calls", help, labels=["queue"])
    for queue, calls in sorted(waiting.items()):
        gauge.add_metric([queue], calls)
    return gauge


def _tenant_families(snapshot: Snapshot) -> Iterator[Metric]:
    """These go with their tenant, so they need no offset."""
    prefix, labels = f"{_PREFIX}tenant_", ["tenant", "tenant_id"]
    calls = CounterMetricFamily(f"{prefix}calls", "A tenant's calls.", labels=[*labels, "outcome"])
    saved = CounterMetricFamily(f"{prefix}saved_seconds", "Running time saved.", labels=labels)
    gauges = {
        name: GaugeMetricFamily(prefix + name, help, labels=labels)
        for name, help in _TENANT_GAUGES.items()
    }
    for row in snapshot.tenants:
        tenant = [row["tenant"] or "", row["tenant_id"]]
        by_task = snapshot.records[row["tenant_id"]].counters.values()
        for outcome in _OUTCOMES:
            calls.add_metric([*tenant, outcome], sum(counts[outcome] for counts in by_task))
        saved.add_metric(tenant, row["seconds_saved"])
        for name, gauge in gauges.items():
            gauge.add_metric(tenant, row[name])
    yield from (calls, saved, *gauges.values())


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, help, value=value)
