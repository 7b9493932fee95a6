"""A leader's error, carried to its followers without pickle and without any import."""

import gc
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from cache_middleware.core import classes, codec, http_parts
from cache_middleware.core.codec import DecodingError, EncodingError
from cache_middleware.core.errors import is_interruption
from cache_middleware.core.redaction import Redactor

# Their errors hold requests and connections, and may quote a credential.
_CLIENTS = frozenset(
    {"anthropic", "botocore", "httpcore", "httpcore2", "litellm", "openai", "urllib3"}
    | http_parts.PACKAGES
)
_BOTOCORE_FACTORY = "botocore.errorfactory"


def encode_error(error: BaseException) -> bytes:
    """Raises EncodingError unless a follower would get an error that is just like this one.

    If it comes from an HTTP client, the follower's lacks the credentials and the request's body.
    """
    cls = type(error)
    try:
        related = list(_related(error, set()))
        if any(_is_of_client(type(each)) for each in related):
            redactor = Redactor(http_parts.secrets_of(related))
            encoded = codec.encode(
                redactor.clean(_parts(error)), lambda part: _describe(part, redactor)
            )
            copy = rebuild_error(encoded)
            is_faithful = isinstance(copy, cls) and str(copy) == redactor.clean(str(error))
        else:
            encoded = codec.encode(_parts(error))
            copy = rebuild_error(encoded)
            is_faithful = type(copy) is cls and (str(copy), copy.args) == (str(error), error.args)
    except Exception as problem:
        if is_interruption(problem):
            raise
        is_faithful = False
    if not is_faithful:
        raise EncodingError(f"an error of type {cls.__module__}.{cls.__qualname__}")
    return encoded


def rebuild_error(encoded: bytes) -> Exception:
    try:
        return _build(*codec.decode(encoded))
    except (LookupError, TypeError, ValueError, AttributeError) as problem:
        raise DecodingError("the error's class is not imported here") from problem


def _parts(error: BaseException) -> list[Any]:
    cls = type(error)
    if any(vars(base).get("__slots__") for base in cls.__mro__):
        raise codec.unknown_type(cls)
    _, args, *state = _builtin_base(cls).__reduce__(error)
    return [cls.__module__, cls.__qualname__, args, *state]


def _build(module: str, name: str, args: tuple[Any, ...], state: Any = ()) -> Exception:
    """The class's own __init__ never runs: its parameters may not be the error's args."""
    cls = _botocore_class(name) if module == _BOTOCORE_FACTORY else classes.imported(module, name)
    if not issubclass(cls, Exception):
        raise TypeError(name)
    base = _builtin_base(cls)
    error: Exception = base.__new__(cls, *args)
    base.__init__(error, *args)
    for attribute, value in dict(state).items():
        object.__setattr__(error, attribute, value)
    return error


def _describe(part: Any, redactor: Redactor) -> list[Any]:
    if isinstance(part, Exception):
        description = [_ERROR, *_parts(part)]
    elif known := http_parts.describe(part):
        description = known
    else:
        try:
            description = codec.describe(part)
        except EncodingError:
            if not _is_of_client(type(part)):
                raise
            description = [_LEFT_OUT]  # a connection, its pool or the like
    return [description[0], *map(redactor.clean, description[1:])]


def _related(error: Any, seen: set[int]) -> Iterator[Any]:
    """The error, the errors that led to it, and all that each of them holds directly."""
    if id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseException):
            for part in (error.__cause__, error.__context__, *error.args, *vars(error).values()):
                yield from _related(part, seen)


def _is_of_client(cls: type) -> bool:
    return not _CLIENTS.isdisjoint(classes.packages_of(cls))


def _builtin_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _botocore_class(name: str) -> type:
    """Each botocore session makes error classes of its own. This one is caught as any of them."""
    root = sys.modules["botocore.exceptions"].ClientError
    kinds = sys.modules["botocore.client"].BaseClient.__subclasses__()
    for client in gc.get_referrers(*kinds):
        if issubclass(type(client), tuple(kinds)):
            client.exceptions  # noqa: B018 (made on first use, which an `except` clause may be)
    namesakes = [
        cls
        for cls in root.__subclasses__()
        if (cls.__module__, cls.__name__) == (_BOTOCORE_FACTORY, name)
    ]
    return namesakes[0] if len(namesakes) == 1 else _heir(name, *namesakes or [root])


@lru_cache(maxsize=64)
def _heir(name: str, *bases: type) -> type:
    return type(name, bases, {"__module__": _BOTOCORE_FACTORY})


_ERROR = codec.built_by("error", _build)
_LEFT_OUT = codec.built_by("left out", lambda: None)
