"""Tells a process's followers when their flights are over. One round trip serves them all."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.flights import Flight, peek
from cache_middleware.store.store import Store

# A flight is looked at twenty times in its age so far, within these bounds.
_SHORTEST_POLL, _LONGEST_POLL, _POLLS = 0.002, 0.05, 20
_POLL_PER_FLIGHT = 0.0002  # so that many flights take no more than a fifth of the server


class _Watch(NamedTuple):
    flight: Flight
    began: float
    callbacks: set[Callable[[], None]]


class Watcher:
    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._watches: dict[tuple[Store, str, str], _Watch] = {}
        self._changed = threading.Condition()
        self._is_running = False

    @contextmanager
    def watching(
        self, store: Store, flight: Flight, callback: Callable[[], None]
    ) -> Iterator[None]:
        """Another thread calls `callback` once the flight is not worth waiting for any more."""
        name = store, flight.key.namespace.id, flight.serial
        with self._changed:
            new = _Watch(flight, time.monotonic() - flight.age, set())
            watch = self._watches.setdefault(name, new)
            watch.callbacks.add(callback)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="cache-followers", daemon=True).start()
        try:
            yield
        finally:
            with self._changed:
                watch.callbacks.discard(callback)
                if not watch.callbacks and self._watches.get(name) is watch:
                    del self._watches[name]

    def look_now(self) -> None:
        """For a leader whose followers may be in this process."""
        with self._changed:
            self._changed.notify()

    def _run(self) -> None:
        while watches := self._wait_for_turn():
            for store in {name[0] for name in watches}:
                self._poll(store, [name for name in watches if name[0] is store], watches)

    def _wait_for_turn(self) -> dict[tuple[Store, str, str], _Watch]:
        """Empty when nobody waits, which ends the thread."""
        with self._changed:
            if self._watches:
                age = time.monotonic() - max(watch.began for watch in self._watches.values())
                pause = min(max(age / _POLLS, _SHORTEST_POLL), _LONGEST_POLL)
                self._changed.wait(max(pause, _POLL_PER_FLIGHT * len(self._watches)))
            self._is_running = bool(self._watches)
            return dict(self._watches)

    def _poll(
        self,
        store: Store,
        names: list[tuple[Store, str, str]],
        watches: dict[tuple[Store, str, str], _Watch],
    ) -> None:
        try:
            states = peek(store, [(watches[name].flight, False) for name in names])
        except CacheUnavailableError:
            states = [None] * len(names)
        with self._changed:
            for name, state in zip(names, states, strict=True):
                is_over = not isinstance(state, Flight) or state.is_backing_off
                if is_over and (watch := self._watches.pop(name, None)):
                    for callback in watch.callbacks:
                        callback()


watcher = Watcher()
