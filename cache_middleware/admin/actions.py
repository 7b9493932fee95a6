"""What an operator can do, whether from a terminal or from Flower."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from celery import Celery

from cache_middleware.admin import names
from cache_middleware.admin.formats import counted
from cache_middleware.admin.matches import invalidate_match
from cache_middleware.admin.savings import is_global, is_known
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core import context
from cache_middleware.core.errors import ConfigurationError, RequestError
from cache_middleware.engine import invalidating
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import GLOBAL_ID, NO_TENANT_ID, Namespace, tag_id
from cache_middleware.store.statistics import TenantRecord, read_tenants

LIMITS = ("max_bytes", "max_entries")
_NOTHING_STORED = "Nothing was stored for this tenant. Is its name spelt right?"

Reply = dict[str, Any]  # what was done; "message" says it in a sentence that names no tenant


class Tenant(NamedTuple):
    """A tenant, or the global entries, which have a quota and statistics as a tenant has."""

    record: TenantRecord
    full_name: str | None  # None where it was named by id, and the server knows only its start

    @property
    def namespace(self) -> Namespace:
        return self.record.namespace._replace(name=self.record.name or "")

    def calling(self, user: str | None = None) -> AbstractContextManager[None]:
        """The context of a call that this tenant makes."""
        if self.full_name is None and not is_global(self.record):
            raise RequestError("this needs the tenant's whole name, not its id")
        return context.changed(tenant=self.full_name, user=user, allows_default=False)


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
    namespace = keyspace.shared if id == GLOBAL_ID else keyspace.by_id(id)
    record = next(read_tenants(cache.store, [namespace]))
    return Tenant(record, record.name if keyspace.of(record.name).id == id else None)


def require_tenant(
    cache: TaskCache, name: str | None, id: str | None, task: str | None = None
) -> Tenant:
    """The one that is given, or else the app's default. A global task needs none."""
    default = cache.settings.default_tenant
    if name is None and id is None and names.is_global(cache, task):
        id = GLOBAL_ID
    if tenant := find_tenant(cache, name, id) or find_tenant(cache, default, None):
        return tenant
    raise RequestError("name a tenant: the app has no task_cache_default_tenant")


def refuse_one_tenant(name: str | None, id: str | None) -> None:
    if name is not None or id is not None:
        raise RequestError("give one tenant or all tenants, not both")


def switch(cache: TaskCache, task: str, *, on: bool) -> Reply:
    cache.store.fleet.switch(names.require_cached(cache, task), on=on)
    message = f"Caching of {task} is {'on' if on else 'off'} for the whole fleet."
    return {"task": task, "disabled": not on, "message": message}


def named_tenant(cache: TaskCache, name: str | None, id: str | None) -> Tenant:
    """Never the default: a name that was left out must not erase anything of it."""
    if tenant := find_tenant(cache, name, id):
        return tenant
    raise RequestError("name the tenant: nothing is erased from the default one unasked")


def purge(cache: TaskCache, tenant: Tenant) -> Reply:
    entries = upkeep.purge(cache.store, tenant.namespace)
    what = "the global statistics" if is_global(tenant.record) else "the tenant"
    return _dropped(tenant, entries, f"Purged {what} and {_entries(entries)}.")


def check_forgetting(tenant: Tenant, user: str) -> None:
    if is_global(tenant.record) or tenant.record.name is None:
        raise RequestError("a user belongs to a tenant: name it")
    if not user:
        raise RequestError("name the user to forget")


def forget_user(cache: TaskCache, tenant: Tenant, user: str) -> Reply:
    """The reply is logged, so neither it nor an error holds the user's id."""
    check_forgetting(tenant, user)
    entries = invalidating.forget_user(cache.store, tenant.namespace, user)
    cache.check_prefix()
    message = f"Forgot the user, with {_entries(entries)}."
    if not entries:
        message = "Nothing is left of the user, who had no entry. Is the id spelt right?"
    return _dropped(tenant, entries, message)


def quota(cache: TaskCache, tenant: Tenant, changes: Mapping[str, int | None]) -> Reply:
    """`changes` has max_bytes, max_entries or neither. None resets a limit to the app's."""
    record = tenant.record
    if changes:
        if record.name is None:
            raise RequestError("calls without a tenant store nothing, so they have no quota")
        if not all(limit is None or 0 <= limit < 2**53 for limit in changes.values()):
            raise RequestError("a limit must be zero or more, and below 2**53")
        wanted = {limit: getattr(record, limit) for limit in record.own_quota} | dict(changes)
        upkeep.set_quota(
            cache.store, tenant.namespace, wanted.get("max_bytes"), wanted.get("max_entries")
        )
        [record] = read_tenants(cache.store, [tenant.namespace])
    return {
        "tenant": record.name,
        "tenant_id": record.namespace.id,
        **{name: getattr(record, name) for name in ("entries", "bytes", *LIMITS)},
        "own_limits": sorted(record.own_quota),
        "dropped": max(0, tenant.record.entries - record.entries),
    }


def explain(
    cache: TaskCache, tenant: Tenant, task: str, call: invalidating.Form, user: str | None
) -> Reply:
    cached, (args, kwargs) = _callable(cache, tenant, task, call), call
    with tenant.calling(user):
        return dict(cached.explain(*args, **kwargs)._asdict())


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
            policies = {name: task.cache for name, task in names.cached_tasks(cache).items()}
            entries = invalidate_match(cache.store, tenant.namespace, self.match, policies)
        elif self.task is not None and self._is_call:
            args, kwargs = self.args or [], self.kwargs or {}
            cached = _callable(cache, tenant, self.task, (args, kwargs))
            with tenant.calling():
                entries = cached.invalidate(*args, **kwargs)
        else:  # as in code, it reaches the global entries too, since they answer this tenant
            tag, store = self._tag(cache, [tenant.record]), cache.store
            namespaces = {each.id: each for each in (tenant.namespace, store.keyspace.shared)}
            entries = sum(upkeep.invalidate_tag(store, each, tag) for each in namespaces.values())
        return _dropped(tenant, entries, f"Invalidated {_entries(entries)}.")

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

    def _tag(self, cache: TaskCache, records: Iterable[TenantRecord] = ()) -> str:
        if self.task is None:
            return tag_id("tag", self.tag or "")
        if self.task in names.LAYERS:
            raise RequestError(f"{self.task} does not tag its entries: name a key, or purge")
        return tag_id("task", names.require_cached(cache, self.task, records))


def _callable(cache: TaskCache, tenant: Tenant, task: str, call: invalidating.Form) -> Any:
    cached = names.callable_with(cache, task, call)
    if is_global(tenant.record) and not names.is_global(cache, task):
        raise RequestError(f"the entries of {task} are not global: name a tenant")
    return cached


def _dropped(tenant: Tenant, entries: int, message: str) -> Reply:
    found = bool(entries) or is_known(tenant.record) or is_global(tenant.record)
    return {"entries": entries, "found": found, "message": message if found else _NOTHING_STORED}


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
