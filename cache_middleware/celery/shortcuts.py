"""A plain `delay()` needs no trip through the broker if its result is stored or under way."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from celery import Task, signals
from celery.app.routes import MapRoute
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.result import AsyncResult
from kombu import Producer, serialization

from cache_middleware.celery import internals
from cache_middleware.celery.headers import WAITED
from cache_middleware.celery.messages import Recorder
from cache_middleware.celery.results import USUAL_SERIALIZERS, ResultWriter, new_request
from cache_middleware.core import context
from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.engine.pipeline import Call, Pipeline
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.caller import Caller, Flight, Outcome
from cache_middleware.store.keyspace import Key
from cache_middleware.store.lookup import Answer, Offer, look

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


def as_received(task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> Call | None:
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
            and not (isinstance(policy, Semantic) and policy.shadow)
            and "auth" not in (task.serializer, conf.task_serializer, conf.result_serializer)
            and not isinstance(task.backend, RPCBackend)
            and not any("headers" in (table(task.name) or ()) for table in tables)
            and all(getattr(type(task), name) is getattr(Task, name) for name in _HANDLERS)
        )
        self._writer = ResultWriter(task, cache.backend_server)
        self._can_repeat = self._writer.can_copy and self._writer.server is pipeline.store.server
        self._caller = Caller(lease=0, max_wait=0)
        self._caller.place = "caller"

    def take(
        self, args: Sequence[Any], kwargs: dict[str, Any], publish: Callable[..., AsyncResult]
    ) -> AsyncResult | None:
        """`publish` is the call's own apply_async, with room for more options."""
        try:
            key = self._key(args, kwargs)
            return key and self._take(key, (args, kwargs), publish)
        except CacheUnavailableError:
            return None  # the worker meets it too, and reports it

    def _take(
        self, key: Key, call: Call, publish: Callable[..., AsyncResult]
    ) -> AsyncResult | None:
        store, repeats, writer = self._pipeline.store, self._cache.repeats, self._writer
        id, parent = str(uuid4()), self._cache.app.current_worker_task
        offer = None
        if repeat := None if parent else repeats.get(key.call):
            copy = repeat.payload.copy_for(id, writer.now())
            offer = Offer(repeat.entry, writer.key(id), copy.data, writer.expiry)
        found = look(store, key, self._caller, self._may_follow, may_lead=False, offer=offer)
        if repeat and found is offer:
            return self._finished(id, Outcome.HIT, repeat.meta(copy))
        repeats.forget(key.call)

        if isinstance(found, Flight):
            return self._follow(found, publish)
        if not isinstance(found, Answer):
            return None
        try:
            meta = self._write(key, call, id, found, parent) if self._has_result else None
        except Exception as error:
            if is_interruption(error):
                raise
            store.counter.count(key.namespace, key.task, found.outcome.value, -1)
            return None
        result = self._finished(id, found.outcome, meta)
        return parent.add_trail(result) if parent else result

    def _key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Key | None:
        plan, current = self._pipeline.plan, context.current.get()
        # A router or a receiver besides ours may name a tenant, which the default must not hide.
        has_receiver = len(signals.before_task_publish.receivers) > 1
        if current.tenant is None and (has_receiver or self._has_router):
            return None
        if current.mode or not (call := as_received(self._task, args, kwargs)):
            return None
        try:
            key = self._pipeline.admit(plan.parameters.bind(*call))
        except TypeError:
            return None
        if not isinstance(key, Key):
            return None
        workers_version = self._pipeline.store.fleet.view().versions.get(plan.task, plan.version)
        return key if workers_version == plan.version else None

    def _write(self, key: Key, call: Call, id: str, answer: Answer, parent: Task | None) -> Meta:
        parent_id = parent.request.id if parent else None
        request = new_request(
            id, answer, task=key.task, args=call[0], kwargs=call[1], parent_id=parent_id
        )
        payload, meta = self._writer.write_new(answer, request)
        if self._can_repeat and not parent:
            self._cache.repeats.remember(key.call, answer.token, payload, meta)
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
            headers = {WAITED: flight.serial, "ignore_result": False}
            id = publish(producer=Producer(recorder), ignore_result=True, headers=headers).id
            # A child's result names its parent, which only its message knows.
            plain_id = None if self._cache.app.current_worker_task else id
            if not (
                parked and recorder.envelope and parked.park(flight, recorder.envelope, plain_id)
            ):
                recorder.publish_after_all()
        return FollowerResult(id, backend=self._task.backend, app=self._cache.app)
