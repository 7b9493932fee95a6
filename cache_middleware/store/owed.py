"""Invalidations that the server has not taken yet, and that no caller is left to try again."""

import atexit
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress

from cache_middleware.core import pauses
from cache_middleware.core.errors import CacheUnavailableError, logger
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.breaker import Breaker

_RETRY_INTERVAL = 0.1
PATIENCE = 5.0
_MOST_OWED = 100_000


class Owed:
    """While any is owed, the process uses no entry: it might be one of those to be dropped."""

    def __init__(self, breaker: Breaker) -> None:
        self._breaker = breaker
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self.pending: dict[Hashable, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._patience_ends = 0.0

    def deliver(self, name: Hashable, invalidate: Callable[[], object], *, wait: bool) -> bool:
        """Whether it has happened. If not, a thread keeps trying for as long as the process lives.

        With `wait`, callers sit out the first seconds of an outage, so that a stall goes unnoticed.
        """
        with pauses.time_limit.get():
            return self._deliver(name, invalidate, wait)

    def _deliver(self, name: Hashable, invalidate: Callable[[], object], wait: bool) -> bool:
        if not self.pending and (wait or self._breaker.cause is None):
            with suppress(CacheUnavailableError):
                invalidate()
                return True
        with self._changed:
            if not self.pending:
                self._patience_ends = time.monotonic() + PATIENCE
                atexit.register(self._report_loss)
                threading.Thread(target=self._run, name="cache-owed", daemon=True).start()
            if len(self.pending) >= _MOST_OWED:
                logger.error("An invalidation is lost: the cache server has been away too long.")
                return False
            self.pending[name] = invalidate
            patience = self._patience_ends - time.monotonic() if wait else 0
            return self._changed.wait_for(lambda: name not in self.pending, patience)

    def _run(self) -> None:
        while True:
            with self._changed:
                name, invalidate = next(iter(self.pending.items()))
            try:
                invalidate()
            except CacheUnavailableError:
                time.sleep(_RETRY_INTERVAL)
                continue
            with self._changed:
                if self.pending[name] is invalidate:  # or it has been asked for again since
                    del self.pending[name]
                self._changed.notify_all()
                if not self.pending:
                    atexit.unregister(self._report_loss)
                    return

    def _report_loss(self) -> None:
        if self.pending:
            logger.error("%d invalidations never reached the cache server.", len(self.pending))
