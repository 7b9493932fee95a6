"""Keeps calls away from a server that does not answer, until a probe finds it back."""

import threading
import time
import weakref
from collections.abc import Callable

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork

_PROBE_INTERVAL = 0.25


class Breaker:
    """The probe runs in a thread of its own, so that no task pays for it."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self.cause: str | None = None  # set while the breaker is open
        self.back_at = 0.0  # when the last outage ended
        self.on_recovery: list[Callable[[], None]] = []
        self._probe = probe
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._probing = threading.Lock()

    def check(self) -> None:
        if (cause := self.cause) is not None:
            self._keep_probing()
            raise CacheUnavailableError(cause)

    def open(self, cause: str) -> None:
        self.cause = cause
        self._keep_probing()

    def reset(self) -> None:
        """Forget the outage, which also ends the probe."""
        self.cause = None

    def _keep_probing(self) -> None:
        if self._probing.acquire(blocking=False):
            thread = threading.Thread(
                target=_probe_until_back, args=[weakref.ref(self)], name="cache-probe", daemon=True
            )
            thread.start()

    def _try_to_close(self) -> bool:
        if self.cause is None:
            self._probing.release()
            return True
        try:
            self._probe()
        except CacheUnavailableError:
            return False
        self.back_at, self.cause = time.monotonic(), None
        self._probing.release()
        for callback in self.on_recovery:
            callback()
        return True


def _probe_until_back(reference: "weakref.ref[Breaker]") -> None:
    while (breaker := reference()) and not breaker._try_to_close():
        del breaker  # a cache that its user has dropped must not be probed for ever
        time.sleep(_PROBE_INTERVAL)
