"""What a function holds that no file shows: its closure, its defaults and its bound object."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from cache_middleware.core.classes import package_of
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import warn_once
from cache_middleware.keys.bytecode import Summary
from cache_middleware.keys.decorators import closure_of, is_wrapt, without_harmless
from cache_middleware.keys.digests import canonical
from cache_middleware.keys.environment import is_credential, without_password
from cache_middleware.keys.files import THIS_PROCESS
from cache_middleware.keys.modules import Module, Project, module_name

_MOST_OBJECTS = 50_000
_DEEPEST = 60
_SCALARS = (type(None), bool, int, float, complex, bytes)
_OF_THE_PROCESS = ("pid", "_pid", "_pool_id")  # as in the connection pools of clients
_METHODS = (FunctionType, staticmethod, classmethod, property)
_IMMUTABLE_TYPE = 1 << 8  # the flag of classes that are written in C
# Their state changes as the process runs, and says nothing of a task's answers.
_PLUMBING = frozenset(
    {"celery", "kombu", "cache_middleware", "flask", "logging", "threading", "_thread", "queue"}
    | {"_contextvars", "concurrent", "asyncio", "weakref", "_abc", "werkzeug", "multiprocessing"}
)
_kept_alive: list[Any] = []  # so that no other object gets the same id


class Captured:
    """Describes values in plain data that is equal in every process and every folder.

    On the way it gathers the modules whose code they hold, and the code that has no file.
    """

    def __init__(
        self, project: Project, root: Path, with_credentials: bool, with_code: bool = True
    ) -> None:
        self._with_code = with_code
        self.modules: set[Module] = set()
        self.unfiled: list[Summary] = []
        self.strings: list[str] = []
        self._project, self._root, self._with_credentials = project, root, with_credentials
        self._seen: dict[int, tuple[int, Any]] = {}
        self._depth = 0
        self._is_in_library = False

    def describe(self, value: Any) -> Any:
        value = without_harmless(value)  # a tracing library may add its wrapper in workers alone
        kind = type(value)  # never isinstance: a lazy proxy would evaluate itself
        if kind in _SCALARS:
            return value
        if kind is str or issubclass(kind, PurePath):
            return self._text(str(value))
        if kind not in (tuple, MethodType):  # whether equal ones are one object is chance
            if id(value) in self._seen:
                return ["again", self._seen[id(value)][0]]
            self._seen[id(value)] = len(self._seen), value  # held, so that its id is not reused
        if len(self._seen) > _MOST_OBJECTS or self._depth > _DEEPEST:
            return self._unknown(value)
        before = self._depth, self._is_in_library
        self._depth += 1
        described = self._describe(value, kind)
        self._depth, self._is_in_library = before
        return described

    def _describe(self, value: Any, kind: type) -> Any:
        if kind is FunctionType:
            return self._function(value)
        if is_wrapt(value):
            return self.describe((value._self_wrapper, value.__wrapped__))
        if kind in (staticmethod, classmethod):
            return self.describe(value.__func__)
        if kind is property:
            return self.describe(value.fget)
        if kind is BuiltinFunctionType:
            return [value.__name__, self.describe(value.__self__)]
        if kind is MethodType:
            return [self.describe(value.__func__), self.describe(value.__self__)]
        if kind is partial:
            return self.describe((value.func, value.args, dict(value.keywords)))
        if issubclass(kind, type):
            return self._class(value)
        if kind is ModuleType:
            self.modules.update(self._project.along(name := module_name(vars(value))))
            return name
        if issubclass(kind, dict | MappingProxyType):
            return ["dict", self._items(list(value.items()))]
        if issubclass(kind, list | tuple | deque):
            return [kind.__name__, [*map(self.describe, value)]]
        if issubclass(kind, set | frozenset):
            return ["set", sorted(canonical(self._alone(each)) for each in list(value))]
        if kind is re.Pattern:
            return [value.pattern, value.flags]
        return [self.describe(kind), self._state(value, kind)]

    def _function(self, function: FunctionType) -> Any:
        summary, scope = Summary(function.__code__), function.__globals__
        held = [*closure_of(function), *(function.__kwdefaults__ or {}).items()]
        held.append(("defaults", function.__defaults__))
        if module := self._project.running(scope):
            self.modules.add(module)
            self._is_in_library = bool(module.releases)
        elif self._with_code:
            self.unfiled.append(summary)
            held += [(name, scope[name]) for name in sorted(summary.names & scope.keys())]
        is_named = not self._with_code and function.__code__.co_name != "<lambda>"
        code = function.__code__.co_qualname if is_named else summary.digest
        return [module_name(scope), code, self._items(held)]

    def _class(self, cls: type) -> Any:
        scope = getattr(sys.modules.get(cls.__module__), "__dict__", {"__name__": cls.__module__})
        name = [module_name(scope), cls.__qualname__]
        if _is_plumbing(cls):  # the app's own task class lies under ours
            return [name, [self.describe(base) for base in cls.__mro__ if not _is_plumbing(base)]]
        if module := self._project.running(scope):
            self.modules.add(module)
        # A library that is run with `python -m` may execute the user's code under its own name.
        is_from_library = module and module.releases and cls.__module__ != "__main__"
        is_in_file = is_from_library or (module and scope.get(cls.__name__) is cls)
        if is_in_file or cls.__flags__ & _IMMUTABLE_TYPE:
            return name
        # Made at run time, as the class of a task is. Its framework writes to it later.
        theirs = [base for base in cls.__mro__ if _is_plumbing(base)]
        members = [
            (key, value)
            for key, value in list(vars(cls).items())
            if (type(value) in _METHODS and key not in ("__header__", "__wrapped__"))
            or not (key.startswith("_") or any(key in vars(base) for base in theirs))
        ]
        # Sentry gives the class a wrapper of the `__call__` that it inherits, on its first run.
        calls = {id(vars(base)["__call__"]) for base in cls.__mro__[1:] if "__call__" in vars(base)}
        members = [each for each in members if id(without_harmless(each[1])) not in calls]
        return [name, [*map(self.describe, cls.__bases__)], self._items(members)]

    def _state(self, value: Any, kind: type) -> Any:
        state = _attributes(value)
        if any(map(_is_plumbing, kind.__mro__)):  # only what the user's own __init__ has set
            inits = (vars(cls).get("__init__") for cls in kind.__mro__ if not _is_plumbing(cls))
            codes = [init.__code__ for init in inits if type(init) is FunctionType]
            names = {name for code in codes for name in code.co_names}
            return self._items(item for item in state.items() if item[0] in names)
        module = self._project.find(kind.__module__)
        is_library = bool(module and module.releases)
        is_proxy = any("__class__" in vars(cls) for cls in kind.__mro__[:-1])
        if (is_library or not _is_python(kind)) and not is_proxy:
            with suppress(EncodingError):
                return canonical(value)
        # Deep in a client, such an object is a socket or the like. Elsewhere it may be the data.
        if not (_is_python(kind) or kind is SimpleNamespace):
            if not self._is_in_library:
                return self._unknown(value)
            if not (state or is_proxy or "0x" in (shown := repr(value))):
                return self._text(shown)
        self._is_in_library = is_library
        return self._items(item for item in state.items() if item[0] not in _OF_THE_PROCESS)

    def _items(self, items: Iterable[tuple[Any, Any]]) -> list[Any]:
        return [
            [self.describe(key), self.describe(value)]
            for key, value in items
            if self._with_credentials or not (type(key) is str and is_credential(key, value))
        ]

    def _alone(self, value: Any) -> Any:
        """Described apart from the other members of its set, whose order is chance."""
        seen, self._seen = self._seen, dict(self._seen) if type(value) is not str else self._seen
        try:
            return self.describe(value)
        finally:
            self._seen = seen

    def _text(self, text: str) -> str:
        self.strings.append(text)
        root = str(self._root)
        if text.startswith("/") and text != "/" and f"{root}/".startswith(f"{text}/"):
            return f"<root>/{os.path.relpath(text, root)}"
        if text.startswith(f"{root}/"):
            return f"<root>{text.removeprefix(root)}"
        return text if self._with_credentials else without_password(text)

    def _unknown(self, value: Any) -> list[Any]:
        warn_once(
            f"A cached function holds a {type(value).__qualname__} that cannot be compared, so it "
            "shares no entries with other processes. Make that a global."
        )
        _kept_alive.append(value)
        return [THIS_PROCESS, id(value)]


def _attributes(value: Any) -> dict[str, Any]:
    """Its `__dict__` and slots, without running its code, and without what it has cached."""
    kind, found = type(value), {}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for cls in kind.__mro__:
        for name, member in vars(cls).items():
            if type(member).__name__ == "cached_property":
                found.pop(name, None)
            elif type(member).__name__ == "member_descriptor":
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
    return found


def _is_plumbing(cls: type) -> bool:
    return package_of(cls) in _PLUMBING


def _is_python(cls: type) -> bool:
    """Whether its attributes are all its state: no base that is written in C holds any."""
    in_c = (base for base in cls.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
    return all(base.__basicsize__ == object.__basicsize__ for base in in_c)
