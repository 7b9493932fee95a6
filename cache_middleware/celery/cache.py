"""`TaskCache`: the whole set-up, and what can be done to the cache as a whole."""

from functools import cached_property
from typing import TYPE_CHECKING

from celery import Celery, Task
from celery.backends.base import DisabledBackend
from celery.result import AsyncResult, EagerResult

from cache_middleware.celery import internals, startup
from cache_middleware.celery.repeats import Repeats
from cache_middleware.celery.settings import (
    Settings,
    backend_address,
    broker_address,
    read_settings,
)
from cache_middleware.celery.task import NO_REDIS, SWEEP_TASK, CachedTask
from cache_middleware.celery.waiting import ParkedCalls
from cache_middleware.celery.waker import Waker
from cache_middleware.core import checks, context
from cache_middleware.core.errors import ConfigurationError, NoTenantError
from cache_middleware.store import upkeep
from cache_middleware.store.caller import Outcome
from cache_middleware.store.keyspace import Namespace, tag_id
from cache_middleware.store.server import Server
from cache_middleware.store.statistics import Stats, read_stats
from cache_middleware.store.store import Store

if TYPE_CHECKING:
    from cache_middleware.prompt import Usage


class TaskCache:
    """Lets the app's tasks take the option `cache=`. It is also at `app.task_cache`.

    Settings are read, and Redis is connected to, on first use. The methods below raise
    CacheUnavailableError if the server does not do what they ask.
    """

    def __init__(self, app: Celery) -> None:
        if hasattr(app, "task_cache"):
            raise ConfigurationError("this app has a TaskCache already: use app.task_cache")
        self.app, app.task_cache = app, self
        self.repeats = Repeats()
        if not issubclass(app.Task, CachedTask):
            own = {"__module__": __name__, "cache": getattr(app.Task, "cache", None)}
            app.Task = type("Task", (CachedTask, app.Task), own)
        app.steps["worker"].add(Waker)
        startup.caches.add(self)

        @app.task(name=SWEEP_TASK, shared=False, ignore_result=True)  # type: ignore[untyped-decorator]
        def sweep() -> int:
            return self.sweep()

    def invalidate_tag(self, tag: str) -> int:
        """Drop the current tenant's entries with this tag, and return the count."""
        return upkeep.invalidate_tag(
            self.store, self._namespace(), tag_id("tag", checks.text("tag", tag))
        )

    def invalidate_task(self, task: Task | str) -> int:
        """Drop the current tenant's entries of a task, and return the count."""
        return upkeep.invalidate_tag(self.store, self._namespace(), tag_id("task", _name(task)))

    def purge(self, tenant: str) -> int:
        """Leave nothing of a tenant, not even its quota, and return the count of its entries."""
        return upkeep.purge(self.store, self.store.keyspace.of(checks.text("tenant", tenant)))

    def set_quota(
        self, tenant: str, max_bytes: int | None = None, max_entries: int | None = None
    ) -> None:
        """Replace a tenant's quota, and evict down to it. None means the app's setting."""
        namespace = self.store.keyspace.of(checks.text("tenant", tenant))
        upkeep.set_quota(self.store, namespace, max_bytes, max_entries)

    def stats(self, tenant: str | None = None, task: Task | str | None = None) -> Stats:
        """One tenant's statistics, or the sum over all; of one task, or of all."""
        return read_stats(self.store, tenant, None if task is None else _name(task))

    def usage(self, tenant: str | None = None, task: Task | str | None = None) -> "list[Usage]":
        """Tokens and money by tenant, task and model, as `PromptCache` has recorded them."""
        from cache_middleware.prompt.usage import list_usage

        return list_usage(self.store, tenant, None if task is None else _name(task))

    def outcome(self, result: AsyncResult) -> Outcome | None:
        """How a call was answered. None if it is unfinished, not cached or has no stored result."""
        outcome = getattr(result, internals.OUTCOME_FIELD, None)
        is_unstored = isinstance(result, EagerResult) or isinstance(result.backend, DisabledBackend)
        if outcome is None and not (is_unstored or result.ignored):
            outcome = internals.stored_meta(result).get(internals.OUTCOME_FIELD)
        return Outcome(outcome) if outcome else None

    def disable(self, task: Task | str) -> None:
        """Switch a task's caching off for the whole fleet. It takes a second to return."""
        self.store.fleet.switch(_name(task), on=False)

    def enable(self, task: Task | str) -> None:
        self.store.fleet.switch(_name(task), on=True)

    def sweep(self) -> int:
        """Drop what expiry has left behind, as beat does, and return how many rows that was."""
        return upkeep.sweep(self.store)

    def tenant(self) -> str | None:
        """The current tenant, or else the default."""
        tenant = context.current.get().tenant
        return self.settings.default_tenant if tenant is None else tenant

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.app)

    @cached_property
    def store(self) -> Store:
        if self.settings.address is None:
            raise ConfigurationError(NO_REDIS)
        return Store(self.settings.address, self.settings.prefix, self.settings.limits)

    @cached_property
    def parked_calls(self) -> ParkedCalls | None:
        """None where the broker is not Redis, and followers wait as delayed messages."""
        prefix = self.app.conf.broker_transport_options.get("global_keyprefix", "")
        broker = broker_address(self.app)
        return ParkedCalls(broker, self.store.keyspace, prefix) if broker else None

    @cached_property
    def backend_server(self) -> Server | None:
        """None where the result backend is not Redis."""
        address = backend_address(self.app)
        if address == self.settings.address:
            return self.store.server
        return Server(address) if address else None

    def _namespace(self) -> Namespace:
        if (tenant := self.tenant()) is None:
            raise NoTenantError
        return self.store.keyspace.of(tenant)


def _name(task: Task | str) -> str:
    return checks.text("task", getattr(task, "name", task))
