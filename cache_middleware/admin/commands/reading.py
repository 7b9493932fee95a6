"""The commands that change nothing: stats, flights, matches and explain."""

from typing import Any

import click

from cache_middleware.admin import actions, details, names, savings
from cache_middleware.admin.commands import tables
from cache_middleware.admin.commands.options import call_options, reporting, tenant_options
from cache_middleware.admin.commands.output import with_progress
from cache_middleware.admin.commands.tables import Report
from cache_middleware.celery.cache import TaskCache
from cache_middleware.semantic.records import KINDS
from cache_middleware.store import activity
from cache_middleware.store.statistics import TenantRecord, read_tenants

_ROWS = 20

_limit = click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    callback=lambda ctx, _, limit: limit or (None if ctx.params["as_json"] else _ROWS),
    help=f"Rows to list.  [default: {_ROWS}; with --json, all]",
)


@click.command()
@tenant_options
@click.option("--task", help="Count only this task's calls.")
@click.option("--sort", type=click.Choice(savings.SORTS), default="calls", help="Ranks tenants.")
@_limit
@reporting(tables.print_stats)
def stats(cache: TaskCache, task: str | None, sort: str, limit: int | None, **who: Any) -> Report:
    """Show calls, savings and quota use, by task and by tenant."""
    records = _records(cache, **who)
    if task is not None:
        if not any(task in record.counters for record in records):
            names.require_cached(cache, task)
        records = [savings.only_task(record, task) for record in records if task in record.counters]
    total, tenants = savings.merged(records), savings.tenant_rows(records)
    return {
        "total": savings.total_row(total),
        "tasks": [row for row in savings.task_rows(cache, total) if task in (None, row["task"])],
        "tenant_count": len(tenants),
        "tenants": savings.ranked(tenants, sort)[:limit],
        "global": savings.global_row(records),
        "uncached": savings.uncached_rows(total),
        "never_hit": details.never_hit_rows(records, total),
        "learning": details.learning_rows(cache.store, records)[:limit],
    }


@click.command()
@tenant_options
@_limit
@reporting(tables.print_flights)
def flights(
    cache: TaskCache, tenant: str | None, tenant_id: str | None, limit: int | None
) -> Report:
    """List the running flights, and how many calls follow each."""
    store, one = cache.store, actions.find_tenant(cache, tenant, tenant_id)
    namespaces = [one.namespace] if one else list(store.namespaces())
    running = activity.read_flights(store, with_progress(namespaces), activity.server_time(store))
    flying = {store.keyspace.by_id(flight.tenant_id) for flight in running[:limit]}
    records = {record.namespace.id: record for record in read_tenants(store, flying)}
    return {
        "now": activity.server_time(store),
        "flight_count": len(running),
        "flights": details.named(running[:limit], records),
        "waiting": None if one else details.waiting_calls(cache),
    }


@click.command()
@click.argument("text", default="")
@tenant_options
@click.option("--kind", type=click.Choice(list(KINDS)), help="Only this kind of decision.")
@click.option("--limit", type=click.IntRange(min=1), default=_ROWS, show_default=True, metavar="N")
@reporting(tables.print_matches)
def matches(cache: TaskCache, text: str, kind: str | None, limit: int, **who: Any) -> Report:
    """List recent matches by meaning that contain TEXT."""
    cache.store.fleet.check_key()  # without it, the list would just look empty
    records = [record for record in _records(cache, **who) if details.has_matches(record)]
    rows = details.match_rows(cache.store, records, kind, text, limit)
    return {"now": activity.server_time(cache.store), "matches": rows}


@click.command()
@click.argument("task")
@call_options
@tenant_options
@click.option("-u", "--user", metavar="ID", help="The user who makes the call.")
@reporting(tables.print_explanation)
def explain(
    cache: TaskCache,
    task: str,
    args: list[Any] | None,
    kwargs: dict[str, Any] | None,
    tenant: str | None,
    tenant_id: str | None,
    user: str | None,
) -> Report:
    """Say what a call of TASK would get now, and why."""
    one = actions.require_tenant(cache, tenant, tenant_id, task)
    return actions.explain(cache, one, task, (args or [], kwargs or {}), user)


def _records(cache: TaskCache, tenant: str | None, tenant_id: str | None) -> list[TenantRecord]:
    if one := actions.find_tenant(cache, tenant, tenant_id):
        return [one.record] if savings.is_known(one.record) else []
    namespaces = with_progress(list(cache.store.namespaces()))
    return list(filter(savings.is_known, read_tenants(cache.store, namespaces)))
