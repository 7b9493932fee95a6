"""Takes apart and rebuilds the objects that need no registration. It imports no library.

No `__init__` or validator runs on the way back: the object gets the very state that it had.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any, NamedTuple

from cache_middleware.core import frames
from cache_middleware.core.classes import declared_fields, package_of


class Form(NamedTuple):
    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]


@lru_cache(maxsize=4096)
def form_of(cls: Any) -> Form | None:
    """None unless all the state of such an object is known."""
    package = package_of(cls)
    if issubclass(cls, Enum):
        return Form(_member_parts, partial(_build_member, cls))
    if (issubclass(cls, PurePath) and package == "pathlib") or (
        cls.__module__ == "pydantic.networks" and hasattr(cls, "unicode_string")
    ):
        return Form(lambda value: [str(value)], cls)
    if (package, cls.__name__) == ("pydantic_core", "TzInfo"):
        return Form(lambda zone: [zone.utcoffset(None) // timedelta(seconds=1)], cls)
    if package == "pandas" and cls.__name__ in frames.FORMS:
        parts, build = frames.FORMS[cls.__name__]
        return Form(parts, partial(build, cls))
    if package != "numpy" and (issubclass(cls, str) or declared_fields(cls) is not None):
        return _record_form(cls)
    return None


def _member_parts(member: Enum) -> list[Any]:
    """A combination of flags has no name of its own."""
    return [member.name] if member.name in type(member).__members__ else [None, member.value]


def _build_member(cls: type[Enum], name: str | None, value: Any = None) -> Enum:
    return cls(value) if name is None else cls[name]


def _record_form(cls: type) -> Form | None:
    """A record's state is its `__dict__`, its slots, and what it holds as a string or a tuple."""
    base: Any = next((each for each in (str, tuple) if issubclass(cls, each)), object)
    if hasattr(cls, "__del__"):  # it owns something outside itself
        return None
    try:
        base.__new__(cls)
    except TypeError:  # another base, such as dict, keeps state of its own
        return None
    slots = {
        name: slot
        for owner in reversed(cls.__mro__)
        for name, slot in vars(owner).items()
        if type(slot) is MemberDescriptorType and name != "__weakref__"
    }

    def parts(value: Any) -> list[Any]:
        filled = {}
        for name, slot in slots.items():
            with suppress(AttributeError):
                filled[name] = slot.__get__(value)
        attributes = dict(vars(value)) if cls.__dictoffset__ else {}
        if base is object:
            return [attributes, filled]
        return [attributes, filled, str.__str__(value) if base is str else [*base.__iter__(value)]]

    def build(attributes: dict[str, Any], filled: dict[str, Any], *content: Any) -> Any:
        value = base.__new__(cls, *content)
        if attributes:
            vars(value).update(attributes)
        for name, part in filled.items():
            slots[name].__set__(value, part)
        return value

    return Form(parts, build)
