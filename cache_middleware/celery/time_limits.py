"""Stops a task's time limits while the cache waits for a leader or matches by meaning."""

import mmap
import struct
import threading
import time
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from billiard import pool
from billiard.process import current_process
from celery import Task
from kombu.asynchronous import get_event_loop

from cache_middleware.celery import internals
from cache_middleware.core import pauses

soft_limits_struck = 0  # in this process

# The main process of a prefork worker enforces the limits. Each child has a slot in memory that
# both share: for how long its task has been paused, and since when it is, or 0.
_SLOT, _MOST_CHILDREN = struct.Struct("dd"), 4096
_slots: mmap.mmap | None = None
_SHORTEST_DELAY = 0.05


def install(sender: Any, **_: Any) -> None:
    """Receives `worker_init`, which comes before the pool is made."""
    global _slots
    if _slots is not None:
        return
    _slots = mmap.mmap(-1, _SLOT.size * _MOST_CHILDREN)
    pool.soft_timeout_sighandler = _counted(pool.soft_timeout_sighandler)
    for name in ("on_soft_timeout", "on_hard_timeout"):
        setattr(pool.TimeoutHandler, name, _postponed(getattr(pool.TimeoutHandler, name)))
    if "gevent" in str(sender.pool_cls):
        _make_gevent_limits_pausable()


def enter_task(task: Task, **_: Any) -> None:
    """Receives `task_prerun`."""
    index = getattr(current_process(), "index", None)
    if _slots is not None and index is not None and not task.request.is_eager:
        pauses.time_limit.set(_ChildLimit(_slots, index))


class _ChildLimit:
    def __init__(self, slots: mmap.mmap, index: int) -> None:
        self._write = partial(_SLOT.pack_into, slots, _offset(index))
        self._thread, self._paused, self._since, self._depth = threading.get_ident(), 0.0, 0.0, 0
        self._write(0, 0)

    def __enter__(self) -> None:
        if threading.get_ident() == self._thread:  # a background renewal holds nothing up
            self._depth += 1
            self._since = self._since or time.monotonic()
            self._write(self._paused, self._since)

    def __exit__(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._depth -= 1
            if not self._depth:
                self._paused, self._since = self._paused + time.monotonic() - self._since, 0.0
                self._write(self._paused, 0)


def _offset(index: int) -> int:
    return _SLOT.size * (index % _MOST_CHILDREN)


def _counted(handler: Callable[..., None]) -> Callable[..., None]:
    """A body may catch the error of its soft limit, and return what it has so far."""

    def counted(*args: Any) -> None:
        global soft_limits_struck
        soft_limits_struck += 1
        handler(*args)

    return counted


def _postponed(strike: Callable[[Any, Any], None]) -> Callable[..., None]:
    @wraps(strike)
    def strike_when_due(handler: Any, job: Any, granted: float = 0) -> None:
        if job.ready():
            return
        index = internals.child_index(handler, job)
        paused, since = (
            (0, 0) if index is None else _SLOT.unpack_from(_slots or b"", _offset(index))
        )
        delay = paused + (since and time.monotonic() - since) - granted
        if delay < _SHORTEST_DELAY:
            strike(handler, job)
            return
        again = partial(strike_when_due, handler, job, granted + delay)
        if loop := get_event_loop():
            loop.call_later(delay, again)
        else:
            timer = threading.Timer(delay, again)
            timer.daemon = True
            timer.start()

    return strike_when_due


def _make_gevent_limits_pausable() -> None:
    from celery.concurrency import gevent as gevent_pool
    from gevent import Timeout, getcurrent

    class GreenletLimit:
        def __init__(self, timeout: Any) -> None:
            self._timeout, self._greenlet, self._depth = timeout, getcurrent(), 0
            self._started = time.monotonic()

        def __enter__(self) -> None:
            if getcurrent() is self._greenlet:
                self._depth += 1
                if self._depth == 1:
                    self._timeout.cancel()
                    self._timeout.seconds -= time.monotonic() - self._started

        def __exit__(self, *_: object) -> None:
            if getcurrent() is self._greenlet:
                self._depth -= 1
                if not self._depth:
                    self._timeout.timer.close()
                    self._timeout.__init__(max(self._timeout.seconds, 0))
                    self._timeout.start()
                    self._started = time.monotonic()

    class PausableTimeout(Timeout):  # type: ignore[misc]
        def __enter__(self) -> Any:
            pauses.time_limit.set(GreenletLimit(self))  # each task has a greenlet of its own
            return super().__enter__()

    original = gevent_pool.apply_timeout
    gevent_pool.apply_timeout = partial(original, Timeout=PausableTimeout)
