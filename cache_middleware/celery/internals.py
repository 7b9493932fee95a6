"""Every use of a private name of Celery or kombu."""

from collections.abc import Sequence
from functools import wraps
from typing import Any

from billiard import pool
from celery import Task, states
from celery.app.task import Context
from celery.backends.base import Backend
from celery.backends.redis import RedisBackend
from celery.result import AsyncResult
from kombu.utils.json import dumps
from vine import promise

OUTCOME_FIELD = "cache_outcome"
soft_time_limits = 0  # how many have struck this process


def count_soft_time_limits(**_: Any) -> None:
    """Receives `worker_init`. A body may catch the error, and return what it has so far."""
    original = pool.soft_timeout_sighandler

    def counted(*args: Any) -> None:
        global soft_time_limits
        soft_time_limits += 1
        original(*args)

    pool.soft_timeout_sighandler = counted


def run_in_request(task: Task, /, *args: Any, **kwargs: Any) -> Any:
    """Outside a worker, `Task.__call__` would hide an eager call's request behind a blank one."""
    task.request._protected = 1
    return task.run(*args, **kwargs)


def record_outcomes_with_results() -> None:
    """Have every backend store a request's `cache_outcome`, which then lives as long as it."""
    original = Backend._get_result_meta

    @wraps(original)
    def with_outcome(
        self: Backend, result: Any, state: str, traceback: Any, request: Any, *args: Any, **kw: Any
    ) -> Any:
        meta = original(self, result, state, traceback, request, *args, **kw)
        if outcome := getattr(request, OUTCOME_FIELD, None):
            meta[OUTCOME_FIELD] = str(outcome)
        return meta

    Backend._get_result_meta = with_outcome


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


def preload(result: AsyncResult, meta: dict[str, Any]) -> None:
    """Make a result finished, as if it had just read `meta` from its backend."""
    result._cache = meta
    result.on_ready = promise()  # its own would unsubscribe from what was never subscribed to
    result.on_ready(result)


def dumped_arguments(
    task: Task, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """A `pydantic=True` task sends its models as dicts."""
    dump = task._dump_pydantic_arguments
    return dump(args, kwargs) if dump else (args, kwargs)


def source_queue(consumer: Any, message: Any) -> str | None:
    """The AMQP queue that a message came from, whichever exchange had routed it there."""
    tag = message.delivery_info.get("consumer_tag")
    tags = consumer.task_consumer._active_tags if tag else {}
    return next((queue for queue, its_tag in tags.items() if its_tag == tag), None)


def redis_envelope(
    channel: Any, message: dict[str, Any], exchange: str, routing_key: str
) -> tuple[str, str] | None:
    """The list that kombu would push a message onto, and the text that it would push.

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
    return channel.global_keyprefix + queue, dumps(message)
