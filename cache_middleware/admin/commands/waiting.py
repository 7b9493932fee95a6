"""`celery cache waiting`: the followers that are in no queue."""

import time
from collections.abc import Iterable
from typing import Any

import click

from cache_middleware.admin import formats
from cache_middleware.admin.commands import output
from cache_middleware.admin.commands.options import reporting
from cache_middleware.celery import operating
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import RequestError

_COLUMNS = [
    output.Column("Queue", lambda row: row["queue"]),
    output.TASK,
    output.figure("Calls", "calls"),
    output.figure("Flights", "flights"),
    output.figure("Oldest flight", "oldest_seconds", formats.duration),
]


def _print(report: dict[str, Any]) -> None:
    if report["waiting"]:
        output.print_table(_COLUMNS, report["waiting"])
    output.say(report["message"])


@click.command()
@click.option("-Q", "--queue", help="Only the calls that came by this queue.")
@click.option("--task", help="Only the calls of this task.")
@click.option("-t", "--tenant", metavar="NAME", help="Only the calls of this tenant.")
@click.option("--requeue", is_flag=True, help="Put them back in their queues.")
@click.option("--drop", is_flag=True, help="End them as REVOKED.")
@click.option("-y", "--yes", "-f", "--force", is_flag=True, help="Do not ask before dropping.")
@reporting(_print)
def waiting(
    cache: TaskCache,
    queue: str | None,
    task: str | None,
    tenant: str | None,
    requeue: bool,
    drop: bool,
    yes: bool,
) -> dict[str, Any]:
    """Show the calls that wait for a flight; requeue or drop them."""
    if requeue and drop:
        raise click.UsageError("choose --requeue or --drop")
    if (parked := cache.parked_calls) is None:
        raise RequestError("with this broker, followers wait in their queues: use `celery purge`")
    namespace = None if tenant is None else cache.store.keyspace.of(tenant)
    calls = [
        call
        for call in operating.waiting_calls(cache.app, parked)
        if queue in (None, call.queue)
        and task in (None, call.parked.flight.key.task)
        and namespace in (None, call.parked.flight.key.namespace)
    ]
    count, verb = len(calls), "Found"
    if requeue:
        operating.requeue(parked, calls)
        verb = "Requeued"
    elif drop:
        if calls and not yes:
            click.confirm(f"Drop {_counted(count)}?", abort=True, err=True)
        count, verb = operating.drop(cache.app, parked, calls), "Dropped"
    return {"waiting": _rows(calls), "calls": count, "message": f"{verb} {_counted(count)}."}


def _counted(calls: int) -> str:
    return formats.counted(calls, "waiting call", "waiting calls")


def _rows(calls: Iterable[operating.WaitingCall]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str], list[operating.WaitingCall]] = {}
    for call in calls:
        groups.setdefault((call.queue, call.parked.flight.key.task), []).append(call)
    rows = []
    for (queue, task), members in sorted(groups.items()):
        flights = {call.parked.flight for call in members}
        began = min(int(flight.serial) for flight in flights) / 1e6  # a serial is a time
        rows.append(
            {"queue": queue, "task": task, "calls": len(members), "flights": len(flights)}
            | {"oldest_seconds": max(0.0, time.time() - began), "ids": [c.id for c in members]}
        )
    return rows
