"""Sends what a body emits, and its progress, from a thread: the body never waits for it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cache_middleware.core import codec
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Uncached
from cache_middleware.keys.digests import short_digest
from cache_middleware.store.chunks import (
    MADE_FOR_A_TENANT,
    POINTER_SECONDS,
    Pointer,
    Stream,
    write_pointers,
)
from cache_middleware.store.keyspace import GLOBAL_ID, Key
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import MB, Store, new_token

_APPEND = Script("store/append")

MAX_CHUNK_BYTES = MB
CHUNK_OVERHEAD = 16  # what Redis needs for an element of a list, at most
_CHUNKS_PER_SCRIPT, _BYTES_PER_SCRIPT = 500, 256 * 1024
# A silent run looks for new followers ten times in its silence so far, within these bounds.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _LOOKS = 0.02, 0.5, 10

Progress = Callable[[Sequence[str]], None]  # shows a state under these task ids, and never raises


class _OwnInstance(type):
    """Lets `isinstance` and `case Restart()` work as well as `is`."""

    def __instancecheck__(cls, value: object) -> bool:
        return value is cls


class Restart(metaclass=_OwnInstance):
    """In a stream: forget the chunks so far, since the run has started again."""


class Outlet(NamedTuple):
    """Where a run's chunks go."""

    store: Store | None
    key: Key
    result_id: str | None = None
    flight: str | None = None  # the serial of the flight that the run leads
    lease: str | None = None  # and its token
    hides_nothing: bool = False  # its followers are of its own tenant and user


