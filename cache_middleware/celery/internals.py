"""Every use of a private name of Celery or kombu."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from celery import Task, _state, states
from celery.app.task import Context
from celery.backends.base import Backend, BaseKeyValueStoreBackend
from celery.backends.redis import RedisBackend
from celery.canvas import Signature, _chain, _chord, group
from celery.result import AsyncResult, EagerResult, GroupResult, ResultSet
from kombu.utils.json import dumps
from vine import promise

OUTCOME_FIELD = "cache_outcome"

# The ids that Celery has made up for the canvas that is being sent.
_new_ids: ContextVar[set[str] | None] = ContextVar("cache_middleware_new_ids", default=None)


def child_index(timeout_handler: Any, job: Any) -> int | None:
    """Which process of a prefork pool runs a job."""
    process, _ = timeout_handler._process_by_pid(job._worker_pid)
    return process.index if process else None


def current_request() -> Context:
    return _state.get_current_worker_task().request


def run_in_request(task: Task, /, *args: Any, **kwargs: Any) -> Any:
    """Outside a worker, `Task.__call__` would hide an eager call's request behind a blank one."""
    task.request._protected = 1
    return task.run(*args, **kwargs)


def run_anew(request: Context, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A worker would hide the request of a body's second run behind a copy with its arguments."""
    request._protected = 0
    return call(*args, **kwargs)


def is_djangos(backend: Backend) -> bool:
    return hasattr(backend, "_get_meta_from_request")


def amend_results(amend: Callable[[AsyncResult, Any], Any]) -> None:
    """Have `state` and `info` show what `amend` makes of a result's meta."""
    get_meta = AsyncResult._get_task_meta

    @wraps(get_meta)
    def amended_meta(self: AsyncResult) -> Any:
        return amend(self, get_meta(self))

    AsyncResult._get_task_meta = amended_meta


def store_with_results(fields_of: Callable[[Any], dict[str, Any]]) -> None:
    """Have every backend store more fields of a request, which then live as long as its result."""
    get_meta, store = Backend._get_result_meta, Backend.store_result

    @wraps(get_meta)
    def get_more_meta(
        self: Backend, result: Any, state: str, traceback: Any, request: Any, *args: Any, **kw: Any
    ) -> Any:
        return get_meta(self, result, state, traceback, request, *args, **kw) | fields_of(request)

    @wraps(store)
    def store_more(self: Backend, *args: Any, **options: Any) -> Any:
        request = options.get("request")
        # django-celery-results makes its own meta, to which it adds `request.meta`.
        if is_djangos(self) and (fields := fields_of(request)):
            options["request"].meta = {**self._get_meta_from_request(request), **fields}
        return store(self, *args, **options)

    Backend._get_result_meta, Backend.store_result = get_more_meta, store_more


def store_through_writers() -> None:
    """Have the Redis backend leave a success to the `ResultWriter` that its request names."""
    store = RedisBackend._store_result

    @wraps(store)
    def store_sooner(self: Backend, id: str, result: Any, state: str, *args: Any, **kw: Any) -> Any:
        writer = getattr(request := kw.get("request"), "cache_writer", None)
        if state != states.SUCCESS or writer is None:
            return store(self, id, result, state, *args, **kw)
        writer.write_own(id, result, request)
        return result

    RedisBackend._store_result = store_sooner


def has_succeeded(backend: Backend, id: str) -> bool:
    return bool(backend._get_task_meta_for(id)["status"] == states.SUCCESS)


def watch_results(note: Callable[[Any], None], note_group: Callable[[Any], None]) -> None:
    """Tell of each result's meta that is read, alone or in a group, and of each new group."""
    get_meta, maybe_throw = AsyncResult._get_task_meta, AsyncResult.maybe_throw
    iter_native, make_group = ResultSet.iter_native, GroupResult.__init__

    @wraps(get_meta)
    def noted_meta(self: AsyncResult) -> Any:
        note(meta := get_meta(self))
        return meta

    @wraps(maybe_throw)
    def noted_value(self: AsyncResult, *args: Any, **options: Any) -> Any:
        if not isinstance(self, EagerResult):
            note(self._cache)
        return maybe_throw(self, *args, **options)

    @wraps(iter_native)
    def noted_members(self: ResultSet, *args: Any, **options: Any) -> Iterator[Any]:
        metas = [(each.id, getattr(each, "_cache", None)) for each in self.results]
        has_all = metas and all(meta for _, meta in metas)  # Celery would read them all again
        for id, meta in metas if has_all else iter_native(self, *args, **options):
            note(meta)
            yield id, meta

    @wraps(make_group)
    def noted_group(self: GroupResult, *args: Any, **options: Any) -> None:
        make_group(self, *args, **options)
        note_group(self)

    AsyncResult._get_task_meta, AsyncResult.maybe_throw = noted_meta, noted_value
    ResultSet.iter_native, GroupResult.__init__ = noted_members, noted_group
    _watch_backends(note)
    _announce_preloaded()
    _skip_preloaded()


def _watch_backends(note: Callable[[Any], None]) -> None:
    get_meta, get_many = Backend.get_task_meta, BaseKeyValueStoreBackend.get_many

    @wraps(get_meta)
    def noted_meta(self: Backend, *args: Any, **options: Any) -> Any:
        note(meta := get_meta(self, *args, **options))
        return meta

    @wraps(get_many)
    def noted_many(self: Backend, *args: Any, **options: Any) -> Iterator[Any]:
        for id, meta in get_many(self, *args, **options):
            note(meta)
            yield id, meta

    Backend.get_task_meta, BaseKeyValueStoreBackend.get_many = noted_meta, noted_many


def _skip_preloaded() -> None:
    """Celery would read and decode all of a group's members before it waits for the rest."""
    iter_meta = ResultSet._iter_meta

    @wraps(iter_meta)
    def iter_missing(self: ResultSet, **options: Any) -> Any:
        missing = [each for each in self.results if not _is_preloaded(each)]
        return iter_meta(SimpleNamespace(results=missing, backend=self.backend), **options)

    ResultSet._iter_meta = iter_missing


def _announce_preloaded() -> None:
    """Have `on_message` hear of a preloaded result once, as it does of one that a worker stores."""
    get, join_native = AsyncResult.get, ResultSet.join_native

    def announce(result: Any, on_message: Callable[[Any], None]) -> None:
        if vars(result).pop("cache_is_unannounced", False) and result._cache:
            on_message(result._cache)

    @wraps(get)
    def get_aloud(self: AsyncResult, *args: Any, **options: Any) -> Any:
        if on_message := options.get("on_message"):
            announce(self, on_message)
        return get(self, *args, **options)

    @wraps(join_native)
    def join_aloud(self: ResultSet, *args: Any, **options: Any) -> Any:
        if on_message := options.get("on_message"):
            for result in self.results:
                announce(result, on_message)
        return join_native(self, *args, **options)

    AsyncResult.get, ResultSet.join_native = get_aloud, join_aloud


def intercept_canvases(
    answer_members: Callable[..., Iterator[Any]], start_chain: Callable[..., Any]
) -> None:
    """Step in where Celery has frozen a group's members or a chain's steps, and would publish."""
    apply_members, run_chain, prepare_steps = group._apply_tasks, _chain.run, _chain.prepare_steps
    starting: ContextVar[Any] = ContextVar("cache_middleware_chain", default=None)

    @wraps(apply_members)
    def apply_some(self: group, tasks: Any, *rest: Any, args: Any, kwargs: Any, **sent: Any) -> Any:
        options = {k: v for k, v in sent.items() if k not in ("add_to_parent", "group_index")}
        members = answer_members(tasks, args, kwargs, options)
        return apply_members(self, members, *rest, args=args, kwargs=kwargs, **sent)

    @wraps(run_chain)
    def run(self: _chain, *args: Any, **options: Any) -> Any:
        token = starting.set(self)
        try:
            return run_chain(self, *args, **options)
        finally:
            starting.reset(token)

    @wraps(prepare_steps)
    def prepare(self: _chain, *args: Any, **options: Any) -> Any:
        steps, results = prepare_steps(self, *args, **options)  # the last step comes first
        if starting.get() is self and steps and type(first := steps[-1]) is Signature:
            first.apply_async = partial(start, first, results)
        return steps, results

    def start(first: Signature, results: list[AsyncResult], /, **options: Any) -> Any:
        del first.apply_async  # a cycle would leave the results' unsubscribing to the collector
        return start_chain(first, results, **options)

    group._apply_tasks, _chain.run, _chain.prepare_steps = apply_some, run, prepare
    _note_new_ids()


def _note_new_ids() -> None:
    freeze = Signature.freeze

    @wraps(freeze)
    def noted_freeze(self: Signature, _id: str | None = None, *args: Any, **options: Any) -> Any:
        is_new = not _id and "task_id" not in self.options
        result = freeze(self, _id, *args, **options)
        if is_new and (ids := _new_ids.get()) is not None:
            ids.add(self.id)
        return result

    def noting(send: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(send)
        def noted_send(*args: Any, **options: Any) -> Any:
            outer = _new_ids.get()
            token = _new_ids.set(set() if outer is None else outer)
            try:
                return send(*args, **options)
            finally:
                _new_ids.reset(token)

        return noted_send

    Signature.freeze = noted_freeze
    group.apply_async, _chain.run, _chord.run = map(
        noting, (group.apply_async, _chain.run, _chord.run)
    )


def has_new_id(sent: Signature) -> bool:
    """Whether a step got its id only now, while its canvas was being sent."""
    return sent.id in (_new_ids.get() or ())


def merged(sent: Signature, args: Any, kwargs: Any, options: dict[str, Any]) -> Any:
    """The arguments and options that a signature's `apply_async` would pass to its task's."""
    return sent._merge(args, kwargs, {k: v for k, v in options.items() if v is not None})


def accepts(task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the arguments pass the check that `apply_async` makes."""
    try:
        if task.typing and hasattr(task, "__header__"):
            task.__header__(*args, **kwargs)
    except TypeError:
        return False
    return True


def success_meta(backend: Backend, value: Any, request: Context) -> dict[str, Any]:
    """What a worker would store for a result."""
    meta: dict[str, Any] = backend._get_result_meta(value, states.SUCCESS, None, request)
    return meta


def stored_meta(result: AsyncResult) -> dict[str, Any]:
    meta: dict[str, Any] = result._get_task_meta()
    return meta


def is_loaded(result: AsyncResult) -> bool:
    """Whether it holds its final meta already."""
    return bool(result._cache)


def subscribe_only_on_demand(backend: Backend) -> None:
    """For a thread that only sends: nothing would ever read what Redis publishes to it."""
    if isinstance(backend, RedisBackend):
        backend.on_task_call = lambda producer, task_id: None


def finish(result: AsyncResult, meta: dict[str, Any]) -> None:
    """Hand a result its final meta, as `get` does: it unsubscribes and calls its callbacks."""
    result._maybe_set_cache(meta)


def preload(result: AsyncResult, meta: dict[str, Any]) -> None:
    """Make a result finished that was never waited for, so that `then` subscribes to nothing."""
    result._cache, result.cache_is_unannounced = meta, True
    result.then = partial(_call_at_once, weakref.ref(result))  # a cycle would delay its clean-up


def _is_preloaded(result: AsyncResult) -> bool:
    return "cache_is_unannounced" in vars(result) and is_loaded(result)


def _call_at_once(
    result: "weakref.ref[AsyncResult]", callback: Any, on_error: Any = None, weak: bool = False
) -> Any:
    ready = promise()
    ready(result())
    return ready.then(callback, on_error)


def dumped_arguments(
    task: Task, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """A `pydantic=True` task sends its models as dicts."""
    dump = getattr(task, "_dump_pydantic_arguments", None)  # older Celery sends no models
    return dump(args, kwargs) if dump else (args, kwargs)


def task_options(task: Task) -> dict[str, Any]:
    """The options that `apply_async` takes from the task itself, such as its queue."""
    options: dict[str, Any] = task._get_exec_options()
    return options


def receivers(signal: Any, sender: Any) -> list[Any]:
    return list(signal._live_receivers(sender))


def source_queue(consumer: Any, message: Any) -> str | None:
    """The AMQP queue that a message came from, whichever exchange had routed it there."""
    tag = message.delivery_info.get("consumer_tag")
    tags = consumer.task_consumer._active_tags if tag else {}
    return next((queue for queue, its_tag in tags.items() if its_tag == tag), None)


def redis_envelope(
    channel: Any, message: dict[str, Any], exchange: str, routing_key: str
) -> tuple[str, str, str] | None:
    """A message's queue, the list that kombu would push it onto, and the text that it would push.

    None unless the message is bound for exactly one queue.
    """
    if exchange and channel.typeof(exchange).type == "fanout":
        return None
    queues = list(channel._lookup(exchange, routing_key))
    if len(queues) != 1:
        return None
    message = message | {"properties": dict(message["properties"])}
    channel._inplace_augment_message(message, exchange, routing_key)
    queue = channel._q_for_pri(queues[0], channel._get_message_priority(message))
    return queues[0], channel.global_keyprefix + queue, dumps(message)
