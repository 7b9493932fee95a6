"""Reads the chunks of calls by their task ids. One thread a process polls for all readers."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from cache_middleware.core import codec
from cache_middleware.core.errors import CacheUnavailableError, StreamError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.core.reasons import REASONS, describe
from cache_middleware.store import chunks
from cache_middleware.store.chunks import Pointer, Position, Stream
from cache_middleware.store.emitter import Restart
from cache_middleware.store.store import Store

# Chunks are looked for at the first pace, which slows down after ten seconds without news.
_SHORTEST_POLL, _LONGEST_POLL, _POLLS = 0.005, 0.1, 2000
_POLL_PER_REQUEST = 0.0002  # so that many readers take no more than a fifth of the server
# The result is looked for twenty times in the reader's age so far, within this bound.
_LONGEST_RESULT_POLL, _RESULT_POLLS = 0.05, 20


class End(NamedTuple):
    """What a finished call's result says."""

    stream: Stream | None
    has_failed: bool


# For each of the readers: its call's end, if that has come, or the error of asking.
ReadEnds = Callable[[Sequence["Reader"]], Sequence[End | Exception | None]]


class Reader:
    """One call's stream. The poller fills `items`, and after the last one sets `is_done`."""

    def __init__(self, store: Store | None, id: str, read_ends: ReadEnds) -> None:
        self.store, self.id, self.read_ends = store, id, read_ends
        self.items: deque[Any] = deque()
        self.is_done = False
        self.error: Exception | None = None
        self.end: End | None = None
        self.pointer: Pointer | None = None
        self.position = Position()
        self.began = self.news_at = self.result_due = time.monotonic()
        self._last_followed: Pointer | None = None

    def finish(self, error: Exception | None = None) -> None:
        self.error, self.is_done = error, True

    def take_end(self, end: End) -> None:
        """A call whose worker was killed names no stream, and ends after what it had sent."""
        self.end, stream = end, end.stream
        if stream:
            self.pointer = Pointer(stream.namespace, stream.origin, stream.token)
            self._turn_to(stream.token)
            self._finish_if_whole(stream)
        elif not end.has_failed:
            self._turn_to(None)
            self.finish()

    def take_pointers(self, sealed: Sequence[Any]) -> None:
        """A run's pointers go when it ends. It stays the one to read until another begins."""
        assert self.store  # which has given them
        own, followed = chunks.open_pointers(self.store, self.id, sealed)
        self.pointer = own or (followed != self._last_followed and followed) or self.pointer
        self._last_followed = followed

    def take_chunks(self, token: str | None, sealed: Sequence[bytes]) -> None:
        if sealed:
            self._turn_to(token)
            self._add(sealed)
        if self.end and self.end.stream:
            self._finish_if_whole(self.end.stream)
            if not (sealed or self.is_done):
                raise StreamError("its chunks have expired, or been invalidated or evicted")
        elif self.end and not sealed:
            self.finish()

    def _turn_to(self, token: str | None) -> None:
        if token != self.position.token:
            if self.position.read:
                self.items.append(Restart)
            self.position = Position(token)

    def _add(self, sealed: Sequence[bytes]) -> None:
        store, pointer, (token, read) = self.store, self.pointer, self.position
        assert pointer
        assert token
        for index, data in enumerate(sealed, read):
            if store:
                namespace = store.keyspace.by_id(pointer.namespace)
                data = store.cipher.open(data, namespace, "chunk", pointer.origin, token, index)
            self.items.append(codec.decode(data) if data else Restart)
        self.position, self.news_at = Position(token, read + len(sealed)), time.monotonic()

    def _finish_if_whole(self, stream: Stream) -> None:
        if self.position.read >= stream.sent:
            self._add(stream.unsent[self.position.read - stream.sent :])
            is_cut = stream.is_cut and stream.problem
            self.finish(StreamError(describe(*is_cut).removesuffix(".")) if is_cut else None)
        elif self.store is None:
            raise StreamError(REASONS["no_server"])


