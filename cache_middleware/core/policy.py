"""The values of the task option `cache=`. Each checks its options when it is made."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError


class KeyOptions(TypedDict, total=False):
    ignore: Iterable[str]
    vary: Callable[..., Any] | None
    version: str | int | None
    sort_keys: bool


class EntryOptions(KeyOptions, total=False):
    tags: Iterable[str]
    cache_if: Callable[[Any], object] | None


class SingleFlight:
    """Concurrent equal calls share one run. For reads: a follower gets a run that began earlier.

    ignore: arguments left out of the key.
    vary: a function of the call's arguments whose value joins the key, such as a file's mtime.
        It runs where the body runs, so the task takes no shortcut at the caller.
    version: replaces the default, a fingerprint of the task's code.
    sort_keys: the order of dict keys does not matter to this task.
    """

    ttl: float = 0
    tags: tuple[str, ...] = ()
    cache_if: Callable[[Any], object] | None = None

    def __init__(
        self,
        ignore: Iterable[str] = (),
        vary: Callable[..., Any] | None = None,
        version: str | int | None = None,
        sort_keys: bool = False,
    ) -> None:
        if not isinstance(version, str | int | None):
            raise ConfigurationError(f"version must be a string or a whole number, not {version!r}")
        self.ignore = checks.strings("ignore", ignore)
        self.vary = checks.function("vary", vary)
        self.version = version
        self.sort_keys = checks.flag("sort_keys", sort_keys)

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(options)})"


class Exact(SingleFlight):
    """Single-flight, and the result answers equal calls for `ttl` seconds.

    tags: templates such as "doc:{doc_id}", for `TaskCache.invalidate_tag`.
    cache_if: a function of the result that refuses empty or cut-off answers.
    """

    def __init__(
        self,
        ttl: float | timedelta = 300,
        tags: Iterable[str] = (),
        cache_if: Callable[[Any], object] | None = None,
        **options: Unpack[KeyOptions],
    ) -> None:
        super().__init__(**options)
        self.ttl = checks.seconds("ttl", ttl)
        self.tags = checks.strings("tags", tags)
        self.cache_if = checks.function("cache_if", cache_if)
