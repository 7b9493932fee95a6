"""Binds a call's arguments to its parameters, and digests them."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from inspect import Parameter
from typing import Any

from cache_middleware.core.codec import EncodingError
from cache_middleware.keys.digests import canonical

Arguments = dict[str, Any]

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Parameters:
    """Binds a task's arguments to its parameters and digests them.

    An argument that equals its default is left out of the digest, and `defaults` goes into the
    version instead. That is as exact as applying the defaults, and cheaper.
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

    def digest(self, tenant: str | None, task: str, passed: Arguments) -> str:
        parts: list[Any] = [tenant, task]
        for name in sorted(passed):
            value = passed[name]
            if name == self.extra_keywords:
                value = {key: each for key, each in value.items() if key not in self._ignore}
                if not value:
                    continue
            if name in self._ignore or (
                name in self._default_values and self._is_omitted(name, value)
            ):
                continue
            parts += name, value
        return sha256(canonical(parts, self._sort_keys)).hexdigest()

    def _is_omitted(self, name: str, value: Any) -> bool:
        default = self._default_values[name]
        if value is default or name not in self.defaults:
            return value is default
        return (
            type(value) is type(default)
            and canonical(value, self._sort_keys) == self.defaults[name]
        )
