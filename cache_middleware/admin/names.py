"""What a name in the statistics stands for: a task, a cached function, a client or a layer.

Only tasks are announced by workers. The others are known by their counts alone.
"""

import sys
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

from cache_middleware.celery.cache import TaskCache
from cache_middleware.celery.task import CachedTask, has_policy
from cache_middleware.core.errors import RequestError
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.invalidating import Form
from cache_middleware.prompt.apis import BY_PATH
from cache_middleware.store.activity import read_disabled
from cache_middleware.store.statistics import TenantRecord, read_tenants

LAYERS = ("SingleFlightRequestCache", "ToolResultCache", "SemanticCache")
_KINDS = {api.name: "client" for api in BY_PATH.values()} | dict.fromkeys(LAYERS, "layer")


def cached_tasks(cache: TaskCache) -> dict[str, CachedTask]:
    tasks = cache.app.tasks.items()
    return {name: task for name, task in tasks if isinstance(task, CachedTask) and has_policy(task)}


def cached_names(cache: TaskCache, records: Iterable[TenantRecord] = ()) -> set[str]:
    """The fleet's cached tasks, whatever is switched off, and whatever these tenants have called.

    A name with tokens but no outcome is a task that only uses its provider's cache.
    """
    called = {
        name
        for record in records
        for name, counters in record.counters.items()
        if any(outcome in counters for outcome in Outcome)
    }
    announced = cache.store.fleet.view().versions
    return {*cached_tasks(cache), *announced, *read_disabled(cache.store), *called}


def kind_of(cache: TaskCache, name: str, cached: Collection[str]) -> str:
    if name in cache.app.tasks or name in cache.store.fleet.view().versions:
        return "task"
    return _KINDS.get(name, "function" if name in cached else "task")


def require_cached(cache: TaskCache, name: str, records: Iterable[TenantRecord] = ()) -> str:
    """It reads every tenant only for a name that neither the fleet nor `records` know."""
    if name in cached_names(cache, records):
        return name
    store = cache.store
    return known_task(name, cached_names(cache, read_tenants(store, store.namespaces())))


def known_task(name: str, names: Iterable[str]) -> str:
    """Acting on a misspelt name would look done and do nothing."""
    if name in (names := sorted(names)):
        return name
    close = [each for each in names if each.endswith(f".{name}")] or get_close_matches(name, names)
    raise RequestError(f"{name!r} is no cached task." + (f" Is it {close[0]}?" if close else ""))


def imported(cache: TaskCache, name: str) -> Any:
    """The cached task or function, or None if the app has not imported it. It imports nothing."""
    if isinstance(task := cache.app.tasks.get(name), CachedTask):
        return task if has_policy(task) else None
    module, _, attribute = name.rpartition(".")
    function = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    pipeline = getattr(function, "__dict__", {}).get("cache_pipeline")
    return function if pipeline and pipeline.host is cache and pipeline.plan.task == name else None


def is_global(cache: TaskCache, name: str | None) -> bool:
    cached = None if name is None else imported(cache, name)
    return cached is not None and cached.cache_pipeline.plan.policy.scope == "global"


def callable_with(cache: TaskCache, name: str, call: Form) -> Any:
    """The task or function. Only its code can turn arguments into a key."""
    if (cached := imported(cache, name)) is None:
        require_cached(cache, name)
        raise RequestError(
            f"naming one call of {name} takes its code, and that is no task or module-level "
            "function that this app imports: invalidate by its name alone, a key or a tag"
        )
    try:
        cached.cache_pipeline.plan.parameters.bind(*call)
    except TypeError as error:
        raise RequestError(f"{name} does not take these arguments: {error}") from None
    return cached
