"""Work that is handed to a thread or greenlet without its context.

Such a thread may serve other tenants too, so it never gets the tenant. But it must not take the
default tenant in place of the one that it has lost, and what it reads may go into the result of the
body that started it. Python has no hook for that, so this wraps the two usual ways into a thread.
gevent has one.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import cache as once
from functools import partial, wraps
from threading import Thread
from typing import Any

from cache_middleware.core.context import CallContext, carriers, current
from cache_middleware.store.runs import Run, running

_Origin = tuple[CallContext, Run | None]
_NOWHERE: _Origin = CallContext(), None


def follow_threads() -> None:
    _wrap_threads()
    if not _follow_greenlets():
        carriers.add(_follow_greenlets)


def _follow_greenlets() -> bool:
    if greenlet := getattr(sys.modules.get("gevent"), "Greenlet", None):
        greenlet.add_spawn_callback(_pass_origin)
    return greenlet is not None


@once
def _wrap_threads() -> None:
    start = Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_with_origin(self: Thread) -> None:
        if (origin := _origin()) != _NOWHERE and self.ident is None:
            vars(self)["run"] = partial(_run_thread, origin, self, self.run)
        start(self)

    @wraps(submit)
    def submit_with_origin(self: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (origin := _origin()) == _NOWHERE:
            return submit(self, job, *args, **kwargs)
        # A thread that the pool starts for this job goes on to run those of others.
        return _call(_NOWHERE, submit, self, partial(_call, origin, job), *args, **kwargs)

    Thread.start, ThreadPoolExecutor.submit = start_with_origin, submit_with_origin  # type: ignore[method-assign]


def _pass_origin(greenlet: Any) -> None:
    if greenlet.gr_context is None and (origin := _origin()) != _NOWHERE:
        greenlet.gr_context = Context()
        greenlet.gr_context.run(current.set, origin[0])
        greenlet.gr_context.run(running.set, origin[1])


def _origin() -> _Origin:
    now = current.get()
    loses_nothing = now.allows_default and (now.tenant, now.user, now.mode) == (None, None, None)
    if (run := running.get()) and run.output:
        run = Run(run.task, run.host)  # it passes on what it reads, but nobody's chunks
        run.output = None
    return CallContext(ancestors=now.ancestors, allows_default=loses_nothing), run


def _run_thread(origin: _Origin, thread: Thread, run: Callable[[], None], *_: object) -> None:
    """Sentry wraps `run` too, and passes it the thread."""
    vars(thread).pop("run", None)  # it holds the thread, which would wait for the garbage collector
    _call(origin, run)


def _call(origin: _Origin, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    context_token, run_token = current.set(origin[0]), running.set(origin[1])
    try:
        return function(*args, **kwargs)
    finally:
        running.reset(run_token)
        current.reset(context_token)
