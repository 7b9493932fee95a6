"""Names a class so that another process can find it among what it has already imported.

A name holds a digest of the class's fields, so a class that has changed is not found.
"""

import dataclasses
import inspect
import re
import sys
import types
import typing
from enum import Enum
from functools import lru_cache, reduce
from hashlib import sha256
from operator import or_
from typing import Any

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

# From Python 3.14 on, annotations are evaluated on demand, unless they are asked for as text.
_AS_TEXT: dict[str, Any] = {"format": 4} if sys.version_info >= (3, 14) else {}


def name_of(cls: Any) -> list[Any]:
    """Also of the parameters of a generic model, which need not be classes."""
    origin, parameters = split_generic(cls)
    if origin is not None:
        return [name_of(origin), [name_of(each) for each in parameters]]
    if cls is None or cls is types.NoneType:
        return []
    shape = _shape(cls) if isinstance(cls, type) else b""
    return [module_of(cls), getattr(cls, "__qualname__", cls.__name__), shape]


def module_of(cls: Any) -> str:
    """The same on every Python: 3.13 alone keeps paths in a private module."""
    return "pathlib" if cls.__module__ == "pathlib._local" else str(cls.__module__)


def package_of(definition: Any) -> str:
    """The top-level package of a class or a function."""
    return str(definition.__module__).partition(".")[0]


def packages_of(cls: type) -> list[str]:
    """Those of a class and its bases, nearest first. They tell a library with no import of it."""
    return [package_of(base) for base in cls.__mro__]


def find(name: list[Any]) -> Any:
    """Raises LookupError if the class is not imported here, or has changed."""
    match name:
        case [str(module), str(qualified), shape]:
            cls = imported(module, qualified)
            if isinstance(cls, type) and _shape(cls) != shape:
                raise LookupError(f"{module}.{qualified} has changed")
            return cls
        case [origin, parameters]:
            generic, found = find(origin), tuple(map(find, parameters))
            return reduce(or_, found) if generic is types.UnionType else generic[found]
    return types.NoneType


def imported(module: str, qualified_name: str) -> Any:
    """Reads `vars`, since a module's `__getattr__` may import."""
    try:
        found: Any = sys.modules[module]
        for part in qualified_name.split("."):
            found = vars(found)[part]
    except (KeyError, TypeError):
        raise LookupError(f"{module}.{qualified_name} is not imported here") from None
    return found


def is_importable(cls: type) -> bool:
    """False for a class that a function has made, which may share its name with others."""
    try:
        found = find(name_of(cls))
    except (LookupError, AttributeError, TypeError):
        return False
    origin, parameters = split_generic(cls)  # pydantic may make `Page[int]` more than once
    return found is cls if origin is None else split_generic(found) == (origin, parameters)


def split_generic(cls: Any) -> tuple[Any, tuple[Any, ...]]:
    """`list[int]` gives `list` and `(int,)`. What is not generic has the origin None."""
    if generic := getattr(cls, "__dict__", {}).get("__pydantic_generic_metadata__"):
        return generic["origin"], generic["args"]
    return None if isinstance(cls, type) else typing.get_origin(cls), typing.get_args(cls)


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_validator__") and hasattr(cls, "model_fields_set")


def declared_fields(cls: Any) -> dict[str, Any] | None:
    """Each field's name and its library's record of it. None if the class declares no fields."""
    if is_model(cls):
        return dict(cls.model_fields)
    if dataclasses.is_dataclass(cls):
        return {field.name: field for field in dataclasses.fields(cls)}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: field for field in cls.__attrs_attrs__}
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        named: Any = cls
        return {
            name: types.SimpleNamespace(default=named._field_defaults.get(name, ...))
            for name in named._fields
        }
    return None


@lru_cache(maxsize=4096)
def _shape(cls: type) -> bytes:
    if issubclass(cls, Enum):
        facts: list[Any] = [(name, each.value) for name, each in cls.__members__.items()]
    elif (fields := declared_fields(cls)) is not None:
        facts = [(name, field.default) for name, field in fields.items()]
        facts += filter(None, (inspect.get_annotations(base, **_AS_TEXT) for base in cls.__mro__))
    else:
        facts = []
    return sha256(ADDRESS.sub("", ascii(facts)).encode()).digest()[:8]
