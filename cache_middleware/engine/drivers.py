"""The I/O of a call, done in the caller's thread or without blocking an event loop.

The way of a call is a coroutine that awaits nothing but its driver. The blocking driver never
suspends, so it can run that coroutine to its end with no event loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Protocol, TypeVar

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.flights import Flight
from cache_middleware.store.store import Request, Store
from cache_middleware.store.watcher import watcher

T = TypeVar("T")
Ran = tuple[Any, BaseException | None]  # a body's value and its error

_MOST_THREADS = 32


class Driver(Protocol):
    may_block: bool

    async def work(self, function: Callable[..., T], /, *args: Any) -> T:
        """Call what blocks or takes long. It runs to its end even if the call is cancelled."""

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        """Run a script. If the call is cancelled meanwhile, `undo` gets the reply."""

    async def wait(self, store: Store, flight: Flight, timeout: float) -> None:
        """Return when the flight is over, or after the timeout."""

    async def run(self, body: Callable[[], Any]) -> Ran:
        """A body's error is returned: raising StopIteration would break a coroutine."""

    def start(self, steps: Coroutine[Any, Any, Any]) -> None:
        """Run the way of another call in the background."""


class BlockingDriver:
    may_block = True

    def complete(self, steps: Coroutine[Any, Any, T]) -> T:
        try:
            steps.send(None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise AssertionError("the way of a call awaits only its driver")

    async def work(self, function: Callable[..., T], /, *args: Any) -> T:
        return function(*args)

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        return store.run(request.script, request.namespace, request.args, *request.blobs)

    async def wait(self, store: Store, flight: Flight, timeout: float) -> None:
        is_over = threading.Event()
        with watcher.watching(store, flight, is_over.set):
            is_over.wait(timeout)

    async def run(self, body: Callable[[], Any]) -> Ran:
        try:
            return body(), None
        except BaseException as error:
            return None, error

    def start(self, steps: Coroutine[Any, Any, Any]) -> None:
        arguments = self.complete, steps
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()


class AsyncioDriver:
    may_block = False

    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="cache-async")
        self._background: set[asyncio.Task[Any]] = set()  # a loop holds its tasks only weakly

    async def work(self, function: Callable[..., T], /, *args: Any) -> T:
        return await asyncio.shield(self._in_thread(function, *args))

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        script, namespace, args, blobs = request
        reply = self._threads.submit(store.run, script, namespace, args, *blobs)
        try:
            return await asyncio.wrap_future(reply)
        except asyncio.CancelledError:
            if not reply.cancel():
                reply.add_done_callback(
                    lambda _: reply.exception() or self._threads.submit(undo, reply.result())
                )
            raise

    async def wait(self, store: Store, flight: Flight, timeout: float) -> None:
        loop, is_over = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(is_over.set)

        with watcher.watching(store, flight, wake), suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await is_over.wait()

    async def run(self, body: Callable[[], Awaitable[Any]]) -> Ran:
        try:
            return await body(), None
        except GeneratorExit:  # nothing more may be awaited
            raise
        except BaseException as error:
            return None, error

    def start(self, steps: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.get_running_loop().create_task(steps)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def _in_thread(self, function: Callable[..., T], /, *args: Any) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads, copy_context().run, function, *args)


def refuse_coroutine(value: Any, method: str) -> Any:
    """Pass on what a function given to a blocking method has returned, unless it is a coroutine."""
    if isinstance(value, Coroutine):
        value.close()
        raise ConfigurationError(f"{method}() cannot run an `async def`: await a{method}() instead")
    return value


BLOCKING, ASYNCIO = BlockingDriver(), AsyncioDriver()
