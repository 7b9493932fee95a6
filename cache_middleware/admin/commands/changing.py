"""The commands that change the cache: those that drop entries, quota and the switches."""

from collections.abc import Callable
from typing import Any

import click

from cache_middleware.admin import actions, formats
from cache_middleware.admin.actions import Reply
from cache_middleware.admin.commands import options, output
from cache_middleware.admin.commands.options import DEFAULT, reporting
from cache_middleware.celery.cache import TaskCache
from cache_middleware.store import activity, sweeps
from cache_middleware.store.keyspace import GLOBAL_ID

_yes = click.option("-y", "--yes", "-f", "--force", is_flag=True, help="Do not ask first.")


def _print_quota(report: Reply) -> None:
    def use(what: str, show: Callable[[int], str]) -> str:
        most = report[f"max_{what}"]
        limit = ", with no limit" if most is None else f" of {show(most)}"
        origin = "" if f"max_{what}" in report["own_limits"] else " (the app's default)"
        return show(report[what]) + limit + origin

    dropped, is_global = report["dropped"], report["tenant_id"] == GLOBAL_ID
    output.print_fields(
        {
            **({"Scope": "global"} if is_global else {"Tenant": output.TENANT.cell(report)}),
            "Bytes": use("bytes", formats.size),
            "Entries": use("entries", formats.count),
            "Dropped": formats.counted(dropped, "entry", "entries") if dropped else None,
        }
    )


@click.command()
@click.option("--key", help="One entry, by the key that `explain` and `matches` show.")
@click.option("--match", help="Whatever would answer the asked text of a row of `matches`.")
@click.option("--tag", help="Every entry with this tag.")
@click.option("--task", help="All of a task, function or client; with -a or -k, that one call.")
@options.call_options
@options.tenant_options
@click.option("--all-tenants", is_flag=True, help="A tag or a task, in every tenant.")
@reporting(output.print_message)
def invalidate(
    cache: TaskCache,
    tenant: str | None,
    tenant_id: str | None,
    all_tenants: bool,
    **target: Any,
) -> Reply:
    """Drop one entry, or those of a tag or a task."""
    invalidation, store = actions.Invalidation(**target), cache.store
    if all_tenants:
        actions.refuse_one_tenant(tenant, tenant_id)
        return invalidation.in_each(cache, output.with_progress(list(store.namespaces())))
    one = actions.require_tenant(cache, tenant, tenant_id, invalidation.task)
    entries = one.record.entries if invalidation.is_broad else 0
    with output.showing_entries_go(store, one.namespace, entries):
        return invalidation.in_tenant(cache, one)


@click.command()
@options.tenant_argument
@_yes
@reporting(output.print_message)
def purge(cache: TaskCache, tenant: str | None, tenant_id: str | None, yes: bool) -> Reply:
    """Leave nothing of TENANT: no entry, statistic, record or quota."""
    one = actions.named_tenant(cache, tenant, tenant_id)
    if not yes:
        shown = formats.tenant(one.record.name, one.namespace.id)
        entries = formats.counted(one.record.entries, "entry", "entries")
        click.confirm(f"Purge {shown}, with {entries}?", abort=True, err=True)
    with output.showing_entries_go(cache.store, one.namespace, one.record.entries):
        return actions.purge(cache, one)


@click.command("forget-user")
@click.argument("user", required=False)
@options.tenant_options
@_yes
@reporting(output.print_message)
def forget_user(
    cache: TaskCache, user: str | None, tenant: str | None, tenant_id: str | None, yes: bool
) -> Reply:
    """Leave nothing of one USER of a tenant.

    Without USER it reads the id from standard input, which keeps it out of the shell's history.
    """
    one = actions.named_tenant(cache, tenant, tenant_id)
    if user is None:
        user = click.prompt("The user's id", err=True)
    actions.check_forgetting(one, user)
    if not yes:
        shown = formats.tenant(one.record.name, one.namespace.id)
        click.confirm(f"Forget this user of {shown} for good?", abort=True, err=True)
    return actions.forget_user(cache, one, user)


@click.command()
@options.tenant_argument
@click.option("--max-bytes", callback=options.size_or_default, help="Such as 100MB, or default.")
@click.option("--max-entries", callback=options.count_or_default, help="A number, or default.")
@reporting(_print_quota)
def quota(cache: TaskCache, tenant: str | None, tenant_id: str | None, **limits: Any) -> Reply:
    """Show TENANT's quota, or change it and evict down to it."""
    one = actions.require_tenant(cache, tenant, tenant_id)
    changes = {
        limit: None if value == DEFAULT else value
        for limit, value in limits.items()
        if value is not None
    }
    with output.showing_entries_go(
        cache.store, one.namespace, one.record.entries if changes else 0
    ):
        return actions.quota(cache, one, changes)


@click.command()
@reporting(output.print_message)
def sweep(cache: TaskCache) -> Reply:
    """Drop what expiry has left behind, as beat does."""
    if sweeps.sweep(cache.store, output.with_progress) is None:
        return {"message": "Another sweep is under way."}
    done = activity.read_sweep(cache.store)
    assert done  # a sweep records itself
    tenants = formats.counted(done.tenants, "tenant", "tenants")
    records = formats.counted(done.rows, "record", "records")
    message = f"Swept {tenants} in {formats.duration(done.seconds)}, and dropped {records}."
    return done._asdict() | {"message": message}


@click.command()
@click.argument("task")
@reporting(output.print_message)
def disable(cache: TaskCache, task: str) -> Reply:
    """Switch the caching of a TASK, function or client off for the whole fleet."""
    return actions.switch(cache, task, on=False)


@click.command()
@click.argument("task")
@reporting(output.print_message)
def enable(cache: TaskCache, task: str) -> Reply:
    """Switch TASK's caching on again."""
    return actions.switch(cache, task, on=True)
