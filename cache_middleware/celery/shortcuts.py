"""A plain `delay()` needs no trip through the broker if its result is stored or under way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from celery import Task, signals
from celery.app.routes import MapRoute
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.result import AsyncResult
from kombu import Producer, serialization

from cache_middleware.celery import internals
from cache_middleware.celery.callers import publish_renewal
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
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store import values
from cache_middleware.store.flights import Flight, PreparedResult

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

# Options that change how a message travels or runs, but not what its caller gets.
HARMLESS_OPTIONS = frozenset(
    {"queue", "routing_key", "exchange", "priority", "compression", "retry", "retry_policy"}
    | {"time_limit", "soft_time_limit", "argsrepr", "kwargsrepr"}
)
_HANDLERS = ("before_start", "on_success", "after_return")
# These come out of the usual serializers as they went in.
_UNCHANGED = frozenset({type(None), bool, int, str})

Meta = dict[str, Any]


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

    def __init__(self, task: Task, follow: Callable[[Flight], AsyncResult] | None) -> None:
        self._task, self._follow, self.may_follow = task, follow, follow is not None
        self.parked: AsyncResult | None = None

    def park(self, flight: Flight) -> bool:
        self.parked = self._follow and self._follow(flight)
        return True

    def has_failed(self, error: BaseException) -> bool:
        return False

    def renew_elsewhere(self, call: Call) -> bool:
        return publish_renewal(self._task, call)


class Shortcuts:
    """What one task may do at the caller. Whatever is in doubt goes to a worker."""

    def __init__(self, task: Task, pipeline: Pipeline, cache: "TaskCache") -> None:
        self._task, self._pipeline, self._cache = task, pipeline, cache
        conf, policy = cache.app.conf, pipeline.plan.policy
        self._has_result = not (task.ignore_result or isinstance(task.backend, DisabledBackend))
        # A follower that no worker sees gets a bare result: no event, no expiry, no extras.
        self._may_follow = bool(cache.parked_calls and self._has_result) and not (
            task.expires or conf.result_extended or conf.task_send_sent_event
        )
        routers = cache.app.amqp.router.routes
        tables = [router for router in routers if isinstance(router, MapRoute)]
        self._has_router = len(tables) < len(routers)
        self.are_possible = (
            bool(policy.ttl or self._may_follow)
            and policy.vary is None
            and policy.each is None
            and not (isinstance(policy, Semantic) and policy.shadow)
            and "auth" not in (task.serializer, conf.task_serializer, conf.result_serializer)
            and not isinstance(task.backend, RPCBackend)
            and not any("headers" in (table(task.name) or ()) for table in tables)
            and all(getattr(type(task), name) is getattr(Task, name) for name in _HANDLERS)
        )
        self._workers_version = WorkersVersion(pipeline.plan, cache)
        self._writer = ResultWriter(task, cache.backend_server)
        self._can_repeat = self._writer.can_copy and self._writer.server is cache.store.server

    def take(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        options: dict[str, Any],
        publish: Callable[..., AsyncResult],
    ) -> AsyncResult | None:
        """`publish` is the call's own apply_async, with room for more options."""
        try:
            form = self._as_worker_sees_it(args, kwargs)
            version = form and self._workers_version.of(options)
            return self._take(form, version, publish) if form and version else None
        except CacheUnavailableError:
            return None  # the worker meets it too, and reports it

    def _take(
        self, form: Form, version: str, publish: Callable[..., AsyncResult]
    ) -> AsyncResult | None:
        repeats, writer = self._cache.repeats, self._writer
        id, parent = str(uuid4()), self._cache.app.current_worker_task
        repeat = copy = None

        def prepare(call: str) -> PreparedResult | None:
            nonlocal repeat, copy
            if parent or (repeat := repeats.get(call)) is None:
                return None
            copy = repeat.payload.copy_for(id, writer.now())
            return PreparedResult(repeat.entry, writer.key(id), copy.data, writer.expiry)

        follow = partial(self._follow, publish=publish) if self._may_follow else None
        caller = _Publisher(self._task, follow)
        found = BLOCKING.complete(
            self._pipeline.call(Call(*form, caller, prepare=prepare, version=version), BLOCKING)
        )
        if found.key is None or found.outcome is None:
            return caller.parked
        if repeat and copy and not found.stored:
            return self._finished(id, Outcome.HIT, repeat.meta(copy))
        repeats.forget(found.key.call)
        try:
            if found.error is None:  # only a worker fails a call as Celery does
                meta = self._write(form, id, found, parent) if self._has_result else None
                result = self._finished(id, found.outcome, meta)
                return parent.add_trail(result) if parent else result
        except Exception as error:
            if is_interruption(error):
                raise
        assert found.stored
        values.take_back(self._cache.store, found.key, found.stored, drop=False)
        return None

    def _as_worker_sees_it(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Form | None:
        """None unless a worker would give the call the key that this process does."""
        current = context.current.get()
        # A router or a receiver besides ours may name a tenant, which the default must not hide.
        has_receiver = len(signals.before_task_publish.receivers) > 1
        if current.tenant is None and (has_receiver or self._has_router):
            return None
        if current.mode or django_locale():
            return None
        return as_received(self._task, args, kwargs)

    def _write(self, form: Form, id: str, found: Result, parent: Task | None) -> Meta:
        assert found.outcome
        assert found.key
        answer = Answer(found.value, found.outcome, found.size)
        parent_id = parent.request.id if parent else None
        request = new_request(
            id, answer, task=found.key.task, args=form[0], kwargs=form[1], parent_id=parent_id
        )
        payload, meta = self._writer.write_new(answer, request)
        if self._can_repeat and not parent and found.stored and found.outcome is Outcome.HIT:
            self._cache.repeats.remember(found.key.call, found.stored.token, payload, meta)
        return meta

    def _finished(self, id: str, outcome: Outcome, meta: Meta | None) -> AsyncResult:
        result = self._task.AsyncResult(id)
        result.ignored, result.cache_outcome = self._task.ignore_result, outcome
        if meta:
            internals.preload(result, meta)
        return result

    def _follow(self, flight: Flight, publish: Callable[..., AsyncResult]) -> AsyncResult:
        """The call's whole message is saved, in case it has to run after all."""
        parked = self._cache.parked_calls
        with self._cache.app.producer_or_acquire() as producer:
            recorder = Recorder(producer.channel)
            # The option only keeps Celery from subscribing; the header is what a worker obeys.
            headers = {WAITED: str(flight.ticket), "ignore_result": False}
            id = publish(producer=Producer(recorder), ignore_result=True, headers=headers).id
            # A child's result names its parent, which only its message knows.
            plain_id = None if self._cache.app.current_worker_task else id
            if not (
                parked and recorder.envelope and parked.park(flight, recorder.envelope, plain_id)
            ):
                recorder.publish_after_all()
        return FollowerResult(id, backend=self._task.backend, app=self._cache.app)
