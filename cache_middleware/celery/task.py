"""The task class that reads the option `cache=`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from celery import Celery, Task
from celery.app.task import Context
from celery.exceptions import Ignore, Retry
from celery.result import AsyncResult, EagerResult
from celery.utils.imports import symbol_by_name

from cache_middleware.celery import awaiting, internals, progress, streams
from cache_middleware.celery.arrivals import Arrivals
from cache_middleware.celery.callers import DirectCaller, EagerCaller, QueuedCaller
from cache_middleware.celery.dependencies import UNKNOWN
from cache_middleware.celery.headers import errback_context, tasks_after
from cache_middleware.celery.messages import keeping_messages
from cache_middleware.celery.pydantic_tasks import show_models_to_options, show_models_to_templates
from cache_middleware.celery.raw_runs import watch_run
from cache_middleware.celery.results import ResultWriter
from cache_middleware.celery.shortcuts import HARMLESS_OPTIONS, Shortcuts, as_received
from cache_middleware.celery.versions import WorkersVersion
from cache_middleware.core import context
from cache_middleware.core.errors import CacheError, ConfigurationError
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.core.policy import SingleFlight
from cache_middleware.engine.batch_flights import require_all_items
from cache_middleware.engine.batches import pipeline_for
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import BLOCKING
from cache_middleware.engine.emitting import Output
from cache_middleware.engine.explaining import Explanation, explain
from cache_middleware.engine.functions import awaitable
from cache_middleware.engine.invalidating import invalidate
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.writes import Writes
from cache_middleware.keys.arrivals import django_locale, surroundings
from cache_middleware.keys.decorators import without_harmless
from cache_middleware.keys.forwarding import only_runs
from cache_middleware.store.chunks import Stream
from cache_middleware.store.runs import Run, running

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

SWEEP_TASK = "cache_middleware.sweep"
INVALIDATE_TASK = "cache_middleware.invalidate"

# The id, outcome and stream of the last eager call.
_eager_end: ContextVar[tuple[str, Any, Any] | None] = ContextVar("eager", default=None)


def has_policy(task: Task) -> bool:
    """A "*" annotation reaches Celery's own tasks and ours too, but they are never cached."""
    return getattr(task, "cache", None) is not None and not (
        task.name.startswith("celery.") or task.name in (SWEEP_TASK, INVALIDATE_TASK)
    )


