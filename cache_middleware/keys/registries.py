"""Where the things in a module's registries come from."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType
from typing import Any

_DEEPEST = 3  # as in a registry object's dict of tools, each of which holds a function
_MOST_MEMBERS = 1000
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, type(sys)})


def registrants(module: str) -> set[str]:
    """The modules of the functions, classes and objects that its containers hold now."""
    scope = getattr(sys.modules.get(module), "__dict__", {})
    held = [value for name, value in list(scope.items()) if not name.startswith("__")]
    # By `type`, since `isinstance` makes a lazy proxy evaluate itself.
    own = (each for each in held if type(each) is not FunctionType and _is_own(each, module))
    return {name for each in own for name in _homes(members(each), _DEEPEST)} - {module}


def _is_own(value: Any, module: str) -> bool:
    """A library's object, such as the Celery app, holds much that no body uses."""
    cls = value if issubclass(type(value), type) else type(value)
    return cls.__module__ in (module, "builtins", "collections")


def _homes(values: Iterable[Any], depth: int) -> Iterator[str]:
    for value in values:
        kind = type(value)
        if kind is FunctionType or issubclass(kind, type):
            yield str(value.__module__)
        elif kind not in _PLAIN:
            yield str(kind.__module__)
            if depth > 1:
                yield from _homes(members(value), depth - 1)


def members(value: Any) -> list[Any]:
    """Without running any of its code."""
    kind = type(value)
    if issubclass(kind, type):
        return [each for each in list(vars(value).values()) if type(each) in (dict, list, set)]
    if kind not in _PLAIN:
        with suppress(AttributeError, RuntimeError):  # it has no attributes, or is being changed
            if issubclass(kind, dict):
                return [*islice(dict.values(value), _MOST_MEMBERS)]
            if kind in (list, tuple, set, frozenset):
                return [*islice(value, _MOST_MEMBERS)]
            return [*object.__getattribute__(value, "__dict__").values()]
    return []
