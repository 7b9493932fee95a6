"""The errors that users meet, and the warning that replaces one on a task's way."""

import logging
import time

logger = logging.getLogger("cache_middleware")

_WARN_AGAIN_AFTER = 3600.0
_MAX_REMEMBERED_WARNINGS = 1000
_warned_at: dict[str, float] = {}


class CacheError(Exception):
    """Base of every error that this package raises."""


class ConfigurationError(CacheError, ValueError):
    """An option or a setting is wrong. The message names it and says what to change."""


class CacheUnavailableError(CacheError):
    """The cache server did not do what was asked. Tasks never see this; invalidations do."""

    @property
    def advice(self) -> str:
        return f"the cache server did not complete this ({self}). Try `celery cache doctor`"


class RequestError(CacheError):
    """An operator asked for something that is incomplete or does not exist."""


class NoTenantError(CacheError):
    """Something that works within one tenant was asked for outside all of them."""

    def __str__(self) -> str:
        return "there is no tenant: use `with tenant(name)`, or set task_cache_default_tenant"


class StreamError(CacheError):
    """A call's chunks cannot be read to their end. The call's result is not affected."""

    def __str__(self) -> str:
        return f"the stream is incomplete: {super().__str__()}"


class WorkerKillerError(CacheError):
    """The final state of a call that was delivered again and again, and crashed every time."""


def warn_once(message: str) -> None:
    """Log a message at most once an hour in this process. It must hold no prompt or result."""
    now = time.monotonic()
    if now < _warned_at.get(message, -_WARN_AGAIN_AFTER) + _WARN_AGAIN_AFTER:
        return
    if len(_warned_at) >= _MAX_REMEMBERED_WARNINGS:
        _warned_at.clear()
    _warned_at[message] = now
    logger.warning("%s", message)


def is_interruption(error: BaseException) -> bool:
    """Whether the worker raised this to stop a task, so that no handler here may swallow it."""
    return not isinstance(error, Exception) or type(error).__name__ == "SoftTimeLimitExceeded"
