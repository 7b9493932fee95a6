"""Passes a provider's stream to the leader's caller as it arrives.

The engine runs a body to its end, so the call runs beside its caller, in a thread or a task.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import ExitStack
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

from cache_middleware.core import pauses
from cache_middleware.engine.drivers import ASYNCIO, BLOCKING
from cache_middleware.engine.results import Result


class Closed(BaseException):
    """The caller has closed its stream. As an interruption, it lets a follower take over."""


class Relay:
    """The caller reads the response's head, then bytes, then the call's `Result`.

    If the body never runs, or fails before it has a response, the result comes first.
    """

    def __init__(self, *, is_async: bool) -> None:
        self.items: Any = asyncio.Queue() if is_async else SimpleQueue()
        self.is_closed = False
        self.on_end: Callable[[], None] = lambda: None
        # What the caller gets once the call is over: the last bytes, or the stream's error.
        self.tail = b""
        self.error: BaseException | None = None
        self._is_async = is_async
        self._runner: object = None

    def start(self, call: Callable[[], Coroutine[Any, Any, Result]]) -> None:
        (ASYNCIO if self._is_async else BLOCKING).start(self._run(call))

    def first(self) -> Any:
        """Blocks for the head or the result. The caller's time limit pauses as the call asks."""
        with ExitStack() as pause:
            while type(item := self.items.get()) is bool:
                if item:
                    pause.enter_context(pauses.time_limit.get())
                else:
                    pause.close()
        return item

    def is_own_run(self) -> bool:
        """False in the run that renews a stale entry, which has no caller."""
        return self._runner is self._current()

    def put(self, item: Any) -> None:
        if self.is_closed:
            raise Closed
        self.items.put_nowait(item)

    def close(self) -> None:
        """Stop the provider, as closing its stream would."""
        if not self.is_closed:
            self.is_closed = True
            if isinstance(self._runner, asyncio.Task):
                self._runner.cancel()

    def response(self, httpx: Any, head: Any) -> Any:
        """A response like the provider's, whose body is what the relay is given."""
        headers = [
            (name, value)
            for name, value in head.headers.multi_items()
            if name not in ("content-encoding", "content-length")
        ]
        stream = _stream_class(httpx, self._is_async)(self)
        return httpx.Response(head.status_code, headers=headers, stream=stream)

    async def _run(self, call: Callable[[], Coroutine[Any, Any, Result]]) -> None:
        self._runner = self._current()
        if not self._is_async:
            pauses.time_limit.set(_CallersLimit(self))
        try:
            result = await call()
        except BaseException as error:
            result = Result(None, error=error)
        self._runner = None
        self.on_end()
        self.items.put_nowait(result)

    def _current(self) -> object:
        return asyncio.current_task() if self._is_async else threading.current_thread()


class _CallersLimit:
    """Only the caller's own thread can pause its time limit, so the relay tells it when."""

    def __init__(self, relay: Relay) -> None:
        self._items = relay.items

    def __enter__(self) -> None:
        self._items.put_nowait(True)

    def __exit__(self, *_: object) -> None:
        self._items.put_nowait(False)


class _Stream:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def __iter__(self) -> Iterator[bytes]:
        while not isinstance(item := self._relay.items.get(), Result):
            if type(item) is bytes:
                yield item
        yield from self._ending()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not isinstance(item := await self._relay.items.get(), Result):
            yield item
        for item in self._ending():
            yield item

    def close(self) -> None:
        self._relay.close()

    async def aclose(self) -> None:
        self._relay.close()

    def _ending(self) -> Iterator[bytes]:
        yield self._relay.tail
        if self._relay.error:
            raise self._relay.error


@lru_cache
def _stream_class(httpx: Any, is_async: bool) -> type:
    base = httpx.AsyncByteStream if is_async else httpx.SyncByteStream
    return type("RelayedStream", (_Stream, base), {})
