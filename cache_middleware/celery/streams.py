"""`cache.stream`: a call's chunks, live while it runs and from its result afterwards."""

import asyncio
import json
import threading
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Any

from celery import exceptions, states
from celery.backends.base import BaseKeyValueStoreBackend
from celery.result import AsyncResult, EagerResult, assert_will_not_block

from cache_middleware.celery import awaiting, internals
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.streams import End, Reader, poller
from cache_middleware.store.chunks import Stream
from cache_middleware.store.runs import running
from cache_middleware.store.store import Store

STREAM_FIELD = "cache_stream"
_ITEMS_PER_TURN = 100  # then the event loop's other tasks run


def pack(stream: Stream) -> str:
    """As text, which every serializer leaves alone."""
    return json.dumps(stream._replace(unsent=[b64encode(each).decode() for each in stream.unsent]))  # type: ignore[misc]


def _unpack(packed: str) -> Stream:
    stream = Stream(*json.loads(packed))
    problem = stream.problem and Uncached(*stream.problem)
    return stream._replace(unsent=[b64decode(each) for each in stream.unsent], problem=problem)


class ResultReader(Reader):
    """Raises ConfigurationError unless the call's result will say which chunks are its own."""

    def __init__(self, store: Store | None, result: AsyncResult, timeout: float | None) -> None:
        if not isinstance(result, AsyncResult):
            raise TypeError(f"a stream is that of one AsyncResult, not {type(result).__name__}")
        super().__init__(store, result.id, _read_ends)
        self.result, self._deadline = result, None if timeout is None else self.began + timeout
        self.meta: dict[str, Any] | None = None
        if isinstance(result, EagerResult):
            self.meta = {"status": result.state, STREAM_FIELD: getattr(result, STREAM_FIELD, None)}
        elif result.ignored or not _keeps_fields(result.backend):
            raise ConfigurationError(
                "a stream needs the call's result: do not ignore it, and use a key-value result "
                "backend such as Redis, or django-celery-results"
            )
        elif internals.is_loaded(result):
            self.meta = internals.stored_meta(result)

    def time_left(self) -> float | None:
        """Raises as `get` does when there is none."""
        if self._deadline is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise exceptions.TimeoutError("The operation timed out.")
        return left

    def conclude(self) -> None:
        """Raises the call's error. A cached body that has read the stream now depends on it."""
        if self.error:
            raise self.error
        if not (isinstance(self.result, EagerResult) or internals.is_loaded(self.result)):
            assert self.meta  # the reader is done
            internals.finish(self.result, self.meta)
        self.result.maybe_throw()


def stream(reader: ResultReader) -> Iterator[Any]:
    if reader.meta is None:
        assert_will_not_block()
    has_news, run = threading.Event(), running.get()
    end_reading = run.begin_reading() if run else None
    with poller.serving(reader, has_news.set):
        while not reader.is_done or reader.items:
            if reader.items:
                yield reader.items.popleft()
            else:
                has_news.wait(reader.time_left())
                has_news.clear()
    if end_reading and not reader.error:
        end_reading()
    reader.conclude()


async def astream(reader: ResultReader) -> AsyncIterator[Any]:
    loop, has_news, run = asyncio.get_running_loop(), asyncio.Event(), running.get()
    end_reading = run.begin_reading() if run else None

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(has_news.set)

    with poller.serving(reader, wake):
        while not reader.is_done or reader.items:
            if reader.items:
                for _ in range(min(len(reader.items), _ITEMS_PER_TURN)):
                    yield reader.items.popleft()
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(reader.time_left()):
                        await has_news.wait()
                has_news.clear()
    if end_reading and not reader.error:
        end_reading()
    reader.conclude()


def _read_ends(readers: Sequence[Any]) -> list[End | Exception | None]:
    asking = [reader for reader in readers if reader.meta is None]
    metas = awaiting.read_final([reader.result for reader in asking])
    errors = {}
    for reader, meta in zip(asking, metas, strict=True):
        if isinstance(meta, Exception):
            errors[reader] = meta
        else:
            reader.meta = meta
    return [errors.get(reader) or _end_of(reader.meta) for reader in readers]


def _end_of(meta: dict[str, Any] | None) -> End | Exception | None:
    if meta is None:
        return None
    try:
        packed = meta.get(STREAM_FIELD)
        return End(_unpack(packed) if packed else None, meta["status"] != states.SUCCESS)
    except (TypeError, ValueError) as error:
        return error


def _keeps_fields(backend: Any) -> bool:
    return isinstance(backend, BaseKeyValueStoreBackend) or internals.is_djangos(backend)
