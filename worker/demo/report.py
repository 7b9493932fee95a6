"""The demo's table, read from the cache's own statistics."""

from collections.abc import Sequence

from rich import box
from rich.table import Column, Table

from cache_middleware import TaskCache
from cache_middleware.store.statistics import Stats

HEADINGS = [
    "Calls",
    "Runs",
    "Shared\ncalls",
    "Exact\nhits",
    "Semantic\nhits",
    "Refused\nnear\nmisses",
    "Time\nsaved",
]


def savings_table(cache: TaskCache, tenants: Sequence[str], tasks: Sequence[str]) -> Table:
    figures = [Column(heading, justify="right") for heading in HEADINGS]
    table = Table("Tenant", "Task", *figures, box=box.SIMPLE_HEAD, collapse_padding=True)
    for tenant in tenants:
        for task in tasks:
            table.add_row(tenant, task.rpartition(".")[2], *cells(cache.stats(tenant, task)))
    table.add_row("Total", "", *cells(cache.stats()), style="bold")
    return table


def cells(stats: Stats) -> list[str]:
    runs = stats.misses + stats.uncached
    answered = [stats.shared, stats.hits, stats.semantic_hits]
    counts = [runs + sum(answered), runs, *answered, stats.refused]
    return [*map(str, counts), f"{stats.seconds_saved:.2f} s"]
