"""What travels with a call: its tenant, its user, its session and how it may use the cache."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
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
    # The running task's headers, by their names in a key. Whatever it calls can read them too.
    headers: Mapping[str, Any] = {}


current: ContextVar[CallContext] = ContextVar("cache_middleware", default=CallContext())  # noqa: B039

# The ids of the running call's span, which its flight and entry keep for others to link to.
span: ContextVar[str | None] = ContextVar("cache_middleware_span", default=None)


# Called as a block begins, until it returns True: it sets up whatever carries contexts elsewhere.
set_up_carrier: Callable[[], bool] | None = None


def tenant(name: str) -> AbstractContextManager[None]:
    """Make the calls in the block, and every task that they start, belong to a tenant."""
    return changed(tenant=_text("tenant", name))


def user(id: str) -> AbstractContextManager[None]:
    """Make the calls in the block, and every task that they start, private to one end user."""
    return changed(user=_text("user", id))


def session(id: str) -> AbstractContextManager[None]:
    """Mark the calls in the block as one conversation, for the provider's prompt cache."""
    return changed(session=_text("session", id))


def refresh() -> AbstractContextManager[None]:
    """Make the calls in the block run their body and replace what was stored."""
    return changed(mode="refresh")


def bypass() -> AbstractContextManager[None]:
    """Make the calls in the block neither read, join nor store."""
    return changed(mode="bypass")


def tenant_or_current(name: str | None) -> str | None:
    return current.get().tenant if name is None else _text("tenant", name)


def leading(flight: str) -> AbstractContextManager[None]:
    return changed(ancestors=(*current.get().ancestors[-_MAX_ANCESTORS:], flight))


def changed(**fields: Any) -> AbstractContextManager[None]:
    return _Change(fields)


class _Change:
    """Not a @contextmanager, which writes to a passing exception and so breaks a frozen one."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __enter__(self) -> None:
        global set_up_carrier
        if (set_up := set_up_carrier) and set_up():
            set_up_carrier = None
        if hasattr(self, "_token"):
            raise RuntimeError("this block has been entered before: make a new one for each `with`")
        self._before = current.get()
        self._inside = self._before._replace(**self._fields)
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


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what}() takes a string, not {type(value).__name__}: pass str(...)")
    return str.__str__(value)  # a StrEnum member names the same tenant as its value
