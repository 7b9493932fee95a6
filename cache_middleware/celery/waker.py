"""The worker step: it wakes followers, and tells callers which versions the workers run."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from celery import bootsteps, signals

from cache_middleware.celery.serving import serve
from cache_middleware.celery.startup import checked_pipelines
from cache_middleware.celery.versions import Announcer
from cache_middleware.celery.waiting import LOOK_AGAIN_AFTER, ParkedCalls
from cache_middleware.core.errors import CacheUnavailableError, warn_once
from cache_middleware.store.flights import Flight
from cache_middleware.store.store import new_token

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

_ANNOUNCE_INTERVAL = 2.0


class Waker(bootsteps.StartStopStep):  # type: ignore[misc]
    """A thread of the worker's main process, so that neither a busy pool nor Redis holds it up.

    Every worker serves every flight, and needs nothing of its leader. That is also how a dead
    leader is noticed: its followers go back to their queues, and the first one takes over.
    """

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._cache: TaskCache = worker.app.task_cache
        self._stopped, self._serving = threading.Event(), threading.Lock()
        self._id, self._announced_at = new_token(), 0.0
        self._parked = self._cache.parked_calls
        # Before any task runs, and before the fork, so that every child has the same versions.
        self._pipelines = checked_pipelines(worker.app)
        self._announcer = Announcer(self._cache, self._pipelines)

    def start(self, worker: Any) -> None:
        self._announce()
        if self._parked:  # callers park only while a worker is known to be there
            with suppress(CacheUnavailableError):
                self._parked.claim(self._id)
        signals.worker_shutdown.connect(self._finish, sender=worker)
        threading.Thread(target=self._run, name="cache-waker", daemon=True).start()
        for layer in filter(None, (each.semantic for each in self._pipelines)):
            threading.Thread(target=layer.prepare, name="cache-models", daemon=True).start()

    def terminate(self, worker: Any) -> None:
        self._stopped.set()

    def _finish(self, **_: Any) -> None:
        """Steps stop before the pool does, but the followers of its last runs must not be left.

        An autoscaler sees only the queues, and the next release may not know the parked calls.
        """
        self._stopped.set()
        if (parked := self._parked) is None:
            return
        with self._serving, suppress(CacheUnavailableError):
            has_successor = parked.leave(self._id)
            for flights in parked.flights():
                self._serve(parked, [(flight, True) for flight in flights])
                if not has_successor:  # no worker is left to wake those whose leader still runs
                    parked.release(flights)

    def _run(self) -> None:
        parked = self._parked
        while not self._stopped.is_set():
            if time.monotonic() > self._announced_at + _ANNOUNCE_INTERVAL:
                self._announce()
            with self._serving:
                has_served = parked and not self._stopped.is_set() and self._serve_due(parked)
            if not has_served:
                self._stopped.wait(LOOK_AGAIN_AFTER)

    def _announce(self) -> None:
        self._announced_at = time.monotonic()
        self._announcer.announce()

    def _serve_due(self, parked: ParkedCalls) -> bool:
        try:
            self._serve(parked, parked.await_due(self._id))
        except Exception as error:  # this thread must outlive anything
            warn_once(f"Followers wait until the broker is back: {type(error).__name__}.")
            return False
        return True

    def _serve(self, parked: ParkedCalls, flights: Sequence[tuple[Flight, bool]]) -> None:
        if flights:
            tasks = {flight.key.task for flight, has_plain in flights if has_plain}
            cached = tasks & {each.plan.task for each in self._pipelines}
            writers = {name: self._cache.app.tasks[name].cache_writer for name in cached}
            serve(self._cache.store, parked, flights, writers.get)
