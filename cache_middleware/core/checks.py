"""Checks of options and settings. Each takes the name to blame and returns the clean value."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NoReturn

from cache_middleware.core.errors import ConfigurationError

_TEN_YEARS = 10 * 365 * 86_400


def seconds(name: str, value: object, least: float = 0.001) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        _refuse(name, "a number of seconds or a timedelta", value)
    if not least <= number <= _TEN_YEARS:
        _refuse(name, f"between {least:g} seconds and ten years", value)
    return float(number)


def count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**53:
        _refuse(name, "a whole number, zero or more", value)
    return value


def fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        _refuse(name, "a number above 0 and at most 1", value)
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        _refuse(name, "True or False", value)
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        _refuse(name, "a string", value)
    return str.__str__(value)


def strings(name: str, value: object) -> tuple[str, ...]:
    """One string counts as a list of one, not as its letters."""
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in items):
        _refuse(name, "a list of strings", value)
    return items


def function(name: str, value: object) -> Callable[..., Any] | None:
    if value is not None and not callable(value):
        _refuse(name, "a function", value)
    return value


def _refuse(name: str, wanted: str, value: object) -> NoReturn:
    raise ConfigurationError(f"{name} must be {wanted}, not {value!r}")
