"""What travels with a call: its tenant, its session and how it may use the cache."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

Mode = Literal["refresh", "bypass"]

# A task that starts its own successor would otherwise grow its header for ever.
_MAX_ANCESTORS = 16


class CallContext(NamedTuple):
    tenant: str | None = None
    session: str | None = None
    mode: Mode | None = None
    # The flights that this call's ancestors lead. Following one of them would deadlock.
    ancestors: tuple[str, ...] = ()


current: ContextVar[CallContext] = ContextVar("cache_middleware", default=CallContext())  # noqa: B039


def tenant(name: str) -> AbstractContextManager[None]:
    """Make the calls in the block, and every task that they start, belong to a tenant."""
    return changed(tenant=_text("tenant", name))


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
        if hasattr(self, "_token"):
            raise RuntimeError("this block has been entered before: make a new one for each `with`")
        self._token = current.set(current.get()._replace(**self._fields))

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what}() takes a string, not {type(value).__name__}: pass str(...)")
    return str.__str__(value)  # a StrEnum member names the same tenant as its value
