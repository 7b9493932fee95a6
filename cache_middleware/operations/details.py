"""Single events as rows: calls, flights and matches, under their tenants' names."""

from collections.abc import Iterable, Mapping, Sequence

from cache_middleware.operations.savings import Row
from cache_middleware.semantic.records import KINDS, MatchRecord, read_records
from cache_middleware.store.activity import RecentCall, RunningFlight, Sweep
from cache_middleware.store.statistics import TenantRecord
from cache_middleware.store.store import Store

_MATCH_COUNTERS = frozenset({"semantic_hit", "refusal", "shadow_hit"})
_MATCHES_PER_TENANT = sum(kind.most for kind in KINDS.values())
_MISSED_SWEEPS = 3


def named(
    events: Iterable[RecentCall | RunningFlight], records: Mapping[str, TenantRecord]
) -> list[Row]:
    return [{"tenant": records[event.tenant_id].name, **event._asdict()} for event in events]


def has_matches(record: TenantRecord) -> bool:
    return any(not _MATCH_COUNTERS.isdisjoint(counts) for counts in record.counters.values())


def match_rows(
    store: Store, records: Sequence[TenantRecord], kind: str | None, text: str, most: int
) -> list[Row]:
    """The latest decisions, of one kind or all, whose prompts or answers contain `text`."""
    names = {record.space: record.name for record in records}
    wanted = text.strip().casefold()
    depth = _MATCHES_PER_TENANT * len(names) if wanted else most
    matches = read_records(
        store, names, [each for each in KINDS if kind in (each, "", None)], depth
    )
    found = [match for match in matches if wanted in _searchable(match)]
    return [_match_row(match, names[match.space]) for match in found[:most]]


def is_overdue(sweep: Sweep | None, now: float, interval: float) -> bool:
    return sweep is None or now - sweep.at - sweep.seconds > _MISSED_SWEEPS * interval


def _searchable(match: MatchRecord) -> str:
    texts = match.text, match.stored_text, match.answer, match.stored_answer
    return "\0".join(filter(None, texts)).casefold()


def _match_row(match: MatchRecord, tenant: str | None) -> Row:
    row = match._asdict()
    return {"tenant": tenant, "tenant_id": row.pop("space").id, "key": row.pop("call"), **row}
