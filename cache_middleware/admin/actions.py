"""What an operator can do, whether from a terminal or from Flower."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from celery import Celery

from cache_middleware.admin.formats import counted
from cache_middleware.admin.matches import invalidate_match
from cache_middleware.admin.savings import is_known
from cache_middleware.celery.cache import TaskCache
from cache_middleware.celery.task import CachedTask, has_policy
from cache_middleware.core import context
from cache_middleware.core.errors import ConfigurationError, RequestError
from cache_middleware.engine.invalidating import Form
from cache_middleware.store import upkeep
from cache_middleware.store.activity import read_disabled
from cache_middleware.store.keyspace import NO_TENANT_ID, Namespace, tag_id
from cache_middleware.store.statistics import TenantRecord, read_tenants

_NOTHING_STORED = "Nothing was stored for this tenant. Is its name spelt right?"

Reply = dict[str, Any]  # what was done, and as "message" in a sentence that names no tenant


class Tenant(NamedTuple):
    record: TenantRecord
    full_name: str | None  # None where it was named by id, and the server knows only its start

    @property
    def namespace(self) -> Namespace:
        return self.record.namespace._replace(name=self.record.name or "")

    def name(self) -> str:
        if self.full_name is None:
            raise RequestError("this needs the tenant's whole name, not its id")
        return self.full_name


def task_cache_of(app: Celery) -> TaskCache:
    cache: TaskCache | None = getattr(app, "task_cache", None)
    if cache is None:
        raise ConfigurationError(
            "this Celery app has no TaskCache: name your app with -A, and add TaskCache(app) to it"
        )
    return cache


def find_tenant(cache: TaskCache, name: str | None, id: str | None) -> Tenant | None:
    """None if neither is given."""
    keyspace = cache.store.keyspace
    if name is not None and id is not None:
        raise RequestError("give a tenant's name or its id, not both")
    if name is not None:
        return Tenant(next(read_tenants(cache.store, [keyspace.of(name)])), name)
    if id is None:
        return None
    if not re.fullmatch(f"[0-9a-f]{{32}}|{NO_TENANT_ID}", id):
        raise RequestError("a tenant's id is 32 hexadecimal digits")
    record = next(read_tenants(cache.store, [keyspace.by_id(id)]))
    return Tenant(record, record.name if keyspace.of(record.name).id == id else None)


def require_tenant(cache: TaskCache, name: str | None, id: str | None) -> Tenant:
    """The one that is given, or else the app's default."""
    default = cache.settings.default_tenant
    if tenant := find_tenant(cache, name, id) or find_tenant(cache, default, None):
        return tenant
    raise RequestError("name a tenant: the app has no task_cache_default_tenant")


def refuse_one_tenant(name: str | None, id: str | None) -> None:
    if name is not None or id is not None:
        raise RequestError("give one tenant or all tenants, not both")


def cached_tasks(cache: TaskCache) -> dict[str, CachedTask]:
    tasks = cache.app.tasks.items()
    return {name: task for name, task in tasks if isinstance(task, CachedTask) and has_policy(task)}


def task_for_call(cache: TaskCache, name: str, call: Form) -> CachedTask:
    tasks = cached_tasks(cache)
    task = tasks[known_task(name, tasks)]
    assert task.cache_pipeline  # the task has a policy, and the app a store
    try:
        task.cache_pipeline.plan.parameters.bind(*call)
    except TypeError as error:
        raise RequestError(f"{name} does not take these arguments: {error}") from None
    return task


def known_task(name: str, names: Iterable[str]) -> str:
    """Acting on a misspelt task would look done and do nothing."""
    if name in (names := sorted(names)):
        return name
    close = [each for each in names if each.endswith(f".{name}")] or get_close_matches(name, names)
    raise RequestError(f"{name!r} is no cached task." + (f" Is it {close[0]}?" if close else ""))


def fleet_tasks(cache: TaskCache) -> set[str]:
    """Also those that only other code than this process's knows."""
    fleet = cache.store.fleet.view()
    return {*cached_tasks(cache), *fleet.versions, *read_disabled(cache.store)}


def switch(cache: TaskCache, task: str, *, on: bool) -> Reply:
    cache.store.fleet.switch(known_task(task, fleet_tasks(cache)), on=on)
    message = f"Caching of {task} is {'on' if on else 'off'} for the whole fleet."
    return {"task": task, "disabled": not on, "message": message}


def tenant_to_purge(cache: TaskCache, name: str | None, id: str | None) -> Tenant:
    """Never the default: a forgotten name must not purge it."""
    if tenant := find_tenant(cache, name, id):
        return tenant
    raise RequestError("name the tenant to purge")


def purge(cache: TaskCache, tenant: Tenant) -> Reply:
    entries, found = upkeep.purge(cache.store, tenant.namespace), is_known(tenant.record)
    message = f"Purged the tenant and {_entries(entries)}." if found else _NOTHING_STORED
    return {"entries": entries, "found": found, "message": message}


@dataclass(frozen=True)
class Invalidation:
    """An entry by its key, what answers a call or a match, or all of a tag or of a task."""

    key: str | None = None
    match: str | None = None
    tag: str | None = None
    task: str | None = None
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if [self.key, self.match, self.tag, self.task].count(None) != 3:
            raise RequestError("give exactly one of a key, a match, a tag and a task")
        if self._is_call and self.task is None:
            raise RequestError("arguments need the task that takes them")
        if self.key is not None and not re.fullmatch("[0-9a-f]{64}", self.key):
            raise RequestError("a key is 64 hexadecimal digits")

    def in_tenant(self, cache: TaskCache, tenant: Tenant) -> Reply:
        if self.key is not None:
            entries = upkeep.invalidate_call(cache.store, tenant.namespace, self.key)
        elif self.match is not None:
            policies = {name: task.cache for name, task in cached_tasks(cache).items()}
            entries = invalidate_match(cache.store, tenant.namespace, self.match, policies)
        elif self.task is not None and self._is_call:
            args, kwargs = self.args or [], self.kwargs or {}
            task = task_for_call(cache, self.task, (args, kwargs))
            with context.tenant(tenant.name()):
                entries = task.invalidate(*args, **kwargs)
        else:
            tag = self._tag(cache, tenant.record.counters)
            entries = upkeep.invalidate_tag(cache.store, tenant.namespace, tag)
        found = is_known(tenant.record)
        message = f"Invalidated {_entries(entries)}." if found else _NOTHING_STORED
        return {"entries": entries, "found": found, "message": message}

    def in_each(self, cache: TaskCache, namespaces: Iterable[Namespace]) -> Reply:
        if not self.is_broad:
            raise RequestError("one entry belongs to one tenant: name it")
        tag = self._tag(cache)
        entries = sum(
            upkeep.invalidate_tag(cache.store, namespace, tag) for namespace in namespaces
        )
        return {"entries": entries, "message": f"Invalidated {_entries(entries)} in all tenants."}

    @property
    def is_broad(self) -> bool:
        return self.key is None and self.match is None and not self._is_call

    @property
    def _is_call(self) -> bool:
        return self.args is not None or self.kwargs is not None

    def _tag(self, cache: TaskCache, former_tasks: Iterable[str] = ()) -> str:
        if self.task is None:
            return tag_id("tag", self.tag or "")
        return tag_id("task", known_task(self.task, {*fleet_tasks(cache), *former_tasks}))


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
