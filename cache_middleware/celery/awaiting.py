"""Waits for task results without blocking an event loop, or a thread for each."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextvars import Context
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from celery import Task, exceptions, states
from celery.backends.redis import RedisBackend
from celery.result import AsyncResult, EagerResult, ResultSet

from cache_middleware.celery import internals
from cache_middleware.engine.drivers import ASYNCIO

# A result is looked for twenty times in its age so far, within these bounds.
_SHORTEST_POLL, _LONGEST_POLL, _POLLS = 0.001, 0.05, 20
_KEYS_PER_READ = 500

Meta = dict[str, Any]


async def send(
    task: Task, args: Sequence[Any], kwargs: dict[str, Any], **options: Any
) -> AsyncResult:
    """`apply_async`, for a result that `wait` will read."""

    def publish() -> AsyncResult:
        internals.subscribe_only_on_demand(task.backend)
        return task.apply_async(args, kwargs, **options)

    return await ASYNCIO.work(publish)


async def wait(result: AsyncResult | ResultSet, timeout: float | None, propagate: bool) -> Any:
    """Return or raise as `result.get` would."""
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await _value_of(result, propagate)
    except TimeoutError:
        if not deadline.expired():  # the task's own error
            raise
    raise exceptions.TimeoutError("The operation timed out.")


async def _value_of(result: AsyncResult | ResultSet, propagate: bool) -> Any:
    if isinstance(result, ResultSet):
        members = [asyncio.ensure_future(_value_of(each, propagate)) for each in result.results]
        try:
            return await asyncio.gather(*members)
        finally:
            for member in members:
                member.cancel()
    if not (isinstance(result, EagerResult) or result.ignored or internals.is_loaded(result)):
        loop = asyncio.get_running_loop()
        poller = _pollers.get(loop) or _pollers.setdefault(loop, _Poller())
        internals.finish(result, await poller.meta_of(result))
    options = {} if isinstance(result, EagerResult) else {"follow_parents": False}
    return result.get(propagate=propagate, disable_sync_subtasks=False, **options)


class _Waiter(NamedTuple):
    result: AsyncResult
    since: float


class _Poller:
    """Reads all the results that one loop waits for together.

    Celery's own subscriptions cannot be shared between threads, so it asks the backend instead.
    """

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[Meta], _Waiter] = {}
        self._task: asyncio.Task[None] | None = None

    async def meta_of(self, result: AsyncResult) -> Meta:
        future: asyncio.Future[Meta] = asyncio.get_running_loop().create_future()
        self._waiters[future] = _Waiter(result, time.monotonic())
        self._task = self._task or asyncio.create_task(self._run(), context=Context())
        try:
            return await future
        finally:
            del self._waiters[future]

    async def _run(self) -> None:
        try:
            while waiters := dict(self._waiters):
                metas = await ASYNCIO.work(read_final, [each.result for each in waiters.values()])
                for future, meta in zip(waiters, metas, strict=True):
                    if isinstance(meta, Exception) and not future.done():
                        future.set_exception(meta)
                    elif isinstance(meta, dict) and not future.done():
                        future.set_result(meta)
                age = time.monotonic() - max(each.since for each in waiters.values())
                await asyncio.sleep(min(max(age / _POLLS, _SHORTEST_POLL), _LONGEST_POLL))
        finally:
            self._task = None


def read_final(results: Sequence[AsyncResult]) -> list[Meta | Exception | None]:
    """For each result: its meta if that is final, or the error of reading it."""
    by_backend: dict[Any, list[AsyncResult]] = defaultdict(list)
    for result in results:  # each thread has a backend object of its own, on the same Redis
        backend = result.backend
        by_backend[
            (result.app, backend.url) if isinstance(backend, RedisBackend) else backend
        ].append(result)
    found: dict[str, Meta | Exception] = {}
    for group in by_backend.values():
        for start in range(0, len(group), _KEYS_PER_READ):
            ids = [result.id for result in group[start : start + _KEYS_PER_READ]]
            try:
                found |= _final_metas(group[0].backend, ids)
            except Exception as error:
                found |= dict.fromkeys(ids, error)
    return [found.get(result.id) for result in results]


def _final_metas(backend: Any, ids: list[str]) -> dict[str, Meta]:
    if isinstance(backend, RedisBackend):
        payloads = zip(ids, backend.mget([backend.get_key_for_task(id) for id in ids]), strict=True)
        metas = {id: backend.decode_result(payload) for id, payload in payloads if payload}
    else:
        metas = {id: backend.get_task_meta(id) for id in ids}
    return {id: meta for id, meta in metas.items() if meta["status"] in states.READY_STATES}


_pollers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poller] = WeakKeyDictionary()
