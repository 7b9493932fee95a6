"""The task class that reads the option `cache=`."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from celery import Task
from celery.app.task import Context
from celery.result import AsyncResult, EagerResult
from celery.utils.imports import symbol_by_name

from cache_middleware.celery import internals
from cache_middleware.celery.callers import DirectCaller, EagerCaller, QueuedCaller
from cache_middleware.celery.headers import errback_context
from cache_middleware.celery.messages import keeping_messages
from cache_middleware.celery.shortcuts import HARMLESS_OPTIONS, Shortcuts, as_received
from cache_middleware.core import context
from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.core.policy import SingleFlight
from cache_middleware.engine.pipeline import Call, Explanation, Pipeline
from cache_middleware.engine.plan import Plan
from cache_middleware.store.caller import Outcome
from cache_middleware.store.runs import run_body

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

SWEEP_TASK = "cache_middleware.sweep"
NO_REDIS = "neither the result backend nor the broker is Redis: set task_cache_url"

_eager_outcome: ContextVar[tuple[str, Outcome | None] | None] = ContextVar("eager", default=None)


def has_policy(task: Task) -> bool:
    """A "*" annotation reaches Celery's own tasks and the sweep too, but they are never cached."""
    return getattr(task, "cache", None) is not None and not (
        task.name.startswith("celery.") or task.name == SWEEP_TASK
    )


class CachedTask(Task):  # type: ignore[misc]
    """`TaskCache(app)` mixes this into the app's task class. A `base=` of your own inherits it."""

    cache: SingleFlight | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Context:
            with context.changed(**errback_context(self.name, args[0])._asdict()):
                return self._call(partial(super().__call__, *args, **kwargs), (args, kwargs))
        return self._call(partial(super().__call__, *args, **kwargs), (args, kwargs))

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        *more: Any,
        **options: Any,
    ) -> AsyncResult:
        publish = partial(super().apply_async, args, kwargs, *more, **options)
        is_plain = self.cache is not None and not more and options.keys() <= HARMLESS_OPTIONS
        if is_plain and self._shortcuts and not self.app.conf.task_always_eager:
            result = self._shortcuts.take(args or (), kwargs or {}, publish)
            if result is not None:
                return result
        return publish()

    def apply(self, *args: Any, **options: Any) -> EagerResult:
        result = super().apply(*args, **options)
        if (last := _eager_outcome.get()) and last[0] == result.id:
            result.cache_outcome = last[1]
        return result

    def retry(self, *args: Any, **options: Any) -> Any:
        # It only returns with throw=False, and what the body returns then is not its result.
        self.request.cache_retry = super().retry(*args, **options)
        return self.request.cache_retry

    def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Any:
        if has_policy(self):
            task_class: Any = type(self)  # not the instance: each new connection comes here again
            self.Request = keeping_messages(symbol_by_name(task_class.Request), consumer)
        return super().start_strategy(app, consumer, **options)

    def on_replace(self, sig: Any) -> Any:
        with context.changed(mode=self.request.get("cache_mode")):
            return super().on_replace(sig)

    def delay_on_commit(self, *args: Any, **kwargs: Any) -> None:
        """Django's, but under the tenant of the call rather than that of the commit."""
        _on_commit(partial(self.delay, *args, **kwargs))

    def apply_async_on_commit(self, *args: Any, **kwargs: Any) -> None:
        _on_commit(partial(self.apply_async, *args, **kwargs))

    def invalidate(self, /, *args: Any, **kwargs: Any) -> int:
        """Drop whatever would answer this call for the current tenant, and return the count.

        That covers direct and queued calls, every version and `vary` value, and matches by
        meaning. Raises CacheUnavailableError if it may not have happened.
        """
        forms = [(args, kwargs), as_received(self, args, kwargs)]
        return self._require_pipeline().invalidate([form for form in forms if form])

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What `delay()` with these arguments would get now, and why. It changes nothing."""
        return self._require_pipeline().explain(as_received(self, args, kwargs) or (args, kwargs))

    @cached_property
    def cache_pipeline(self) -> Pipeline | None:
        """None for a task that is not cached. Raises ConfigurationError."""
        if not has_policy(self):
            return None
        plan = Plan(self.name, self.cache, self.run, type(self))
        if self._task_cache is None:
            raise ConfigurationError(f"task {self.name} has cache=, so add TaskCache(app)")
        if self._task_cache.settings.address is None:  # as in unit tests; a worker would not start
            warn_once(f"{self.name} ran uncached: {NO_REDIS}.")
            return None
        return Pipeline(plan, self._task_cache)

    @cached_property
    def _task_cache(self) -> "TaskCache | None":
        return getattr(self.app, "task_cache", None)

    @cached_property
    def _shortcuts(self) -> Shortcuts | None:
        pipeline, cache = self.cache_pipeline, self._task_cache
        # A subclass's __call__ may check or change the call before the cache sees it.
        if not (pipeline and cache) or type(self).__call__ is not CachedTask.__call__:
            return None
        # The app's own class publishes after this one, and may add a tenant or arguments.
        if super(CachedTask, type(self)).apply_async is not Task.apply_async:
            return None
        shortcuts = Shortcuts(self, pipeline, cache)
        return shortcuts if shortcuts.are_possible else None

    def _call(self, body: Callable[[], Any], call: Call) -> Any:
        pipeline, cache, request = self.cache_pipeline, self._task_cache, self.request_stack.top
        # A task that calls itself still sees the request of the outer call.
        is_direct = request is None or request.called_directly or request.get("cache_is_entered")
        if not is_direct:
            request.cache_is_entered = True
            if request.is_eager and super().__call__.__func__ is Task.__call__:
                body = partial(internals.run_in_request, self, *call)
        if cache is None or self.name.startswith("celery."):
            return body()
        if pipeline is None:
            return run_body(self.name, cache, body)
        if is_direct:
            return pipeline.call(call, DirectCaller(cache), body, context.current.get().mode)
        caller = (EagerCaller if request.is_eager else QueuedCaller)(cache, request)
        try:
            return pipeline.call(call, caller, body, request.get("cache_mode"))
        finally:
            request.cache_outcome = caller.outcome
            if not isinstance(sys.exception(), SystemExit):
                caller.leave()
            if request.is_eager:
                _eager_outcome.set((request.id, caller.outcome))

    def _require_pipeline(self) -> Pipeline:
        if self.cache_pipeline is None:
            problem = NO_REDIS if has_policy(self) else "it has no cache= option"
            raise ConfigurationError(f"task {self.name} is not cached: {problem}")
        return self.cache_pipeline


def _on_commit(publish: Callable[[], Any]) -> None:
    from django.db import transaction

    transaction.on_commit(partial(copy_context().run, publish))
