"""One thread a process renews the leases that the process holds."""

import threading
import time
from contextlib import suppress
from typing import Protocol
from weakref import WeakKeyDictionary

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork


class Renewable(Protocol):
    seconds: float

    def renew(self) -> bool: ...


class Renewer:
    """Most leases end before their first renewal, so holding one costs only a dict entry."""

    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        # Weak, so that a lease which an interruption has orphaned is not renewed for ever.
        self._due: WeakKeyDictionary[Renewable, float] = WeakKeyDictionary()
        self._changed = threading.Condition()
        self._wakes_at: float | None = None  # None while there is no thread

    def hold(self, lease: Renewable) -> None:
        due = _next_renewal(lease)
        with self._changed:
            self._due[lease] = due
            if self._wakes_at is None:
                self._wakes_at = due
                threading.Thread(target=self._run, name="cache-leases", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()

    def release(self, lease: Renewable) -> None:
        with self._changed:
            self._due.pop(lease, None)

    def _run(self) -> None:
        while self._renew(self._wait_for_due()):
            pass

    def _renew(self, leases: list[Renewable]) -> bool:
        for lease in leases:
            with suppress(CacheUnavailableError):  # the next try may still be in time
                if not lease.renew():
                    self.release(lease)
        return bool(leases)

    def _wait_for_due(self) -> list[Renewable]:
        """Empty when no lease is held, which ends the thread."""
        with self._changed:
            while True:
                now = time.monotonic()
                if leases := [lease for lease, due in self._due.items() if due <= now]:
                    self._due.update((lease, _next_renewal(lease)) for lease in leases)
                    return leases
                self._wakes_at = min(self._due.values(), default=self._wakes_at)
                if self._wakes_at is None or self._wakes_at <= now:
                    self._wakes_at = None
                    return []
                self._changed.wait(self._wakes_at - now)


def _next_renewal(lease: Renewable) -> float:
    return time.monotonic() + lease.seconds / 4


renewer = Renewer()
