"""What stands in a key for a class that is passed as an argument, such as a reply's schema."""

import dataclasses
import inspect
import sys
import typing
from enum import Enum
from typing import Any

from cache_middleware.core import classes
from cache_middleware.core.codec import EncodingError

# These libraries add functions to the classes that they make.
_GENERATORS = ("collections", "enum", "pydantic")


def is_schema(value: Any) -> bool:
    """A class that declares fields or members, one of Python's own, or the like of `list[X]`."""
    if not isinstance(value, type):
        return typing.get_origin(value) is not None
    return _has_fields(value) or classes.package_of(value) in sys.stdlib_module_names


def outline(schema: Any, seen: list[type] | None = None) -> Any:
    """Its name, docstring and fields with their descriptions, and those of the classes in them."""
    seen = [] if seen is None else seen
    origin, parameters = classes.split_generic(schema)
    if origin is not None:
        return [outline(each, seen) for each in (origin, *parameters)]
    if not isinstance(schema, type):
        return _text(schema, is_named=bool(seen) and all(map(classes.is_importable, seen)))
    if schema in seen:
        return seen.index(schema)
    name = [schema.__module__, schema.__qualname__]
    is_named = classes.is_importable(schema) or schema.__module__ == "builtins"
    if not _has_fields(schema):
        return name if is_named else _refuse(schema)
    seen.append(schema)
    fields = classes.declared_fields(schema) or {}
    if classes.is_model(schema):
        hints = {name: field.annotation for name, field in fields.items()}
    else:
        hints = typing.get_type_hints(schema, include_extras=True)
    details = [
        fields,
        getattr(schema, "model_config", None),
        sorted(getattr(schema, "__required_keys__", ())),
        list(schema) if issubclass(schema, Enum) else None,
        [_own_attributes(base) for base in schema.__mro__ if not classes.is_importable(base)],
    ]
    nested = {name: outline(hint, seen) for name, hint in hints.items()}
    return [*name, _text([schema.__doc__, details], is_named), nested]


def _own_attributes(cls: type) -> list[Any]:
    """Classes that one function makes share a name, so only their contents tell them apart."""
    attributes: list[Any] = [cls.__qualname__]
    for name, value in vars(cls).items():
        if name.startswith("__") and not name.endswith("post_init__"):
            continue
        code = getattr(value, "fget", None) or getattr(value, "__func__", value)
        if inspect.isfunction(code):
            if classes.package_of(code) not in _GENERATORS:
                _refuse(cls)
        elif not name.startswith("_"):
            attributes.append((name, value))
    return attributes


def _text(value: Any, is_named: bool) -> str:
    """A function shows only as an address. That is enough in a class which its name identifies."""
    text, opaque = classes.ADDRESS.subn("", repr(value).replace(repr(dataclasses.MISSING), ""))
    if (opaque or "<lambda>" in text) and not is_named:
        raise EncodingError("a schema that holds a function, and is not at a module's top level")
    return text


def _has_fields(cls: type) -> bool:
    is_typed_dict = hasattr(cls, "__required_keys__")
    return is_typed_dict or issubclass(cls, Enum) or classes.declared_fields(cls) is not None


def _refuse(cls: type) -> typing.NoReturn:
    raise EncodingError(f"the class {cls.__qualname__}, which is not at a module's top level")
