"""`invalidates=`: a write drops its tags once its body has ended, however that was."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError, logger, warn_once
from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.drivers import ASYNCIO
from cache_middleware.engine.pipeline import PipelineHost
from cache_middleware.engine.plan import guarded
from cache_middleware.keys.binding import Parameters
from cache_middleware.keys.signatures import signature_of
from cache_middleware.keys.templates import check_templates
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import tag_id
from cache_middleware.store.runs import Run, running
from cache_middleware.store.store import Store


class WritesHost(PipelineHost, Protocol):
    def invalidate_later(self, namespaces: Sequence[str], tags: Sequence[str]) -> None:
        """Keep an invalidation where it outlives this process, if there is such a place."""


class Writes:
    """The tags of one task or function."""

    def __init__(
        self, task: str, templates: object, function: Callable[..., Any], host: WritesHost
    ) -> None:
        self._task, self._host = task, host
        self._parameters = Parameters(signature_of(function), (), sort_keys=False)
        try:
            self._templates = checks.strings("invalidates", templates)
            check_templates("invalidates", self._templates, self._parameters.named)
        except ConfigurationError as error:
            raise ConfigurationError(f"task {task}: {error}") from None

    def around(self, body: Callable[..., Any], caller: Run | None) -> Callable[..., Any]:
        """`caller` is the body that makes the call."""

        def write(*args: Any, **kwargs: Any) -> Any:
            drop = self._prepare(args, kwargs, caller)
            try:
                return body(*args, **kwargs)
            finally:
                _on_commit(drop)
                drop()

        return write

    def decorate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def write(*args: Any, **kwargs: Any) -> Any:
            return self.around(function, running.get())(*args, **kwargs)

        async def awrite(*args: Any, **kwargs: Any) -> Any:
            drop = self._prepare(args, kwargs, running.get())
            try:
                return await function(*args, **kwargs)
            finally:
                await ASYNCIO.work(drop)

        return functools.wraps(function)(awrite if inspect.iscoroutinefunction(function) else write)

    def _prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], caller: Run | None
    ) -> Callable[[], None]:
        """Before the body, so that a call whose tags cannot be named writes nothing."""
        arguments = self._parameters.with_defaults(self._parameters.bind(args, kwargs))
        names = [guarded("invalidates", each.format_map, arguments) for each in self._templates]
        if caller:  # a hit on its result would skip the write
            caller.refuse_storing(Uncached("wrote", self._task))
        tags = [tag_id("tag", name) for name in names]
        return functools.partial(self._drop, self._host.tenant(), tags)

    def _drop(self, tenant: str | None, tags: list[str]) -> None:
        """It never raises for the server: the write has happened, and must not be tried again."""
        if self._host.settings.address is None:
            return
        store = self._host.store
        if tenant is None:
            warn_once(f"{self._task} has no tenant, so it invalidates only global entries.")
        own = [] if tenant is None else [store.keyspace.of(tenant)]
        namespaces = [each.id for each in (*own, store.keyspace.shared)]
        invalidate = functools.partial(invalidate_tags, store, namespaces, tags)
        if not store.owed.deliver((*namespaces, *tags), invalidate, wait=True):
            logger.error("%s has written, and its invalidation waits for the cache.", self._task)
            self._host.invalidate_later(namespaces, tags)


def invalidate_tags(store: Store, namespaces: Sequence[str], tags: Sequence[str]) -> int:
    """Both by their digests. Raises CacheUnavailableError."""
    places = [store.keyspace.by_id(id) for id in namespaces]
    return sum(upkeep.invalidate_tag(store, place, tag) for place in places for tag in tags)


def _on_commit(drop: Callable[[], None]) -> None:
    """Until a Django transaction commits, others still read the old rows, and may cache them."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections and sys.modules["django.conf"].settings.configured:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                connection.on_commit(drop)
