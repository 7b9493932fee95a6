"""The misses of a standalone layer, each of which its thread or asyncio task may yet fill."""

import asyncio
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from cache_middleware.engine.callers import Call
from cache_middleware.engine.functions import awaitable
from cache_middleware.engine.results import Result

P = ParamSpec("P")
R = TypeVar("R")

_MOST_MISSES = 100_000
_UNKNOWN_MARK = b"?"  # equal to none that the server has

# The asyncio task for which a pool's thread is working.
_awaiting: ContextVar[object] = ContextVar("cache_middleware_awaiting", default=None)


class Misses:
    """Keeps the mark that each was told: see store/lua/fences.lua."""

    def __init__(self) -> None:
        self._marks: OrderedDict[int, bytes] = OrderedDict()

    def note(self, call: Call, miss: Result) -> None:
        self._marks[_name_of(call)] = miss.mark or _UNKNOWN_MARK
        if len(self._marks) > _MOST_MISSES:
            self._marks.popitem(last=False)

    def take(self, call: Call) -> bytes | None:
        return self._marks.pop(_name_of(call), None)


def awaitable_for_task(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """As `awaitable`, but the function's misses are those of the task that awaits it."""
    twin = awaitable(function)

    @functools.wraps(function)
    async def for_task(*args: P.args, **kwargs: P.kwargs) -> R:
        token = _awaiting.set(_caller())
        try:
            return await twin(*args, **kwargs)
        finally:
            _awaiting.reset(token)

    return for_task


def _name_of(call: Call) -> int:
    """A hash, so that no prompt is kept."""
    return hash((_caller(), call.tenant, *call.args))


def _caller() -> object:
    """With its name, since a later thread or task may get the same id."""
    with suppress(RuntimeError):  # no event loop
        if task := asyncio.current_task():
            return id(task), task.get_name()
    return _awaiting.get() or (threading.get_ident(), threading.current_thread().name)
