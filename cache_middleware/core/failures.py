"""A leader's error, carried to its followers without pickle and without any import."""

import sys
from typing import Any

from cache_middleware.core import codec
from cache_middleware.core.codec import DecodingError, EncodingError
from cache_middleware.core.errors import is_interruption


def encode_error(error: BaseException) -> bytes:
    """Raises EncodingError unless a follower would get an error that is just like this one."""
    cls = type(error)
    try:
        _, args, *state = _builtin_base(cls).__reduce__(error)
        encoded = codec.encode([cls.__module__, cls.__qualname__, args, *state])
        copy = rebuild_error(encoded)
        is_faithful = type(copy) is cls and (str(copy), copy.args) == (str(error), error.args)
    except Exception as problem:
        if is_interruption(problem):
            raise
        is_faithful = False
    if not is_faithful or any(vars(base).get("__slots__") for base in cls.__mro__):
        raise EncodingError(f"an error of type {cls.__module__}.{cls.__qualname__}")
    return encoded


def rebuild_error(encoded: bytes) -> Exception:
    """The class's own __init__ never runs: its parameters may not be the error's args."""
    try:
        module, name, args, *state = codec.decode(encoded)
        cls: Any = sys.modules[module]
        for part in name.split("."):
            cls = vars(cls)[part]
        if not issubclass(cls, Exception):
            raise TypeError(name)
        base = _builtin_base(cls)
        error: Exception = base.__new__(cls, *args)
        base.__init__(error, *args)
        for attribute, value in dict(*state).items():
            object.__setattr__(error, attribute, value)
    except (KeyError, TypeError, ValueError, AttributeError) as problem:
        raise DecodingError("the error's class is not imported here") from problem
    return error


def _builtin_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")
