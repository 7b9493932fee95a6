"""A plain `delay()` needs no trip through the broker if its result is stored or under way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from celery import Task
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.result import AsyncResult
from celery.utils.saferepr import saferepr
from kombu import Producer, serialization

from cache_middleware.celery import internals
from cache_middleware.celery.callers import publish_renewal
from cache_middleware.celery.dependencies import Readings
from cache_middleware.celery.headers import WAITED
from cache_middleware.celery.messages import Recorder
from cache_middleware.celery.results import USUAL_SERIALIZERS, Answer, ResultWriter, new_request
from cache_middleware.celery.versions import WorkersVersion
from cache_middleware.core import context
from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import BLOCKING
from cache_middleware.engine.invalidating import Form
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.results import Result
from cache_middleware.keys.arrivals import django_locale
from cache_middleware.store import values
from cache_middleware.store.flights import Flight, PreparedResult

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

# Options that change how a message travels or runs, but not what its caller gets.
HARMLESS_OPTIONS = frozenset(
    {"queue", "priority", "compression", "retry", "retry_policy"}
    | {"time_limit", "soft_time_limit", "argsrepr", "kwargsrepr"}
)
_REPRS = ("argsrepr", "kwargsrepr")
_HANDLERS = ("before_start", "on_success", "after_return")
# These come out of the usual serializers as they went in.
_UNCHANGED = frozenset({type(None), bool, int, str})

# A call without a canvas that is sent twice only stores its result twice: no need to wait long.
_PARKING_PATIENCE = 1.0

Meta = dict[str, Any]
Options = dict[str, Any]


def as_received(task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> Form | None:
    """A call's arguments after the task's serializer. None where it cannot carry them."""
    serializer = task.serializer
    types = {*map(type, args), *map(type, kwargs.values())}
    if types <= _UNCHANGED and serializer in USUAL_SERIALIZERS:
        return args, kwargs
    try:
        call = (
            (args, kwargs)
            if serializer == "pickle"
            else internals.dumped_arguments(task, args, kwargs)
        )
        content_type, encoding, data = serialization.dumps(call, serializer)
        args, kwargs = serialization.loads(data, content_type, encoding, accept=[content_type])
    except Exception as error:
        if is_interruption(error):
            raise
        return None
    return args, kwargs


class FollowerResult(AsyncResult):  # type: ignore[misc]
    """Subscribes only if it must wait: a herd's subscriptions would delay every other result."""

    def get(self, *args: Any, **options: Any) -> Any:
        self.ready()
        return super().get(*args, **options)

    wait = get


class _Publisher(Caller):
    """One `delay()`. It runs no body: as a follower it parks its message, and else sends it."""

    place = "caller"
    may_lead = False

    def __init__(
        self, task: Task, options: Options, follow: Callable[[Flight], AsyncResult] | None
    ) -> None:
        self._task, self._options = task, options
        self._follow, self.may_follow = follow, follow is not None
        self.parked: AsyncResult | None = None

    def park(self, flight: Flight) -> bool:
        self.parked = self._follow and self._follow(flight)
        return True

    def has_failed(self, error: BaseException) -> bool:
        return False

    def renew_elsewhere(self, call: Call) -> bool:
        return publish_renewal(self._task, call, self._options)


