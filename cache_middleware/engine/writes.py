"""`invalidates=`: a write drops its tags once its body has ended, however that was."""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from cache_middleware.core import checks
from cache_middleware.core.errors import (
    CacheUnavailableError,
    ConfigurationError,
    logger,
    warn_once,
)
from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.drivers import ASYNCIO
from cache_middleware.engine.pipeline import PipelineHost
from cache_middleware.engine.plan import guarded
from cache_middleware.keys.binding import Arguments, Parameters
from cache_middleware.keys.signatures import signature_of
from cache_middleware.keys.templates import check_templates
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import tag_id
from cache_middleware.store.runs import Run, running
from cache_middleware.store.store import Store


class WritesHost(PipelineHost, Protocol):
    def invalidate_later(self, namespaces: Sequence[str], tags: Sequence[str]) -> None:
        """Keep an invalidation where it outlives this process, if there is such a place."""

    def check_prefix(self) -> None:
        """Raises ConfigurationError if the entries to be dropped lie under another prefix."""


class Writes:
    """The tags of one task or function."""

    def __init__(
        self, task: str, templates: object, function: Callable[..., Any], host: WritesHost
    ) -> None:
        self._task, self._host = task, host
        self.parameters = Parameters(signature_of(function), (), sort_keys=False)
        self.as_body_sees: Callable[[Arguments], Arguments] = dict  # as in `Plan`
        try:
            body = inspect.unwrap(function)
            if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
                raise ConfigurationError("invalidates cannot tell when a generator has written")
            self._templates = checks.strings("invalidates", templates)
            check_templates("invalidates", self._templates, self.parameters.named)
        except ConfigurationError as error:
            raise ConfigurationError(f"task {task}: {error}") from None

    def around(self, body: Callable[..., Any], caller: Run | None) -> Callable[..., Any]:
        """`caller` is the body that makes the call."""

        def write(*args: Any, **kwargs: Any) -> Any:
            drop = self._prepare(args, kwargs, caller)
            value = None
            try:
                value = body(*args, **kwargs)
            finally:
                if not inspect.iscoroutine(value):
                    _on_commit(drop)
                    drop()
            # Under a plain wrapper, an `async def` has not written yet.
            return _drop_after(lambda: value, drop) if inspect.iscoroutine(value) else value

        return write

    def decorate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def write(*args: Any, **kwargs: Any) -> Any:
            return self.around(function, running.get())(*args, **kwargs)

        async def awrite(*args: Any, **kwargs: Any) -> Any:
            drop = await ASYNCIO.work(self._prepare, args, kwargs, running.get())
            return await _drop_after(functools.partial(function, *args, **kwargs), drop)

        return functools.wraps(function)(awrite if inspect.iscoroutinefunction(function) else write)

    def _prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], caller: Run | None
    ) -> Callable[[], None]:
        """Before the body, so that a call whose tags cannot be named or reached writes nothing."""
        passed = self.as_body_sees(self.parameters.bind(args, kwargs))
        arguments = self.parameters.with_defaults(passed)
        with suppress(CacheUnavailableError):  # an outage must not stop a write
            self._host.check_prefix()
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


async def _drop_after(write: Callable[[], Awaitable[Any]], drop: Callable[[], None]) -> Any:
    try:
        return await write()
    finally:
        await ASYNCIO.work(drop)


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
