"""The policies: how much of a call's result is shared, and for how long."""

import random
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError

Seconds = float | timedelta
Scope = Literal["user", "tenant", "global"]


class KeyOptions(TypedDict, total=False):
    ignore: Iterable[str]
    vary: Callable[..., Any] | None
    version: str | int | None
    sort_keys: bool
    key: Callable[..., Any] | None
    each: str | None
    scope: Scope
    skip_decorators: bool


class EntryOptions(KeyOptions, total=False):
    tags: Iterable[str]
    cache_if: Callable[[Any], object] | None
    stale_while_refresh: Seconds
    stale_if_error: Seconds
    cache_errors: Mapping[type[Exception], Seconds] | None
    jitter: float


class SingleFlight:
    """Concurrent equal calls share one run. For reads: a follower gets a run that began earlier.

    ignore: arguments left out of the key.
    vary: a function of the call's arguments whose value joins the key, such as a file's mtime.
        It runs where the body runs, so the task takes no shortcut at the caller.
    version: replaces the default, a digest of the code and settings behind the function.
    sort_keys: the order of dict keys does not matter to this function.
    key: a function of the call's arguments whose value stands for them in the key.
    each: names an argument that is a list, whose items are cached one by one. The body gets the
        missing ones, and returns a list as long. The other options then see one item.
    scope: who shares a result: one user, where the call has one; the tenant; or everybody.
    skip_decorators: the function's own decorators need not run on a hit.
    """

    ttl: float | Callable[[Any], Seconds] = 0
    tags: tuple[str, ...] = ()
    cache_if: Callable[[Any], object] | None = None
    stale_while_refresh: float = 0
    stale_if_error: float = 0
    cache_errors: Mapping[type[Exception], float] = {}
    jitter: float = 0

    def __init__(
        self,
        ignore: Iterable[str] = (),
        vary: Callable[..., Any] | None = None,
        version: str | int | None = None,
        sort_keys: bool = False,
        *,
        key: Callable[..., Any] | None = None,
        each: str | None = None,
        scope: Scope = "user",
        skip_decorators: bool = False,
    ) -> None:
        if not isinstance(version, str | int | None):
            raise ConfigurationError(f"version must be a string or a whole number, not {version!r}")
        if scope not in ("user", "tenant", "global"):
            raise ConfigurationError(f"scope must be 'user', 'tenant' or 'global', not {scope!r}")
        self.ignore = checks.strings("ignore", ignore)
        self.vary = checks.function("vary", vary)
        self.version = version
        self.sort_keys = checks.flag("sort_keys", sort_keys)
        self.key = checks.function("key", key)
        self.each = None if each is None else checks.text("each", each)
        self.scope = scope
        self.skip_decorators = checks.flag("skip_decorators", skip_decorators)

    def lifetime(self, value: Any) -> float:
        """Seconds for which a result may be stored. Raises what `cache_if` or `ttl` raises."""
        if self.cache_if and not self.cache_if(value):
            return 0
        ttl = checks.seconds("ttl", self.ttl(value), least=0) if callable(self.ttl) else self.ttl
        return self._jittered(ttl)

    def error_lifetime(self, error: BaseException) -> float:
        """Seconds for which an error is remembered. Its nearest listed class decides."""
        listed = (self.cache_errors[cls] for cls in type(error).__mro__ if cls in self.cache_errors)
        return self._jittered(next(listed, 0))

    def _jittered(self, seconds: float) -> float:
        return seconds * (1 - self.jitter * _random.random()) if self.jitter else seconds

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(options)})"


class Exact(SingleFlight):
    """Single-flight, and the result answers equal calls for `ttl` seconds.

    ttl: seconds, or a function of the result that gives them. Its zero stores nothing.
    tags: templates such as "doc:{doc_id}", for `Cache.invalidate_tag`.
    cache_if: a function of the result that refuses, say, empty answers.
    stale_while_refresh: for this long after `ttl`, callers get the old value while it is renewed.
    stale_if_error: for this long after `ttl`, the old value answers a call whose run has failed.
    cache_errors: the errors to remember, and for how long.
    jitter: shortens each lifetime by a random share, up to this.
    """

    def __init__(
        self,
        ttl: Seconds | Callable[[Any], Seconds] = 300,
        tags: Iterable[str] = (),
        cache_if: Callable[[Any], object] | None = None,
        *,
        stale_while_refresh: Seconds = 0,
        stale_if_error: Seconds = 0,
        cache_errors: Mapping[type[Exception], Seconds] | None = None,
        jitter: float = 0,
        **options: Unpack[KeyOptions],
    ) -> None:
        super().__init__(**options)
        self.ttl = ttl if callable(ttl) else checks.seconds("ttl", ttl)
        self.tags = checks.strings("tags", tags)
        self.cache_if = checks.function("cache_if", cache_if)
        self.stale_while_refresh = checks.seconds("stale_while_refresh", stale_while_refresh, 0)
        self.stale_if_error = checks.seconds("stale_if_error", stale_if_error, 0)
        self.cache_errors = _error_lifetimes({} if cache_errors is None else cache_errors)
        self.jitter = 0 if jitter == 0 else checks.fraction("jitter", jitter)


_random = random.SystemRandom()  # leaves the sequence of an app that seeds `random` alone


def _error_lifetimes(given: object) -> dict[type[Exception], float]:
    if not isinstance(given, Mapping) or not all(
        isinstance(cls, type) and issubclass(cls, Exception) for cls in given
    ):
        raise ConfigurationError(f"cache_errors must map error classes to seconds, not {given!r}")
    return {
        cls: checks.seconds(f"cache_errors[{cls.__name__}]", seconds, least=0)
        for cls, seconds in given.items()
    }
