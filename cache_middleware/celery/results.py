"""Writes a cached value to the result backend, for calls that no worker will see."""

from collections.abc import Sequence
from typing import Any

from celery import Task, states
from celery.app.task import Context
from celery.backends.redis import RedisBackend, SentinelBackend

from cache_middleware.celery import internals
from cache_middleware.store.server import Server


class ResultWriter:
    """`server` is where the app's own backend lives, if that is Redis.

    Raises whatever the backend or its serializer raises.
    """

    def __init__(self, server: Server | None) -> None:
        self._server = server

    def write_new(self, task: Task, value: Any, request: Context) -> dict[str, Any]:
        """Store the result of an id that nobody knows yet. Returns what a reader will get."""
        backend = task.backend
        payload = backend.encode(internals.success_meta(backend, value, request))
        meta: dict[str, Any] = backend.decode_result(payload)
        if server := self._shortcut_to(task):
            server.call("SET", backend.get_key_for_task(request.id), payload, *_expiry(backend))
        else:
            backend.store_result(request.id, value, states.SUCCESS, request=request)
        return meta

    def write_awaited(self, task: Task, value: Any, requests: Sequence[Context]) -> None:
        """Store one value under many ids, and tell those who wait for them."""
        backend = task.backend
        if not self._shortcut_to(task):
            for request in requests:
                backend.store_result(request.id, value, states.SUCCESS, request=request)
            return
        with backend.client.pipeline(transaction=False) as pipeline:
            for request in requests:
                key = backend.get_key_for_task(request.id)
                payload = backend.encode(internals.success_meta(backend, value, request))
                pipeline.execute_command("SET", key, payload, *_expiry(backend))
                pipeline.publish(key, payload)
            pipeline.execute()

    def _shortcut_to(self, task: Task) -> Server | None:
        backend = task.backend
        is_stock = type(backend) in (RedisBackend, SentinelBackend) and backend is task.app.backend
        return self._server if is_stock else None


def _expiry(backend: RedisBackend) -> tuple[Any, ...]:
    return ("EX", backend.expires) if backend.expires else ()
