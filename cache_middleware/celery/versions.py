"""A remote-control command by which each worker tells which code it runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

_COMMAND = "cache_versions"


def report_versions(cache: "TaskCache", versions: Mapping[str, str]) -> None:
    """Have this worker answer `ask_versions`."""
    from celery.worker.control import inspect_command  # callers need not import the worker

    report = {"keyspace": cache.store.keyspace.root, "versions": dict(versions)}
    inspect_command(name=_COMMAND, visible=False)(lambda state: report)


def ask_versions(cache: "TaskCache", timeout: float) -> dict[str, dict[str, Any]]:
    """The reports by worker. That of a worker without TaskCache has no "versions"."""
    with cache.app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        replies = cache.app.control.broadcast(
            _COMMAND, connection=connection, reply=True, timeout=timeout
        )
    return {worker: report for reply in replies for worker, report in reply.items()}