class Emitter:
    """One run's. Chunks that the server has not taken by its end travel with its own result."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet, self._store, self._key = outlet, outlet.store, outlet.key
        self._token, self._origin = new_token(), short_digest(self._key.call + self._key.variant)
        self._changed = threading.Condition()
        self._pending: deque[bytes] = deque()  # sealed
        self._emitted = self._bytes = self._sent = 0
        self._cut: Uncached | None = None  # why later chunks are not even kept
        self._refusal: Uncached | None = None  # why no more are sent
        self._outage: Uncached | None = None
        self._progress: Progress | None = None
        self._is_shared, self._has_news, self._is_closed = True, False, False
        # Only the thread uses these.
        self._followers: list[str] = []
        self._pointed, self._pointed_at = 0, 0.0
        self._shown: tuple[Progress | None, int] = None, 0
        self._thread = threading.Thread(target=self._run, name="cache-chunks", daemon=True)
        self._thread.start()

    def add(self, chunk: Any, is_shared: bool) -> None:
        """`is_shared` says whether followers may see all that the run has read so far."""
        try:
            data = b"" if chunk is Restart else codec.encode(chunk)
        except codec.EncodingError as error:
            self._cut = self._cut or Uncached("bad_chunk", str(error))
            return
        store = self._store
        with self._changed:
            self._bytes += len(data) + CHUNK_OVERHEAD
            if len(data) > MAX_CHUNK_BYTES or self._bytes > self._max_bytes:
                self._cut = self._cut or Uncached("long_stream")
            if self._cut or self._is_closed:
                return
            if store:
                place = self._origin, self._token, self._emitted
                data = store.cipher.seal(data, self._key.namespace, "chunk", *place)
            self._pending.append(data)
            self._emitted += 1
            self._announce(is_shared)

    def show(self, progress: Progress, is_shared: bool) -> None:
        """Only the latest progress is sent, to the followers of now and to later ones."""
        with self._changed:
            self._progress = progress
            self._announce(is_shared)

    def stop(self) -> None:
        """The thread sends what is left, and ends."""
        with self._changed:
            self._is_closed = True
            self._announce()

    def close(self) -> Stream | None:
        """Stop, and wait for that. None if nothing was emitted."""
        self.stop()
        self._thread.join()
        if not (self._emitted or self._cut):
            return None
        problem = self._cut or self._refusal
        if self._pending and not problem:
            problem = self._outage or MADE_FOR_A_TENANT
        name = self._key.namespace.id, self._origin, self._token, self._sent
        return Stream(*name, tuple(self._pending), problem, is_cut=bool(self._cut))

    @property
    def _max_bytes(self) -> int:
        return self._store.limits.max_value_bytes if self._store else 16 * MB

    def _announce(self, is_shared: bool = True) -> None:
        self._is_shared, self._has_news = self._is_shared and is_shared, True
        self._changed.notify()

    def _run(self) -> None:
        if (store := self._store) is None or not (self._outlet.result_id or self._outlet.flight):
            return  # nobody could read anything before the run's end
        last_news, is_closed = time.monotonic(), False
        while not is_closed:
            pause = (time.monotonic() - last_news) / _LOOKS
            with self._changed:
                pause = min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                if self._changed.wait_for(lambda: self._has_news, pause):
                    last_news = time.monotonic()
                self._has_news, is_closed = False, self._is_closed
            try:
                while self._send(store):
                    pass
                self._outage = None
            except CacheUnavailableError as error:
                self._outage = Uncached("unavailable", str(error))
        with suppress(CacheUnavailableError):  # they expire
            if self._pointed_at:
                self._point(store, self._followers, is_over=True)

    def _send(self, store: Store) -> bool:
        """One batch. Returns whether there may be more to do."""
        if not store.fleet.view().has_key:
            self._refusal = Uncached("wrong_key")
            return False
        with self._changed:
            batch, is_shared, progress = self._next_batch(), self._is_shared, self._progress
        key, outlet = self._key, self._outlet
        if batch and not store.make_room(key.namespace, sum(map(len, batch))):
            batch, self._refusal = [], Uncached("server_full")
        args: dict[str, Any] = {"task": key.task, "call": key.call, "token": self._token}
        args |= {"tags": [key.owner] if key.owner else [], "is_shared": is_shared}
        args |= {"flight": outlet.flight, "lease": outlet.lease, **store.quota_args}
        args |= {"sent": self._sent, "followers": len(self._followers), "overhead": CHUNK_OVERHEAD}
        if batch:  # it may evict, and must spare what this process has just hit
            args["used"] = store.hits.take_used(key.namespace)
        refusal, is_over_quota, ids = store.run(_APPEND, key.namespace, args, *batch)
        self._followers += [id.decode() for id in ids]
        if refusal:
            self._refusal = Uncached(refusal.decode())
        else:
            with self._changed:
                for _ in batch:
                    self._pending.popleft()
                self._sent += len(batch)
        if not self._is_closed:
            self._renew_pointers(store)
        if progress and is_shared:
            shown, count = self._shown
            progress(self._others(self._followers[count if shown is progress else 0 :]))
            self._shown = progress, len(self._followers)
        if is_over_quota:
            store.capacity.tidy(key.namespace)
        return bool(ids or (batch and not refusal and self._pending))

    def _next_batch(self) -> list[bytes]:
        """What is made from one tenant's data must not lie among the global entries."""
        batch: list[bytes] = []
        size = 0
        if not self._refusal and (self._is_shared or self._key.namespace.id != GLOBAL_ID):
            for data in self._pending:
                if len(batch) == _CHUNKS_PER_SCRIPT or size >= _BYTES_PER_SCRIPT:
                    break
                batch.append(data)
                size += len(data)
        return batch

    def _renew_pointers(self, store: Store) -> None:
        if time.monotonic() > self._pointed_at + POINTER_SECONDS / 3 or not self._pointed_at:
            self._point(store, self._followers)
            self._pointed_at = time.monotonic()
        else:
            self._point(store, self._followers[self._pointed :], with_own=False)
        self._pointed = len(self._followers)

    def _point(
        self, store: Store, followers: Sequence[str], with_own: bool = True, is_over: bool = False
    ) -> None:
        id, place = self._outlet.result_id, (self._key.namespace.id, self._origin)
        if others := self._others(followers):
            leader = id if self._outlet.hides_nothing else None
            followed = Pointer(*place, flight=self._outlet.flight, leader=leader)
            write_pointers(store, self._token, "followed", others, None if is_over else followed)
        if id and with_own:
            own = Pointer(*place, token=self._token)
            write_pointers(store, self._token, "own", [id], None if is_over else own)

    def _others(self, ids: Sequence[str]) -> list[str]:
        """A run that has taken its flight over is among that flight's followers."""
        return [id for id in ids if id != self._outlet.result_id]
