"""From a call's arguments to SHA-256, over a canonical and typed msgpack encoding."""

import dataclasses
from collections import OrderedDict
from datetime import datetime
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any

from cache_middleware.core import codec
from cache_middleware.core.classes import declared_fields, is_model, module_of
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.objects import form_of
from cache_middleware.keys.schemas import is_schema, outline

_OBJECT = codec.type_marker("object")


def digest(*parts: Any, sort_keys: bool = False) -> str:
    """Equal for equal values of equal types, in any process. Raises EncodingError."""
    return sha256(canonical(list(parts), sort_keys)).hexdigest()


def short_digest(*parts: Any) -> str:
    """128 bits of `digest`, for names that only need to differ within one tenant."""
    return digest(*parts)[:32]


def canonical(value: Any, sort_keys: bool = False) -> bytes:
    if not sort_keys:
        return codec.pack(value, _describe)[0]
    try:
        return codec.pack(_with_sorted_keys(value), _describe_sorted)[0]
    except RecursionError:
        raise EncodingError("a value that is circular or too deep") from None


def _describe(value: Any) -> list[Any]:
    """Like the codec's, with sets in a fixed order and objects that need never be rebuilt."""
    cls = type(value)
    if cls is set or cls is frozenset:
        return [_OBJECT, cls.__name__, sorted(map(canonical, value))]
    if cls is datetime and (zone := value.tzinfo) and type(zone).__module__ != "datetime":
        name = getattr(zone, "key", None) or getattr(zone, "zone", None) or repr(zone)
        return [_OBJECT, "datetime", value.isoformat(), name]
    return codec.describe_listed(value) or [_OBJECT, *_identify(value)]


def _identify(value: Any) -> list[Any]:
    if is_schema(value):
        return ["schema", outline(value)]
    cls: type = type(value)
    return [module_of(cls), cls.__qualname__, _state(value)]


def _state(value: Any) -> list[Any]:
    """All that a body can see of an object. Stored keys depend on each of these layouts."""
    cls: type = type(value)
    if isinstance(value, Enum):
        return [value.name, value.value]
    if isinstance(value, PurePath):
        return [str(value)]
    if cls is OrderedDict:
        return list(value.items())
    if not (form := form_of(cls)):
        raise codec.unknown_type(cls)
    if is_model(cls):
        private = getattr(value, "__pydantic_private__", None)
        return [vars(value), value.model_fields_set, value.model_extra, private]
    if dataclasses.is_dataclass(cls) and not isinstance(value, str | tuple):
        names = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
        fields = {name: getattr(value, name) for name in names}
        attributes, slots = form.parts(value)
        return [fields | attributes | slots]
    return [list(declared_fields(cls) or ()), *form.parts(value)]


def _describe_sorted(value: Any) -> list[Any]:
    return [_with_sorted_keys(part) for part in _describe(value)]


def _with_sorted_keys(value: Any) -> Any:
    if type(value) is list:
        return [_with_sorted_keys(item) for item in value]
    if type(value) is dict:
        order = None if set(map(type, value)) == {str} else canonical
        return {key: _with_sorted_keys(value[key]) for key in sorted(value, key=order)}
    return value
