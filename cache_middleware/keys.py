"""From a call's arguments to SHA-256, over a canonical and typed msgpack encoding."""

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from hashlib import sha256
from inspect import Parameter
from pathlib import PurePath
from typing import Any

from cache_middleware import codec
from cache_middleware.codec import EncodingError

Arguments = dict[str, Any]

_OBJECT = codec.type_marker("object")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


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


class Parameters:
    """Binds a task's arguments to its parameters and digests them.

    An argument that equals its default is left out of the digest, and `defaults` goes into the
    version instead. That is as exact as applying the defaults, and it lets code from before a
    default was added or changed still name the call to invalidate it.
    """

    def __init__(self, signature: inspect.Signature, ignore: Collection[str], sort_keys: bool):
        self.signature = signature
        self._ignore, self._sort_keys = frozenset(ignore), sort_keys
        everything = signature.parameters.values()
        self.named = [each.name for each in everything if each.kind not in _VARIADIC]
        self.extra_keywords = next(
            (each.name for each in everything if each.kind is Parameter.VAR_KEYWORD), None
        )
        self._positional = [e.name for e in everything if e.kind is e.POSITIONAL_OR_KEYWORD]
        self._is_simple = all(each.kind is not each.POSITIONAL_ONLY for each in everything)
        self._names = frozenset(self.named)
        self._default_values = {e.name: e.default for e in everything if e.default is not e.empty}
        self._required = self._names - self._default_values.keys()
        self.defaults: dict[str, bytes] = {}
        for name, value in self._default_values.items():
            with suppress(EncodingError):  # a sentinel, which only identity can recognise
                if name not in self._ignore:
                    self.defaults[name] = canonical(value, sort_keys)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments that were passed, by name. Raises TypeError as the call would."""
        if self._is_simple:  # Signature.bind takes five times as long
            passed = dict(zip(self._positional, args, strict=False), **kwargs)
            names = passed.keys()
            if len(passed) == len(args) + len(kwargs) and self._required <= names <= self._names:
                return passed
        return dict(self.signature.bind(*args, **kwargs).arguments)

    def with_defaults(self, passed: Arguments) -> Arguments:
        return self._default_values | passed

    def digest(self, tenant: str, task: str, passed: Arguments, omit_defaults: bool = True) -> str:
        parts: list[Any] = [tenant, task]
        for name in sorted(passed):
            value = passed[name]
            if name == self.extra_keywords:
                value = {key: each for key, each in value.items() if key not in self._ignore}
                if not value:
                    continue
            if name in self._ignore or (
                name in self._default_values and self._is_omitted(name, value, omit_defaults)
            ):
                continue
            parts += name, value
        return sha256(canonical(parts, self._sort_keys)).hexdigest()

    def _is_omitted(self, name: str, value: Any, omit_defaults: bool) -> bool:
        default = self._default_values[name]
        if name not in self.defaults:
            return value is default
        return (
            omit_defaults
            and type(value) is type(default)
            and canonical(value, self._sort_keys) == self.defaults[name]
        )


def _describe(value: Any) -> list[Any]:
    """Like the codec's, with sets in a fixed order and objects that need never be rebuilt."""
    cls = type(value)
    if cls is set or cls is frozenset:
        return [_OBJECT, cls.__name__, sorted(map(canonical, value))]
    if cls is datetime and (zone := value.tzinfo) and type(zone).__module__ != "datetime":
        name = getattr(zone, "key", None) or getattr(zone, "zone", None) or repr(zone)
        return [_OBJECT, "datetime", value.isoformat(), name]
    try:
        return codec.describe(value)
    except EncodingError:
        state = _state(value)
        if state is None:
            raise
        return [_OBJECT, cls.__module__, cls.__qualname__, state]


def _state(value: Any) -> list[Any] | None:
    """All that a body can see of an object, for the kinds where that is known."""
    if isinstance(value, Enum):
        return [value.name, value.value]
    if isinstance(value, PurePath):
        return [str(value)]
    if type(value) is OrderedDict:
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields") and not hasattr(value, "__dict__"):
        return list(value)
    if hasattr(type(value), "__pydantic_validator__") and hasattr(value, "model_fields_set"):
        private = getattr(value, "__pydantic_private__", None)
        return [vars(value), value.model_fields_set, value.model_extra, private]
    if dataclasses.is_dataclass(type(value)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [fields | getattr(value, "__dict__", {})]
    return None


def _describe_sorted(value: Any) -> list[Any]:
    return [_with_sorted_keys(part) for part in _describe(value)]


def _with_sorted_keys(value: Any) -> Any:
    if type(value) is list:
        return [_with_sorted_keys(item) for item in value]
    if type(value) is dict:
        order = None if set(map(type, value)) == {str} else canonical
        return {key: _with_sorted_keys(value[key]) for key in sorted(value, key=order)}
    return value
