"""What travels with a call: its tenant, its user, its session and how it may use the cache."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import FrameType
from typing import Any, Literal, NamedTuple

from cache_middleware.core.errors import warn_once

# "renew" is the background run that replaces a stale entry.
Mode = Literal["refresh", "bypass", "renew"]

# A task that starts its own successor would otherwise grow its header for ever.
_MAX_ANCESTORS = 16


class CallContext(NamedTuple):
    tenant: str | None = None
    session: str | None = None
    mode: Mode | None = None
    # The flights that this call's ancestors lead. Following one of them would deadlock.
    ancestors: tuple[str, ...] = ()
    user: str | None = None
    allows_default: bool = True  # False where a message named a tenant that cannot be read
    # The running task's headers and queue, by their names in a key. All that it calls can see them.
    headers: Mapping[str, Any] = {}


current: ContextVar[CallContext] = ContextVar("cache_middleware", default=CallContext())  # noqa: B039

# The ids of the running call's span, which its flight and entry keep for others to link to.
span: ContextVar[str | None] = ContextVar("cache_middleware_span", default=None)


# Open blocks in generators whose steps each get a context of their own, with each one's frame.
# What runs after a `yield` cannot see such a block, as an endpoint cannot in a sync dependency.
_in_generators: dict["_Identity", FrameType] = {}

# Each sets up what carries contexts elsewhere. It is called as a block begins, until it says True.
carriers: set[Callable[[], bool]] = set()


def tenant(name: str) -> AbstractContextManager[None]:
    """Make the calls in the block, and every task that they start, belong to a tenant."""
    return _Identity({"tenant": _text("tenant", name)})


def user(id: str) -> AbstractContextManager[None]:
    """Make the calls in the block, and every task that they start, private to one end user."""
    return _Identity({"user": _text("user", id)})


def session(id: str) -> AbstractContextManager[None]:
    """Mark the calls in the block as one conversation, for the provider's prompt cache."""
    return changed(session=_text("session", id))


def refresh() -> AbstractContextManager[None]:
    """Make the calls in the block run their body and replace what was stored."""
    return changed(mode="refresh")


def bypass() -> AbstractContextManager[None]:
    """Make the calls in the block neither read, join nor store."""
    return changed(mode="bypass")


def is_stranded() -> bool:
    """Whether this context may lack a tenant or user that a block elsewhere was to give it."""
    if not _in_generators:
        return False
    now = current.get()
    suspended = (
        block for block, generator in _in_generators.copy().items() if generator.f_back is None
    )
    return any(getattr(now, field) is None for block in suspended for field in block.fields)


def tenant_or_current(name: str | None) -> str | None:
    return current.get().tenant if name is None else _text("tenant", name)


def leading(flight: str) -> AbstractContextManager[None]:
    return changed(ancestors=(*current.get().ancestors[-_MAX_ANCESTORS:], flight))


def changed(**fields: Any) -> AbstractContextManager[None]:
    return _Change(fields)


class _Change:
    """Not a @contextmanager, which writes to a passing exception and so breaks a frozen one."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def __enter__(self) -> None:
        for set_up in [*carriers]:
            if set_up():
                carriers.discard(set_up)
        if hasattr(self, "_token"):
            raise RuntimeError("this block has been entered before: make a new one for each `with`")
        self._before = current.get()
        self._inside = self._before._replace(**self.fields)
        self._token = current.set(self._inside)

    def __exit__(self, *_: object) -> None:
        try:
            current.reset(self._token)
        except ValueError:  # frameworks run each step of a generator in a copy of the context
            if current.get() is self._inside:
                current.set(self._before)
            else:
                warn_once(
                    "A `with tenant(...)` block ended in another context than it began in, so the "
                    "calls in between did not see it. See docs/frameworks.md."
                )


class _Identity(_Change):
    """A tenant's or a user's block."""

    def __enter__(self) -> None:
        super().__enter__()
        if (frame := sys._getframe(1)).f_code.co_flags & inspect.CO_GENERATOR and _is_step(frame):
            _in_generators[self] = frame

    def __exit__(self, *_: object) -> None:
        _in_generators.pop(self, None)
        super().__exit__()


def _is_step(frame: FrameType | None) -> bool:
    """Whether AnyIO runs this generator's step in a copy of the context, and throws that away."""
    while frame and (
        frame.f_code.co_flags & inspect.CO_GENERATOR
        or frame.f_globals.get("__name__") in ("contextlib", "starlette.concurrency")
    ):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("anyio.")


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what}() takes a string, not {type(value).__name__}: pass str(...)")
    return str.__str__(value)  # a StrEnum member names the same tenant as its value
