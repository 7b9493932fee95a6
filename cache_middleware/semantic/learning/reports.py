"""How each tenant's tasks are learning. It needs no numpy."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from cache_middleware.store.batches import read_each
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.statistics import error_interval
from cache_middleware.store.store import Store

_STATUS = b"learning\x1d"  # as in lua/learning.lua


class Status(NamedTuple):
    """As of the latest run."""

    max_error: float
    is_shadow: bool
    is_serving: bool
    reason: str


class LearningReport(NamedTuple):
    """The counts run from the start of the tenant's statistics, over all versions."""

    namespace: Namespace
    task: str
    max_error: float
    is_shadow: bool
    is_serving: bool  # or would be, but for shadow mode
    reason: str
    examples: int
    hits: int  # in shadow mode, would-be hits
    audits: int
    wrong: int
    judgements: int
    restarts: int  # after the answers had changed

    @property
    def error(self) -> float | None:
        return self.wrong / self.audits if self.audits else None

    @property
    def interval(self) -> tuple[float, float]:
        return error_interval(self.wrong, self.audits)


def read_learning(store: Store, namespaces: Iterable[Namespace]) -> list[LearningReport]:
    """One report for each tenant and task that has learned."""
    return [
        _report(namespace, name.removeprefix(_STATUS).decode(), status, stats)
        for namespace, [stats] in read_each(store, namespaces, ("HGETALL", "stats"))
        for name, status in sorted((stats or {}).items())
        if name.startswith(_STATUS)
    ]


def _report(
    namespace: Namespace, task: str, status: bytes, stats: dict[bytes, bytes]
) -> LearningReport:
    def count(*counters: str) -> int:
        return sum(int(stats.get(f"{task}\x1f{counter}".encode(), 0)) for counter in counters)

    return LearningReport(
        namespace,
        task,
        *Status(*json.loads(status)),
        examples=count("example"),
        hits=count("learned_hit", "learned_shadow_hit"),
        audits=count("audit"),
        wrong=count("audit_wrong"),
        judgements=count("judgement"),
        restarts=count("relearning"),
    )
