"""Hits that this process has served, and that it writes to the statistics a moment later.

A hit then costs the server no write. Whatever reads statistics in this process flushes first.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from secrets import token_hex
from typing import Any

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.breaker import Breaker
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.scripts import Script

_COUNT_HITS = Script("store/count_hits", when_full=True)
_DELAY = 0.25
_SERIALS_PER_SCRIPT = 500
_RECENT_CALLS = 25
_MOST_UNSENT = 10_000

# When, the key, the place, the entry's serial, and what it saves.
Hit = tuple[float, Key, str, str, dict[str, int] | None]
Request = tuple[Script, Namespace, dict[str, Any]]


class Hits:
    def __init__(
        self, run_many: Callable[[Iterable[Request]], None], breaker: Breaker, group: str | None
    ) -> None:
        self._run_many, self._breaker, self._group = run_many, breaker, group
        self.start_anew()
        breaker.on_recovery.append(self.flush)
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._pending: dict[tuple[Namespace, bytes], list[Hit]] = {}
        self._used: dict[Namespace, list[str]] = {}  # serials, in the order of their use
        self._unsent: deque[Request] = deque(maxlen=_MOST_UNSENT)
        self._adding, self._flushing = threading.RLock(), threading.RLock()

    def add(
        self, key: Key, place: str, serial: str, valid_from: bytes, credits: dict[str, int] | None
    ) -> None:
        """`valid_from` keeps hits from before a purge apart from those after it."""
        hit = time.monotonic(), key, place, serial, credits
        with self._adding:
            is_first = not self._pending
            self._pending.setdefault((key.namespace, valid_from), []).append(hit)
            self._used.setdefault(key.namespace, []).append(serial)
        if is_first:
            timer = threading.Timer(_DELAY, self.flush)
            timer.name, timer.daemon = "cache-hits", False  # a process that exits waits for it
            try:
                timer.start()
            except RuntimeError:  # it is exiting already
                self.flush()

    def take_used(self, namespace: Namespace) -> list[str]:
        """The entries that were hit last, for a script that may evict and must spare them."""
        with self._adding:
            used = self._used.get(namespace, [])
            taken, used[-_SERIALS_PER_SCRIPT:] = used[-_SERIALS_PER_SCRIPT:], []
        return _latest(taken)

    def flush(self) -> None:
        """What the server does not take is sent again when it is back."""
        with self._flushing:
            with self._adding:
                pending, used, self._pending, self._used = self._pending, self._used, {}, {}
            for (namespace, _), hits in pending.items():
                self._unsent += self._requests(namespace, hits, _latest(used[namespace]))
            try:
                if self._unsent:
                    self._run_many(self._unsent)
            except CacheUnavailableError:
                if self._breaker.cause is not None:
                    return
            self._unsent.clear()

    def _requests(
        self, namespace: Namespace, hits: list[Hit], used: list[str]
    ) -> Iterator[Request]:
        now = time.monotonic()
        counts = Counter(key.task for _, key, _, _, _ in hits)
        saved: dict[str, dict[str, int]] = {task: {} for task in counts}
        for _, key, _, _, credits in hits:
            for counter, amount in credits.items() if credits else ():
                saved[key.task][counter] = saved[key.task].get(counter, 0) + amount
        newest = int(max(serial for _, _, _, serial, _ in hits))
        common = {"newest": newest, "group": self._group, "tasks": ()}
        counted = {
            "once": token_hex(8),
            "tasks": [(task, count, saved[task]) for task, count in counts.items()],
            "recent": [
                (int(1000 * (now - at)), key.task, place, key.call)
                for at, key, place, _, _ in hits[-_RECENT_CALLS:]
            ],
        }
        for start in range(0, len(used) or 1, _SERIALS_PER_SCRIPT):
            args = common | {"used": used[start : start + _SERIALS_PER_SCRIPT]}
            yield _COUNT_HITS, namespace, args if start else args | counted


def _latest(serials: list[str]) -> list[str]:
    """Each once, where it last stood."""
    return list(dict.fromkeys(reversed(serials)))[::-1]
