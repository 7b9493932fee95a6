"""How workers tell which versions they run, and what callers and `doctor` make of that."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cache_middleware.celery import routes
from cache_middleware.core.errors import CacheUnavailableError, ConfigurationError, warn_once
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.plan import Plan
from cache_middleware.store.keyspace import FORMAT
from cache_middleware.store.reports import Report, Reports

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

SETTINGS_FIX = "give them the same values, or list the names in task_cache_ignore_env"
_COMMAND = "cache_versions"
# The one key outside an app's prefix: apps that disagree on the prefix must both find it.
_APPS_KEY = f"cache_middleware:{FORMAT}:{{apps}}"
_WEEK = 7 * 24 * 3600
_TRUSTED_FOR = 1.0


class Announcer:
    """A worker's side. Make it before the fork, so that every child has the same versions."""

    def __init__(self, cache: "TaskCache", pipelines: Iterable[Pipeline]) -> None:
        from celery.worker.control import inspect_command  # callers need not import the worker

        self._cache, self._apps = cache, cache.apps
        self._cached = {each.plan.task: each.plan.release for each in pipelines}
        inspect_command(name=_COMMAND, visible=False)(lambda state: self._reply())

    def announce(self) -> None:
        fleet, report = self._cache.store.fleet, self._report()
        with suppress(CacheUnavailableError):
            fleet.announce(report)
            for other in fleet.view().reports:
                if names := report.differing_settings(other):
                    warn_once(
                        "Workers of one queue run the same code but share no entries, since they "
                        f"differ in {', '.join(sorted(names))}: {SETTINGS_FIX}."
                    )
            self._apps.register(report._replace(tasks=dict.fromkeys(self._cached)))

    def _report(self) -> Report:
        app = self._cache.app
        # A worker's direct queue would make each worker's report another.
        queues = sorted(name for name in [*app.amqp.queues.consume_from] if ".dq2" not in name)
        # A task that has lost its cache= must stop the callers that still have it, too.
        tasks = dict.fromkeys([*app.tasks]) | self._cached
        return Report(self._cache.store.keyspace.root, queues, tasks)

    def _reply(self) -> dict[str, Any]:
        return {
            "keyspace": self._cache.store.keyspace.root,
            "versions": {task: each.digest for task, each in self._cached.items()},
            "codes": {task: each.code for task, each in self._cached.items()},
            "report": self._report(),
        }


class WorkersVersion:
    """A caller's side: which version of one task the workers of a queue run."""

    def __init__(self, plan: Plan, cache: "TaskCache") -> None:
        self._plan, self._cache = plan, cache
        self._usual_queue = routes.usual_queue(cache.app, plan.task)

    def of(self, options: Mapping[str, Any]) -> str | None:
        """The version that a call with these options would run under, if the caller can tell."""
        queue = options.get("queue") or self._usual_queue
        if self._cache.settings.address is None:
            return None
        try:
            view = self._cache.store.fleet.view()
        except CacheUnavailableError:
            return None  # the worker meets it too, and reports it
        return view.version_for(self._plan.task, routes.name_of(queue), self._plan.release)


class Apps:
    """Which app names serve which tasks, since the default prefix comes from the app's name.

    An app with a `task_cache_prefix` has said where its entries are, and takes no part.
    """

    def __init__(self, cache: "TaskCache") -> None:
        self._cache = cache
        self._takes_part = not cache.app.conf.get("task_cache_prefix")
        self._reports = Reports(cache.store.server, _APPS_KEY, _WEEK)
        self._read: list[Report] = []
        self._trusted_until = 0.0

    def register(self, report: Report) -> None:
        if self._takes_part:
            self._reports.post(report)

    def check(self, task: str | None = None) -> None:
        """Raise if an invalidation has missed the workers of this task, or of any of the app's."""
        app, ours = self._cache.app, self._cache.store.keyspace.root
        reports = self._current() if self._takes_part else []
        if all(report.keyspace == ours for report in reports):
            return
        cached = [name for name, each in app.tasks.items() if getattr(each, "cache", None)]
        for name in [task] if task else cached or [""]:  # one that only uses send_task has none
            queue = routes.usual_queue(app, name)
            serving = [r for r in reports if name in r.tasks or (r.tasks and not name)]
            # An app with no worker, and no queue for the task, may name any in each call.
            is_any_queue = name and queue == "celery" and all(r.keyspace != ours for r in reports)
            keyspaces = {each.keyspace for each in serving if is_any_queue or queue in each.queues}
            if keyspaces and ours not in keyspaces:
                raise ConfigurationError(
                    f"the workers of {name or queue} keep their entries under {min(keyspaces)}*, "
                    f"but this app invalidated {ours}*. Give all processes the same app name or "
                    "task_cache_prefix"
                )

    def _current(self) -> list[Report]:
        if (now := time.monotonic()) >= self._trusted_until:
            try:
                self._read = self._reports.read()
            except CacheUnavailableError as error:
                if "NoPermissionError" not in str(error):  # a user who may use its prefix alone
                    raise
            self._trusted_until = now + _TRUSTED_FOR
        return self._read


def ask_versions(cache: "TaskCache", timeout: float) -> dict[str, dict[str, Any]]:
    """The replies by worker. That of a worker without TaskCache has no "versions"."""
    with cache.app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        replies = cache.app.control.broadcast(
            _COMMAND, connection=connection, reply=True, timeout=timeout
        )
    return {worker: report for reply in replies for worker, report in reply.items()}
