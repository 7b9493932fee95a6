"""The demo's table, read from the cache's own statistics."""

from collections import Counter
from collections.abc import Iterable

from rich import box
from rich.table import Column, Table

from cache_middleware import TaskCache
from cache_middleware.store.statistics import Stats
from worker.demo.workload import Call

HEADINGS = [
    "Calls",
    "Runs",
    "Shared\ncalls",
    "Exact\nhits",
    "Semantic\nhits",
    "Refused\nnear\nmisses",
    "Time\nsaved",
]


def savings_table(cache: TaskCache, calls: Iterable[Call]) -> Table:
    figures = [Column(heading, justify="right") for heading in HEADINGS]
    table = Table("Tenant", "Task", *figures, box=box.SIMPLE_HEAD, collapse_padding=True)
    sent = Counter((call.tenant, call.task) for call in calls)
    for (tenant, task), count in sorted(sent.items()):
        table.add_row(tenant, task.rpartition(".")[2], *cells(count, cache.stats(tenant, task)))
    table.add_row("Total", "", *cells(sent.total(), cache.stats()), style="bold")
    return table


def cells(calls: int, stats: Stats) -> list[str]:
    counts = [calls, stats.misses, stats.shared, stats.hits, stats.semantic_hits, stats.refused]
    return [*map(str, counts), f"{stats.seconds_saved:.2f} s"]
