"""The task body that is running now, for code inside it that wants to count what it spends."""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from cache_middleware.core import context
from cache_middleware.store.store import Store


class Host(Protocol):
    """The cache of the app that a task belongs to."""

    @property
    def store(self) -> Store: ...

    def tenant(self) -> str | None:
        """The current tenant, or else the app's default."""


class Run(NamedTuple):
    task: str
    host: Host
    # What a hit on the result will save, by counter. None where no cached task is running.
    credits: Counter[str] | None


running: ContextVar[Run | None] = ContextVar("cache_middleware_run", default=None)


def run_body(
    task: str, host: Host, body: Callable[[], Any], credits: Counter[str] | None = None
) -> Any:
    """What the body spends is also spent by the cached task that has called it, if any."""
    outer = running.get()
    outer_credits = outer.credits if outer else None
    token = running.set(Run(task, host, outer_credits if credits is None else credits))
    try:
        if context.current.get().mode is None:
            return body()
        with context.changed(mode=None):  # it covers this call, but not the calls of its body
            return body()
    finally:
        running.reset(token)
        if credits and outer_credits is not None:
            outer_credits.update(credits)
