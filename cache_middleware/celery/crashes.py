"""Stops a task that kills its worker, comes back from the broker, and kills the next one."""

from contextlib import suppress
from hashlib import sha256

from cache_middleware.core import pauses
from cache_middleware.core.errors import CacheUnavailableError, WorkerKillerError
from cache_middleware.core.reasons import REASONS
from cache_middleware.store.flights import Flight
from cache_middleware.store.store import Store

_MOST_CRASHES = 5
_REMEMBERED_FOR = 7 * 86_400  # far beyond any broker's visibility timeout


class Crashes:
    """Counts the runs of a redelivered message. A run that ends in any way clears the count.

    The count stands apart from the flight, which is long gone when a dead worker's message returns.
    """

    def __init__(self, store: Store, task_id: str) -> None:
        self._store = store
        self._key = f"{store.keyspace.fleet}crashes:{sha256(str(task_id).encode()).hexdigest()}"

    def count_run(self, flight: Flight) -> None:
        """Raises WorkerKillerError instead of allowing one crash too many."""
        key, server = flight.key, self._store.server
        with pauses.time_limit.get(), suppress(CacheUnavailableError):
            server.call("SET", self._key, 0, "NX", "EX", _REMEMBERED_FOR)
            if server.call("INCR", self._key) >= _MOST_CRASHES:
                self._store.counter.note(key.namespace, key.task, "crashed", "")
                raise WorkerKillerError(f"{key.task} is not run again: {REASONS['crashed']}.")

    def clear(self) -> None:
        with pauses.time_limit.get(), suppress(CacheUnavailableError):
            self._store.server.call("UNLINK", self._key)
