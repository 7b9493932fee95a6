"""`emit`: where a running body's chunks go, and whether its followers may see them yet."""

import threading
from typing import Any, Protocol

from cache_middleware.core import pauses
from cache_middleware.core.errors import warn_once
from cache_middleware.engine.admission import Admitted, own_audience
from cache_middleware.engine.callers import Call
from cache_middleware.engine.settings import Settings
from cache_middleware.store.chunks import Stream
from cache_middleware.store.emitter import Emitter, Outlet, Progress
from cache_middleware.store.keyspace import Key, Keyspace, tag_id
from cache_middleware.store.leases import Lease
from cache_middleware.store.runs import Host, Run, running


class OutputHost(Host, Protocol):
    @property
    def settings(self) -> Settings: ...


def emit(chunk: Any) -> None:
    """Add a chunk to the stream of the running task. It neither raises nor waits.

    A chunk is anything that a cached task could return.
    """
    run = running.get()
    if run and isinstance(run.output, Output) and run.output.may_emit:
        run.output.add(chunk, run)
    else:
        warn_once(
            f"emit() in {run.task if run else 'no task'} goes nowhere: only a task without `each` "
            "has a stream, and a thread needs a copy of its context. See docs/streams.md."
        )


def show_progress(result_id: str, progress: Progress) -> None:
    """For the followers of the run that has this task id, if it leads a flight."""
    run = innermost = running.get()
    while run and not (isinstance(run.output, Output) and run.output.result_id == result_id):
        run = run.outer
    if run and innermost and isinstance(run.output, Output):
        run.output.show(progress, innermost)


class Output:
    """A run's stream and progress. Until the body has either, it is only this object."""

    def __init__(
        self, task: str, host: OutputHost, call: Call, led: tuple[Admitted, Lease] | None = None
    ) -> None:
        self._task, self._host, self._led = task, host, led
        self.result_id, self.may_emit = call.result_id, call.may_emit
        self._own = own_audience(host, call)
        self.stream: Stream | None = None  # once the run has ended
        self._emitter: Emitter | None = None
        self._is_closed, self._starting = False, threading.Lock()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """Waits for the last chunks to be sent. No event loop does: only tasks have any."""
        with self._starting:
            self._is_closed = True
        if self._emitter:
            with pauses.time_limit.get():
                self.stream = self._emitter.close()

    def let_go(self) -> None:
        """Of a run whose retry is under way. Celery stores RETRY after the run, so waiting for its
        chunks would give the retry time to finish, and have its result overwritten."""
        if emitter := self._emitter:
            self._is_closed, self._emitter = True, None
            emitter.stop()

    def add(self, chunk: Any, run: Run) -> None:
        if emitter := self._emitter or self._start():
            emitter.add(chunk, self._may_share(run))

    def show(self, progress: Progress, run: Run) -> None:
        if self._led and (emitter := self._emitter or self._start()):
            emitter.show(progress, self._may_share(run))

    def _start(self) -> Emitter | None:
        outlet = self._outlet()
        with self._starting:
            if not (self._emitter or self._is_closed):
                self._emitter = Emitter(outlet)
        return self._emitter

    def _outlet(self) -> Outlet:
        if self._led:
            admitted, lease = self._led
            is_safe = admitted.audience == self._own
            return Outlet(
                lease.store, lease.key, self.result_id, lease.serial, lease.token, is_safe
            )
        store = self._host.store if self._host.settings.address else None
        keyspace, (tenant, user) = store.keyspace if store else Keyspace("-"), self._own
        owner = None if user is None else tag_id("user", user)
        return Outlet(store, Key(keyspace.of(tenant), self._task, "", owner=owner), self.result_id)

    def _may_share(self, innermost: Run) -> bool:
        """Followers may be other users or tenants, who must not see what was read for this one."""
        if self._led is None or (audience := self._led[0].audience) == self._own:
            return True
        run = innermost
        while run.outer and run.outer.output is run.output:  # these pass on all that they read
            run = run.outer
        return run.output is self and run.may_be_seen_by(audience)
