"""The I/O of a call, done in the caller's thread or without blocking an event loop.

The way of a call is a coroutine that awaits nothing but its driver. The blocking driver never
suspends, so it can run that coroutine to its end with no event loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeVar

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.turns import resume_in_turn, take_turn
from cache_middleware.store.flights import Flight
from cache_middleware.store.runs import running
from cache_middleware.store.store import Request, Store
from cache_middleware.store.watcher import watcher

T = TypeVar("T")
Ran = tuple[Any, BaseException | None]  # a body's value and its error

_MOST_THREADS = 32
_URGENT_THREADS = 4


class Driver(Protocol):
    may_block: bool

    async def work(self, function: Callable[..., T], /, *args: Any) -> T:
        """Call what blocks or takes long. It runs to its end even if the call is cancelled."""

    async def share(self, function: Callable[[], T], /) -> T:
        """The same for a short read, which calls that want it at the same time may share."""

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

    async def share(self, function: Callable[[], T], /) -> T:
        return function()

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        script, namespace, args, blobs, then = request
        return store.run(script, namespace, args, *blobs, then=then)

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
        # For what holds up other calls, and so must not queue behind embeddings or large values.
        self._urgent_threads = ThreadPoolExecutor(_URGENT_THREADS, thread_name_prefix="cache-async")
        self._shared: dict[Callable[[], Any], Future[Any]] = {}
        self._background: set[asyncio.Task[Any]] = set()  # a loop holds its tasks only weakly

    async def work(self, function: Callable[..., T], /, *args: Any) -> T:
        job = partial(copy_context().run, function, *args)
        try:
            await take_turn()
        except asyncio.CancelledError:
            self._threads.submit(job)
            raise
        return await _result_of(self._threads.submit(job))

    async def share(self, function: Callable[[], T], /) -> T:
        if (job := self._shared.get(function)) is None:
            job = self._shared[function] = self._urgent_threads.submit(function)
            job.add_done_callback(lambda _: self._shared.pop(function, None))
        value: T = await _result_of(job)
        return value

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        def if_cancelled(reply: list[Any]) -> None:
            self._urgent_threads.submit(undo, reply[1:])

        script, namespace, args, blobs, _ = request
        args = store.completed(namespace, args)
        reply = await store.server.arun(
            script, namespace.prefix, args, *blobs, if_cancelled=if_cancelled
        )
        try:
            await take_turn()
            if (report := reply[0]) is not None:
                await self.work(store.pass_on, [(namespace.id, report)])
        except asyncio.CancelledError:
            if_cancelled(reply)
            raise
        return reply[1:]

    async def wait(self, store: Store, flight: Flight, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        is_over: asyncio.Future[None] = loop.create_future()
        timer = loop.call_later(timeout, resume_in_turn, is_over)
        try:
            with watcher.watching(store, flight, _waker(loop, is_over)):
                await is_over
        finally:
            timer.cancel()

    async def run(self, body: Callable[[], Awaitable[Any]]) -> Ran:
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            ran: Ran = await body(), None
        except GeneratorExit:  # nothing more may be awaited
            raise
        except BaseException as error:
            ran = None, error
        if task.cancelling() > cancellations and (run := running.get()):
            run.refuse_sharing(Uncached("cancelled"))
        return ran

    def start(self, steps: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.get_running_loop().create_task(steps)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


async def _result_of(job: "Future[T]") -> T:
    """Cancelling the caller leaves the job alone."""
    loop = asyncio.get_running_loop()
    is_done: asyncio.Future[None] = loop.create_future()
    job.add_done_callback(_waker(loop, is_done))
    await is_done
    return job.result()


def _waker(loop: asyncio.AbstractEventLoop, step: "asyncio.Future[None]") -> Callable[..., None]:
    """What another thread calls to resume the step."""

    def wake(*_: object) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(resume_in_turn, step)

    return wake


def refuse_coroutine(value: Any, method: str) -> Any:
    """Pass on what a function given to a blocking method has returned, unless it is a coroutine."""
    if isinstance(value, Coroutine):
        value.close()
        raise ConfigurationError(f"{method}() cannot run an `async def`: await a{method}() instead")
    return value


BLOCKING, ASYNCIO = BlockingDriver(), AsyncioDriver()
