"""`TaskCache`: the whole set-up, and what can be done to the cache as a whole."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from celery import Celery
from celery.backends.base import DisabledBackend
from celery.result import AsyncResult, EagerResult, ResultSet

from cache_middleware.celery import awaiting, internals, startup, streams
from cache_middleware.celery.addresses import backend_address, broker_address
from cache_middleware.celery.callers import DirectCaller
from cache_middleware.celery.repeats import Repeats
from cache_middleware.celery.settings import (
    TaskSettings,
    read_settings,
)
from cache_middleware.celery.task import INVALIDATE_TASK, SWEEP_TASK, CachedTask
from cache_middleware.celery.versions import Apps
from cache_middleware.celery.waiting import ParkedCalls
from cache_middleware.celery.waker import Waker
from cache_middleware.core.errors import (
    CacheUnavailableError,
    ConfigurationError,
    is_interruption,
    logger,
)
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine import tracing
from cache_middleware.engine.cache import Cache
from cache_middleware.engine.callers import Caller
from cache_middleware.engine.writes import invalidate_tags
from cache_middleware.store.server import Server

_UNTIL_DONE = {
    "acks_late": True,
    "autoretry_for": (CacheUnavailableError,),
    "default_retry_delay": 1,
    "max_retries": None,
}


class TaskCache(Cache):
    """Lets the app's tasks take the option `cache=`. It is also at `app.task_cache`.

    It is a `Cache` that reads its settings from the app, on first use.
    """

    def __init__(self, app: Celery) -> None:
        if hasattr(app, "task_cache"):
            raise ConfigurationError("this app has a TaskCache already: use app.task_cache")
        self.app, app.task_cache = app, self
        self.repeats, self.observers = Repeats(), [tracing.observe]
        if not issubclass(app.Task, CachedTask):
            own = {"__module__": __name__, "cache": getattr(app.Task, "cache", None)}
            app.Task = type("Task", (CachedTask, app.Task), own)
        app.steps["worker"].add(Waker)
        startup.install(self)

        @app.task(name=SWEEP_TASK, shared=False, ignore_result=True)  # type: ignore[untyped-decorator]
        def sweep() -> int:
            return self.sweep()

        @app.task(name=INVALIDATE_TASK, shared=False, ignore_result=True, **_UNTIL_DONE)  # type: ignore[untyped-decorator]
        def invalidate(namespaces: list[str], tags: list[str]) -> int:
            return invalidate_tags(self.store, namespaces, tags)

    def outcome(self, result: AsyncResult) -> Outcome | None:
        """How a call was answered. None if it is unfinished, not cached or has no stored result."""
        outcome = getattr(result, internals.OUTCOME_FIELD, None)
        is_unstored = isinstance(result, EagerResult) or isinstance(result.backend, DisabledBackend)
        if outcome is None and not (is_unstored or result.ignored):
            outcome = internals.stored_meta(result).get(internals.OUTCOME_FIELD)
        return Outcome(outcome) if outcome else None

    async def wait(
        self,
        result: AsyncResult | ResultSet,
        timeout: float | None = None,
        *,
        propagate: bool = True,
    ) -> Any:
        """`result.get(...)`, without blocking the event loop. Cancelling it revokes nothing."""
        return await awaiting.wait(result, timeout, propagate)

    def stream(self, result: AsyncResult, timeout: float | None = None) -> Iterator[Any]:
        """The chunks that the call emits, in order, and `Restart` if its run starts again.

        After them it raises the call's error, if any. Raises StreamError if chunks are missing.
        """
        return streams.stream(self._reader(result, timeout))

    def astream(self, result: AsyncResult, timeout: float | None = None) -> AsyncIterator[Any]:
        """`stream`, for `async for`."""
        return streams.astream(self._reader(result, timeout))

    def _reader(self, result: AsyncResult, timeout: float | None) -> streams.ResultReader:
        return streams.ResultReader(self.store if self.settings.address else None, result, timeout)

    def check_prefix(self, task: str | None = None) -> None:
        if self.settings.address:
            self.apps.check(task)

    def invalidate_later(self, namespaces: Sequence[str], tags: Sequence[str]) -> None:
        """As a message, which a worker tries until the cache server is back."""
        try:
            queue = self.settings.sweep_queue
            self.app.send_task(INVALIDATE_TASK, [namespaces, tags], queue=queue, ignore_result=True)
        except Exception as error:
            if is_interruption(error):
                raise
            logger.error("The broker raised %s, so only this process has it.", type(error).__name__)

    def new_caller(self) -> Caller:
        return DirectCaller(self)

    @cached_property
    def settings(self) -> TaskSettings:
        return read_settings(self.app)

    @cached_property
    def apps(self) -> Apps:
        return Apps(self)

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