class CachedTask(Task):  # type: ignore[misc]
    """`TaskCache(app)` mixes this into the app's task class. A `base=` of your own inherits it."""

    cache: SingleFlight | None = None
    invalidates: Sequence[str] = ()

    @classmethod
    def bind(cls, app: Celery) -> Celery:
        super().bind(app)  # which applies the annotations
        if cls.name and (has_policy(cls) or cls.invalidates):
            watch_run(cls)
        return app

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Context:
            with context.changed(**errback_context(self.name, args[0])._asdict()):
                return self._call(super().__call__, args, kwargs)
        return self._call(super().__call__, args, kwargs)

    def apply_async(
        self,
        args: Sequence[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        *more: Any,
        **options: Any,
    ) -> AsyncResult:
        if (sender := running.get()) and sender.credits is not None:
            for name in {self.name, *tasks_after(options)} - {sender.task}:
                if getattr(self.app.tasks.get(name), "invalidates", None):
                    sender.refuse_storing(Uncached("wrote", name))  # a hit would send nothing
        publish = partial(super().apply_async, args, kwargs, *more, **options)
        is_plain = self.cache is not None and not more and options.keys() <= HARMLESS_OPTIONS
        if is_plain and self.cache_shortcuts and not self.app.conf.task_always_eager:
            result = self.cache_shortcuts.take(args or (), kwargs or {}, options, publish)
            if result is not None:
                return result
        if sender and sender.credits is None and has_policy(self):  # no result will name its entry
            sender.step.add(
                partial(copy_context().run, self._drop_quietly, args or (), kwargs or {})
            )
        return publish()

    def apply(self, *args: Any, **options: Any) -> EagerResult:
        result = super().apply(*args, **options)
        if (last := _eager_end.get()) and last[0] == result.id:
            result.cache_outcome, result.cache_stream = last[1], last[2] and streams.pack(last[2])
        return result

    def retry(self, *args: Any, **options: Any) -> Any:
        # A request above the message's own has the arguments that the body was given.
        if any(
            (*args[:2], options.get("args"), options.get("kwargs"), len(self.request_stack) > 1)
        ):
            require_all_items()
        # The last cached calls may have given what this attempt could not use: ask them anew.
        if run := running.get():
            run.step.drop_entries()
        # It only returns with throw=False, and what the body returns then is not its result.
        self.request.cache_retry = super().retry(*args, **options)
        return self.request.cache_retry

    def update_state(
        self, task_id: str | None = None, state: Any = None, meta: Any = None, **options: Any
    ) -> None:
        super().update_state(task_id, state, meta, **options)
        if has_policy(self) and task_id in (None, self.request.id):
            progress.share(self, state, meta)

    def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Any:
        if has_policy(self):
            task_class: Any = type(self)  # not the instance: each new connection comes here again
            self.Request = keeping_messages(symbol_by_name(task_class.Request), consumer)
        return super().start_strategy(app, consumer, **options)

    def on_replace(self, sig: Any) -> Any:
        require_all_items()
        if has_policy(self) and (readings := self.request.get("cache_readings")):
            readings.read(UNKNOWN)  # this call leaves no record that its reader could depend on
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
        entries = invalidate(self._require_pipeline(), filter(None, forms))
        self.app.task_cache.check_prefix(self.name)
        return entries

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What `delay()` with these arguments would get now, and why. It changes nothing."""
        form = as_received(self, args, kwargs) or (args, kwargs)
        pipeline, mode = self._require_pipeline(), context.current.get().mode
        arrivals = django_locale() | self.cache_arrivals.of_options({})
        version = WorkersVersion(pipeline.plan, self.app.task_cache).of({})
        return explain(pipeline, Call(*form, Caller(), None, mode, arrivals, version=version))

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        """`delay(...).get()`, without blocking the event loop."""
        return await awaiting.wait(await awaiting.send(self, args, kwargs), None, propagate=True)

    ainvalidate, aexplain = awaitable(invalidate), awaitable(explain)

    @cached_property
    def cache_pipeline(self) -> Pipeline | None:
        """None for a task that is not cached. Raises ConfigurationError."""
        if not has_policy(self):
            return None
        if (cache := self._task_cache) is None:
            raise ConfigurationError(f"task {self.name} has cache=, so add TaskCache(app)")
        plan = Plan(
            self.name,
            self.cache,
            self.run,
            type(self),
            ignore_env=lambda: cache.settings.ignore_env,
        )
        _check_function(plan)
        if not plan.policy.skip_decorators:
            plan.unsafe_decorators += _unknown_calls(type(self))
        show_models_to_options(plan)
        return pipeline_for(plan, cache)

    @cached_property
    def cache_writes(self) -> Writes:
        """Raises ConfigurationError."""
        writes = Writes(self.name, self.invalidates, self.run, self.app.task_cache)
        show_models_to_templates(writes, self.run)
        return writes

    @cached_property
    def cache_arrivals(self) -> Arrivals:
        return Arrivals(self, self.app.task_cache.settings.ignore_headers)

    @cached_property
    def cache_writer(self) -> ResultWriter:
        return ResultWriter(self, self.app.task_cache.backend_server)

    @cached_property
    def _task_cache(self) -> "TaskCache | None":
        return getattr(self.app, "task_cache", None)

    @cached_property
    def cache_shortcuts(self) -> Shortcuts | None:
        pipeline, cache = self.cache_pipeline, self._task_cache
        if not (pipeline and cache and cache.settings.address) or _may_change_calls(type(self)):
            return None
        shortcuts = Shortcuts(self, pipeline, cache)
        return shortcuts if shortcuts.are_possible else None

    def _call(self, body: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        pipeline, cache, request = self.cache_pipeline, self._task_cache, self.request_stack.top
        # A task that calls itself still sees the request of the outer call.
        is_direct = request is None or request.called_directly or request.get("cache_is_entered")
        if not is_direct:
            request.cache_is_entered = True
            if request.is_eager and super().__call__.__func__ is Task.__call__:
                body = partial(internals.run_in_request, self)
            elif pipeline and pipeline.plan.policy.each:
                body = partial(internals.run_anew, request, body)
        if cache is None or self.name.startswith("celery."):
            return body(*args, **kwargs)
        if self.invalidates:
            body = self.cache_writes.around(body, running.get())
        if pipeline is None and is_direct:
            with Run(self.name, cache):
                return body(*args, **kwargs)
        if pipeline is None:
            call = Call(args, kwargs, Caller(), body, result_id=_result_id(request), may_emit=True)
            return _run_plainly(self.name, cache, request, call)
        may_emit = pipeline.plan.policy.each is None
        if is_direct:
            mode = context.current.get().mode
            call = Call(
                args, kwargs, DirectCaller(cache), body, mode, surroundings(), may_emit=may_emit
            )
            return BLOCKING.complete(pipeline.call(call, BLOCKING)).unwrap()
        caller = (
            EagerCaller(cache, request) if request.is_eager else QueuedCaller(cache, request, self)
        )
        around = surroundings() if request.is_eager else django_locale()
        arrivals = around | self.cache_arrivals.of_request(request)
        call = Call(
            args,
            kwargs,
            caller,
            body,
            request.get("cache_mode"),
            arrivals,
            result_id=_result_id(request),
            may_emit=may_emit,
        )
        if not (request.is_eager or self.track_started) and self.cache_writer.server:
            request.cache_writer = self.cache_writer
        outcome = stream = None
        try:
            result = BLOCKING.complete(pipeline.call(call, BLOCKING))
            outcome, stream = result.outcome, result.stream
            if outcome is None:  # parked, or a renewal with nothing to renew
                raise Ignore
            return result.unwrap()
        finally:
            _note_end(request, outcome, stream)
            if not isinstance(sys.exception(), SystemExit):
                caller.leave()

    def _drop_quietly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        with suppress(CacheError, TypeError):  # a retry must not fail for it
            self.invalidate(*args, **kwargs)

    def _require_pipeline(self) -> Pipeline:
        if self.cache_pipeline is None:
            raise ConfigurationError(f"task {self.name} is not cached: it has no cache= option")
        return self.cache_pipeline


def _run_plainly(task: str, cache: "TaskCache", request: Context, call: Call) -> Any:
    """A task with no policy has a stream too."""
    assert call.body
    output = Output(task, cache, call)
    try:
        with output, Run(task, cache, output=output):
            try:
                return call.body(*call.args, **call.kwargs)
            except Retry:
                output.let_go()
                raise
    finally:
        _note_end(request, None, output.stream)


def _result_id(request: Context) -> str | None:
    """None where nobody can look at the call's result while it runs."""
    return None if request.is_eager or request.ignore_result else request.id


def _note_end(request: Context, outcome: Outcome | None, stream: Stream | None) -> None:
    """For `results.fields_of`, or for `apply`."""
    request.cache_outcome, request.cache_stream = outcome, stream
    if request.is_eager:
        _eager_end.set((request.id, outcome, stream))


def _may_change_calls(task_class: type) -> bool:
    """Whether a class of the user's sees a call after the caller's side of the cache would have.

    A subclass's `__call__` may check or change it, and the app's own class may add to its message.
    """
    later = _behind_the_cache(task_class)
    call = inspect.unwrap(task_class.__call__, stop=_is_not_sentrys)
    return call is not CachedTask.__call__ or any("apply_async" in vars(each) for each in later)


def _behind_the_cache(task_class: type) -> tuple[type, ...]:
    classes = task_class.__mro__
    return classes[classes.index(CachedTask) + 1 : classes.index(Task)]


def _unknown_calls(task_class: type) -> list[str]:
    """A hit skips the `__call__` of the app's own class, as it does a decorator."""
    calls = [vars(cls).get("__call__") for cls in _behind_the_cache(task_class)]
    return [call.__qualname__ for call in calls if call and not only_runs(without_harmless(call))]


def _is_not_sentrys(function: Callable[..., Any]) -> bool:
    return not getattr(function, "__globals__", {}).get("__name__", "").startswith("sentry_sdk.")


def _check_function(plan: Plan) -> None:
    function = inspect.unwrap(plan.function, stop=_is_users)  # theirs may run a coroutine
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        plan.refuse("a task cannot be `async def`: call asyncio.run in a plain function")
    if inspect.isgeneratorfunction(function):
        plan.refuse("a generator cannot be cached: return a list")


def _is_users(function: Callable[..., Any]) -> bool:
    """False for `watch_run`'s wrapper, and Celery's for `autoretry_for` or `pydantic`."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return not module.startswith(("celery.", "cache_middleware."))


def _on_commit(publish: Callable[[], Any]) -> None:
    from django.db import transaction

    transaction.on_commit(partial(copy_context().run, publish))