class Shortcuts:
    """What one task may do at the caller. Whatever is in doubt goes to a worker."""

    def __init__(self, task: Task, pipeline: Pipeline, cache: "TaskCache") -> None:
        self._task, self.pipeline, self._cache = task, pipeline, cache
        conf, policy = cache.app.conf, pipeline.plan.policy
        self._has_result = not (task.ignore_result or isinstance(task.backend, DisabledBackend))
        # A follower that no worker sees gets a bare result: no event, no expiry, no extras.
        self._may_follow = bool(cache.parked_calls and self._has_result) and not (
            task.expires or conf.result_extended or conf.task_send_sent_event
        )
        self._arrivals = task.cache_arrivals
        self.are_possible = (
            bool(policy.ttl or self._may_follow)
            and policy.vary is None
            and policy.each is None
            and not pipeline.plan.is_shadow
            and "auth" not in (task.serializer, conf.task_serializer, conf.result_serializer)
            and not isinstance(task.backend, RPCBackend)
            and all(getattr(type(task), name) is getattr(Task, name) for name in _HANDLERS)
        )
        self._workers_version = WorkersVersion(pipeline.plan, cache)
        self.writer: ResultWriter = task.cache_writer
        self.fits_canvases = self.writer.can_copy and self._has_result
        self._can_repeat = self.writer.can_copy and self.writer.server is cache.store.server

    def take(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        options: Options,
        publish: Callable[..., AsyncResult],
    ) -> AsyncResult | None:
        """`publish` is the call's own apply_async, with room for more options."""
        call = self.call_for(args, kwargs, options)
        try:
            return call and self._take(call, options, publish)
        except CacheUnavailableError:
            return None  # the worker meets it too, and reports it

    def call_for(
        self, args: Sequence[Any], kwargs: dict[str, Any], options: Options
    ) -> Call | None:
        """The call as a worker would see it, if that is certain. It may only hit."""
        if not (self._arrivals.can_predict(options) and self.writer.would_last()):
            return None
        if context.current.get().mode or django_locale():
            return None
        form = as_received(self._task, args, kwargs)
        if not form or (version := self._workers_version.of(options)) is None:
            return None
        caller, arrivals = _Publisher(self._task, options, None), self._arrivals.of_options(options)
        return Call(*form, caller, arrivals=arrivals, version=version)

    def _take(
        self, call: Call, options: Options, publish: Callable[..., AsyncResult]
    ) -> AsyncResult | None:
        repeats, writer = self._cache.repeats, self.writer
        id, parent = str(uuid4()), self._cache.app.current_worker_task
        repeated: AsyncResult | None = None

        def prepare(call: str) -> PreparedResult | None:
            if parent or (repeat := repeats.get(call)) is None:
                return None
            copy = repeat.payload.copy_for(id, writer.now())

            def meanwhile() -> None:
                nonlocal repeated
                repeated = self._finished(id, Outcome.HIT, repeat.meta(copy))

            return PreparedResult(repeat.entry, writer.key(id), copy.data, writer.expiry, meanwhile)

        follow = partial(self._follow, id=id, publish=publish) if self._may_follow else None
        caller = _Publisher(self._task, options, follow)
        call = call._replace(caller=caller, prepare=prepare, result_id=id if follow else None)
        found = BLOCKING.complete(self.pipeline.call(call, BLOCKING))
        if repeated:
            if found.outcome and not found.stored:
                return repeated
            repeated.backend = None  # or its end would cancel a subscription to the same id
        if found.key is None or found.outcome is None:
            return caller.parked
        repeats.forget(found.key.call)
        try:
            if found.error is None:  # only a worker fails a call as Celery does
                meta = self._write(call, options, id, found, parent) if self._has_result else None
                result = self._finished(id, found.outcome, meta)
                return parent.add_trail(result) if parent else result
        except Exception as error:
            if is_interruption(error):
                raise
        assert found.stored
        values.take_back(self._cache.store, found.key, found.stored, drop=False)
        return None

    def _write(
        self, call: Call, options: Options, id: str, found: Result, parent: Task | None
    ) -> Meta:
        assert found.key
        answer, args, kwargs = Answer.of(found), call.args, call.kwargs
        request = new_request(id, answer, task=found.key.task, args=args, kwargs=kwargs)
        request.parent_id = parent.request.id if parent else None
        if self._cache.app.conf.result_extended:  # some backends keep these, as a message has them
            amqp = self._cache.app.amqp
            request.argsrepr = saferepr(args, amqp.argsrepr_maxsize)
            request.kwargsrepr = saferepr(kwargs, amqp.kwargsrepr_maxsize)
            request.update(
                {name: options[name] for name in _REPRS if options.get(name) is not None}
            )
        if found.dependency and context.current.get().ancestors:
            request.cache_readings = Readings(found.key.task, self._cache)
            request.cache_readings.read(found.dependency)
        payload, meta = self.writer.write_new(answer, request)
        is_bare = not (parent or found.dependency or answer.stream)
        if self._can_repeat and is_bare and found.stored and found.outcome is Outcome.HIT:
            self._cache.repeats.remember(found.key.call, found.stored.token, payload, meta)
        return meta

    def _finished(self, id: str, outcome: Outcome, meta: Meta | None) -> AsyncResult:
        result = self._task.AsyncResult(id)
        result.ignored, result.cache_outcome = self._task.ignore_result, outcome
        if meta:
            internals.preload(result, meta)
        return result

    def _follow(self, flight: Flight, id: str, publish: Callable[..., AsyncResult]) -> AsyncResult:
        """The call's whole message is saved, in case it has to run after all."""
        parked = self._cache.parked_calls
        with self._cache.app.producer_or_acquire() as producer:
            recorder = Recorder(producer.channel)
            # The option only keeps Celery from subscribing; the header is what a worker obeys.
            headers = {WAITED: str(flight.ticket), "ignore_result": False}
            publish(task_id=id, producer=Producer(recorder), ignore_result=True, headers=headers)
            # A child's result names its parent and its sources, which only a worker adds.
            is_child = self._cache.app.current_worker_task or context.current.get().ancestors
            plain_id, envelope = None if is_child else id, recorder.envelope
            if not (parked and envelope) or not parked.park(
                flight, envelope, _PARKING_PATIENCE, plain_id=plain_id, needs_worker=True
            ):
                recorder.publish_after_all()
        return FollowerResult(id, backend=self._task.backend, app=self._cache.app)
