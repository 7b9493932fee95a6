"""What a `TaskCache` connects in Celery, and the checks at the start of a worker or beat."""

from functools import cache as once
from math import ceil
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from celery import Celery, Task, signals

from cache_middleware.celery import (
    arrivals,
    canvases,
    dependencies,
    headers,
    internals,
    progress,
    results,
    time_limits,
)
from cache_middleware.celery.task import SWEEP_TASK, CachedTask, has_policy
from cache_middleware.core.errors import CacheUnavailableError, ConfigurationError, logger
from cache_middleware.core.policy import SingleFlight
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.store.store import flush_all_hits
from cache_middleware.store.threads import follow_threads

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

caches: "WeakSet[TaskCache]" = WeakSet()


def install(cache: "TaskCache") -> None:
    caches.add(cache)
    follow_threads()
    connect()


@once
def connect() -> None:
    """Celery's signals and classes are shared by all apps. Others' calls pass through unchanged."""
    signals.worker_init.connect(time_limits.install)
    signals.beat_init.connect(schedule_sweep)
    signals.worker_process_shutdown.connect(flush_all_hits)
    for module in (headers, dependencies):
        signals.before_task_publish.connect(module.stamp_message)
        signals.task_prerun.connect(module.enter_task)
        signals.task_postrun.connect(module.leave_task)
    signals.task_prerun.connect(arrivals.enter_task)
    signals.task_prerun.connect(time_limits.enter_task)
    internals.intercept_canvases(canvases.answer_members, canvases.start_chain)
    internals.store_with_results(results.fields_of)
    internals.store_through_writers()
    internals.amend_results(progress.of_leader)
    internals.watch_results(dependencies.note_result, dependencies.note_group)


def checked_pipelines(app: Celery) -> list[Pipeline]:
    """The pipeline of each cached task. Raises ConfigurationError on a wrong option or setting."""
    cache = getattr(app, "task_cache", None)
    tasks = [task for task in app.tasks.values() if has_policy(task)]
    if cache is None:
        for task in tasks:
            if isinstance(task.cache, SingleFlight) and not _is_copy_from_another_app(task):
                raise ConfigurationError(f"task {task.name} has cache=, so add TaskCache(app)")
        return []
    cache.store  # noqa: B018 - building it checks the settings
    for task in app.tasks.values():
        if getattr(task, "invalidates", None):
            _check_writes(task)
    pipelines = []
    for task in tasks:
        if isinstance(task, CachedTask):
            _check_call(task)
            pipelines.append(task.cache_pipeline)
        elif isinstance(task.cache, SingleFlight):  # any other `cache` is that class's own affair
            raise ConfigurationError(
                f"task {task.name} has cache=, but its class does not inherit CachedTask. Make its "
                "base inherit cache_middleware.CachedTask, and make TaskCache(app) before the task"
            )
    return [pipeline for pipeline in pipelines if pipeline]


def check_at_start(sender: Any, **_: Any) -> None:
    try:
        if checked_pipelines(sender.app):
            fleet = sender.app.task_cache.store.fleet
            fleet.view()
            fleet.check_key()
    except CacheUnavailableError as error:  # it may be back soon, and tasks need not wait for it
        logger.warning("Tasks run uncached until the cache server can be used (%s).", error)
    except ConfigurationError as error:
        raise SystemExit(f"cache_middleware: {error}") from None  # a signal swallows all others


def schedule_sweep(sender: Any, **_: Any) -> None:
    """Only now, so that the user's own beat_schedule neither hides ours nor is hidden by it."""
    if cache := getattr(sender.app, "task_cache", None):
        interval, queue = cache.settings.sweep_interval, cache.settings.sweep_queue
        # django-celery-beat reads only the second, and only in whole seconds.
        options: dict[str, Any] = {"expires": interval, "expire_seconds": ceil(interval)}
        options |= {"queue": queue} if queue else {}
        entry = {"task": SWEEP_TASK, "schedule": interval, "options": options}
        sender.scheduler.update_from_dict({SWEEP_TASK: entry})


def _check_writes(task: Task) -> None:
    if not isinstance(task, CachedTask):
        raise ConfigurationError(f"task {task.name} has invalidates=, so inherit CachedTask")
    _check_call(task)
    task.cache_writes  # noqa: B018 - building it checks the templates


def _check_call(task: CachedTask) -> None:
    """The `__call__` of Celery's and Flask's manuals calls `run`, and so never reaches ours."""
    classes = type(task).__mro__
    for cls in classes[: classes.index(CachedTask)]:
        code = getattr(vars(cls).get("__call__"), "__code__", None)
        if code and "run" in code.co_names and "__call__" not in code.co_names:
            raise ConfigurationError(
                f"task {task.name} has cache=, but {cls.__name__}.__call__ goes around the cache. "
                "Make it call super().__call__(*args, **kwargs) instead of self.run"
            )


def _is_copy_from_another_app(task: Task) -> bool:
    """Celery copies every task into every app, including those that want no cache."""
    twins = (cache.app.tasks.get(task.name) for cache in caches)
    return any(getattr(twin, "cache", None) is task.cache for twin in twins)


# All that importing does to Celery: a worker or beat that lacks its TaskCache says so.
signals.worker_init.connect(check_at_start)
signals.beat_init.connect(check_at_start)