class Poller:
    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._wakers: dict[Reader, Callable[[], None]] = {}
        self._changed = threading.Condition()
        self._is_running = self._has_newcomer = False

    @contextmanager
    def serving(self, reader: Reader, wake: Callable[[], None]) -> Iterator[None]:
        """Another thread calls `wake` whenever the reader has items or is done."""
        with self._changed:
            self._wakers[reader], self._has_newcomer = wake, True
            self._changed.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="cache-readers", daemon=True).start()
        try:
            yield
        finally:
            self._wakers.pop(reader, None)

    def _run(self) -> None:
        pause = 0.0
        while wakers := self._wait_for_turn(pause):
            began = time.monotonic()
            positions = [reader.position for reader in wakers]
            try:
                requests = _poll(list(wakers))
            except Exception as error:  # without this thread, its readers would wait for ever
                requests = 0
                for reader in wakers:
                    reader.finish(error)
            is_behind = False
            for (reader, wake), position in zip(wakers.items(), positions, strict=True):
                if reader.is_done:
                    self._wakers.pop(reader, None)
                if reader.is_done or reader.position != position:
                    wake()
                is_behind |= bool(reader.end) and reader.position != position and not reader.is_done
            silence = began - max(reader.news_at for reader in wakers)
            pause = min(max(silence / _POLLS, _SHORTEST_POLL), _LONGEST_POLL)
            pause = 0 if is_behind else max(pause, _POLL_PER_REQUEST * requests)

    def _wait_for_turn(self, pause: float) -> dict[Reader, Callable[[], None]]:
        """Empty when nobody reads, which ends the thread."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_newcomer, pause)
            wakers = self._wakers.copy()
            self._is_running, self._has_newcomer = bool(wakers), False
            return wakers


def _poll(readers: Sequence[Reader]) -> int:
    """Results first, so that what is read next is no older. Returns the number of requests."""
    now, requests = time.monotonic(), 0
    due = {reader for reader in readers if reader.end is None and reader.result_due <= now}
    for read_ends in {reader.read_ends for reader in due}:
        asked = [reader for reader in due if reader.read_ends is read_ends]
        for reader, end in zip(asked, read_ends(asked), strict=True):
            age = now - reader.began
            reader.result_due = now + min(age / _RESULT_POLLS, _LONGEST_RESULT_POLL)
            if isinstance(end, Exception):
                reader.finish(end)
            elif end:
                _deliver(reader, reader.take_end, end)
    for store in {reader.store for reader in readers}:
        open_readers = [each for each in readers if each.store is store and not each.is_done]
        try:
            requests += _poll_store(store, open_readers, due) if store else 0
        except CacheUnavailableError as error:  # while a call runs, the server may yet come back
            for reader in open_readers:
                if reader.end and reader.end.stream:
                    reader.finish(StreamError(describe("unavailable", str(error))))
                elif reader.end:
                    reader.finish()
    for reader in readers:
        if reader.end and not (reader.pointer or reader.is_done):
            reader.finish()
    return requests


def _poll_store(store: Store, readers: Sequence[Reader], due: set[Reader]) -> int:
    seeking = [
        each
        for each in readers
        if not (each.end and each.end.stream) and (each in due or each.pointer is None)
    ]
    found = chunks.read_pointers(store, [reader.id for reader in seeking])
    for reader, sealed in zip(seeking, found, strict=True):
        _deliver(reader, reader.take_pointers, sealed)
    alike: dict[tuple[Pointer, Position], list[Reader]] = {}
    for reader in readers:
        if reader.pointer and not reader.is_done:
            alike.setdefault((reader.pointer, reader.position), []).append(reader)
    for group, reply in zip(alike.values(), chunks.read_chunks(store, list(alike)), strict=True):
        for reader in group:
            _deliver(reader, reader.take_chunks, *reply)
    return len(seeking) + len(alike)


def _deliver(reader: Reader, take: Callable[..., None], *args: Any) -> None:
    """What one reader cannot read is no fault of the others."""
    try:
        take(*args)
    except StreamError as error:
        reader.finish(error)
    except Exception as error:
        reader.finish(StreamError(f"a chunk cannot be read here ({error})"))


poller = Poller()
