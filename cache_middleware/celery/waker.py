"""The worker step: it wakes followers, and tells callers which versions the workers run."""

import threading
import time
from typing import TYPE_CHECKING, Any

from celery import bootsteps, signals

from cache_middleware.celery.results import Answer, ResultWriter
from cache_middleware.celery.startup import checked_pipelines
from cache_middleware.celery.versions import Announcer
from cache_middleware.celery.waiting import LOOK_AGAIN_AFTER, ParkedCalls
from cache_middleware.core.errors import warn_once
from cache_middleware.store import values
from cache_middleware.store.flights import Flight, count_served, peek

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

_ANNOUNCE_INTERVAL = 2.0
_FOLLOWERS_PER_BATCH = 100
_BYTES_PER_BATCH = 512 * 1024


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
        self._announced_at = 0.0
        # Not in the thread: a child forked while it held a cached_property's lock would hang.
        self._parked, self._backend_server = self._cache.parked_calls, self._cache.backend_server
        # Before any task runs, and before the fork, so that every child has the same versions.
        self._pipelines = checked_pipelines(worker.app)
        self._announcer = Announcer(self._cache, self._pipelines)

    def start(self, worker: Any) -> None:
        self._announce()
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
        if self._parked:
            with self._serving:
                self._serve_due(self._parked)

    def _run(self) -> None:
        parked = self._parked
        while not self._stopped.is_set():
            if time.monotonic() > self._announced_at + _ANNOUNCE_INTERVAL:
                self._announce()
            with self._serving:
                has_served = parked and self._serve_due(parked)
            if not has_served:
                self._stopped.wait(LOOK_AGAIN_AFTER)

    def _announce(self) -> None:
        self._announced_at = time.monotonic()
        self._announcer.announce()

    def _serve_due(self, parked: ParkedCalls) -> bool:
        try:
            for flight, has_plain in parked.await_due():
                self._serve(parked, flight, has_plain)
        except Exception as error:  # this thread must outlive anything
            warn_once(f"Followers wait until the broker is back: {type(error).__name__}.")
            return False
        return True

    def _serve(self, parked: ParkedCalls, flight: Flight, has_plain: bool) -> None:
        """Whatever goes wrong, a follower that goes through its queue again is still right."""
        try:
            [found] = peek(self._cache.store, [(flight, has_plain)])
            if isinstance(found, Flight):
                return
            is_known = flight.key.task in {each.plan.task for each in self._pipelines}
            if found and is_known and (loaded := values.load(self._cache.store, flight.key, found)):
                self._answer(parked, flight, Answer(loaded.value, found.outcome, loaded.size))
        except Exception as error:
            warn_once(f"Followers of {flight.key.task} are queued again: {type(error).__name__}.")
        parked.release(flight)

    def _answer(self, parked: ParkedCalls, flight: Flight, answer: Answer) -> None:
        from celery.worker.state import revoked  # callers need not import the worker

        writer = ResultWriter(self._cache.app.tasks[flight.key.task], self._backend_server)
        most = max(1, min(_FOLLOWERS_PER_BATCH, _BYTES_PER_BATCH // answer.size))
        _, ids = parked.dismiss(flight, [], [], most)
        while ids:
            answered = [id for id in ids if id not in revoked]
            writer.write_awaited(answer, answered)
            served, ids = parked.dismiss(flight, answered, list({*ids} - {*answered}), most)
            if served:
                count_served(self._cache.store, [(flight, served)])
