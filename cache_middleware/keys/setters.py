"""Setters: modules that change what another holds, as by `config.MODEL = ...` or `configure()`.

A setter imports the module that it changes, so no import leads from a task back to it. Its source
is searched as text, because parsing every module of a large project takes seconds.
"""

import dis
import inspect
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cache_middleware.keys.decorators import is_tool, without_harmless
from cache_middleware.keys.modules import Module, Project, absolute_name

_IMPORT = re.compile(r"\n[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)")
_IMPORTED = re.compile(r"#.*|([\w.]+|\*)(?:\s+as\s+(\w+))?")
# How a statement starts: a name, perhaps with an index and more names, and then `(` or `=`.
_STATEMENT = re.compile(
    r"\n[ \t]*+(?:await +|@)?(?:setattr\(\s*([\w.]+)|([\w.]++)(\[.*\][\w.]*)? *+(\(|[-+|]?=(?!=)))"
)
_SETS_UP = re.compile(r"configure|set_\w+")
_MUTATORS = frozenset(
    {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
)
_STORE_GLOBAL, _STORE_ATTR, _STORE_SUBSCR = (
    dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR")
)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Setters:
    """Those among the first-party modules that this process has imported."""

    def __init__(self, project: Project, own: str | None) -> None:
        self._project, self._own = project, own
        self._seen: set[str] = set()
        self._unread: dict[str, dict[str, Any]] = {}  # the globals of each
        self._changed: dict[Module, set[Module]] = {}  # by their setter

    def of(self, modules: set[Module], releases: Collection[str]) -> set[Module]:
        """The other modules that change one of these, or one of these libraries."""
        self._list_new()
        for name in [name for name in self._unread if self._project.find(name) not in modules]:
            self._read(self._unread.pop(name))
        return {
            setter
            for setter, changed in self._changed.items()
            if any(each in modules or not each.releases.isdisjoint(releases) for each in changed)
        } - modules

    def _list_new(self) -> None:
        for name in (loaded := sys.modules.copy()).keys() - self._seen:
            self._seen.add(name)
            file = (scope := _scope_of(loaded[name])).get("__file__")
            if type(file) is str and file.endswith(".py") and not is_tool(name):
                is_installed = _INSTALLED.search(file) or file.startswith(_STANDARD_LIBRARY)
                if not is_installed or name.partition(".")[0] == self._own:
                    self._unread[name] = scope

    def _read(self, scope: dict[str, Any]) -> None:
        changed = {*self._changed_by(scope)}
        if (
            changed
            and (setter := self._project.running(scope))
            and setter.is_first_party(self._own)
        ):
            # The search has also read its strings, whose imports are none of its own.
            tops = {setter.top, *(each.module.partition(".")[0] for each in setter.summary.imports)}
            self._changed[setter] = {each for each in changed if each.top in tops}

    def _changed_by(self, scope: dict[str, Any]) -> Iterator[Module]:
        for path, is_assigned in _statements(scope):
            if modules := [*self._project.along(path)]:
                owner, names = modules[-1], path.split(".")[len(modules) :]
                if self._may_change(owner, names, is_assigned):
                    yield owner

    def _may_change(self, owner: Module, names: list[str], is_assigned: bool) -> bool:
        """`names` lead from the module to what is assigned to, or else called."""
        if "python" in owner.releases or owner.top == "django":  # its settings count by value
            return False
        values = [sys.modules.get(owner.name)]
        for name in names:
            values.append(inspect.getattr_static(values[-1], name, None))
        if is_tool(owner.name) or any(is_tool(str(type(each).__module__)) for each in values):
            return False
        if is_assigned or (names and _SETS_UP.fullmatch(names[-1])):
            return True
        if not (names and owner.is_first_party(self._own)):
            return False
        if values[0] is None:  # a function that has yet to run imports it
            return True
        if names[-1] in _MUTATORS and self._is_data(values[1]):
            return True
        return self._stores(values[-1], is_method=len(names) > 1 and self._is_data(values[1]))

    def _stores(self, function: Any, is_method: bool, depth: int = 2) -> bool:
        """Whether it, or one of the project's that it calls, may write to what outlasts it."""
        if type(function) in (classmethod, staticmethod):
            function = function.__func__
        if type(function) is not FunctionType or without_harmless(function) is not function:
            return False
        inner = (each for each in function.__code__.co_consts if type(each) is CodeType)
        codes = [function.__code__, *inner]  # as of a decorator that takes arguments
        names = {name for code in codes for name in code.co_names}
        operations = {operation for code in codes for operation in code.co_code[::2]}
        named = [function.__globals__.get(name) for name in names]
        if _STORE_GLOBAL in operations:
            return True
        sets = _STORE_ATTR in operations or "setattr" in names
        targets = named if sets else [each for each in named if not issubclass(type(each), type)]
        writes = sets or _STORE_SUBSCR in operations or _MUTATORS & names
        if writes and (is_method or any(map(self._is_data, targets))):
            return True
        beside = (
            v for v in named if type(v) is FunctionType and v.__module__ == function.__module__
        )
        return depth > 1 and any(self._stores(each, False, depth - 1) for each in beside)

    def _is_data(self, value: Any) -> bool:
        """A container, or a class of the project's or one of its objects."""
        cls = value if issubclass(type(value), type) else type(value)
        if issubclass(cls, dict | list | set | deque):
            return True
        module = self._project.find(cls.__module__)
        return bool(
            module and module.is_first_party(self._own) and not hasattr(cls, "_meta")
        )  # no ORM's table


def _scope_of(module: Any) -> dict[str, Any]:
    """Without waking a lazy one."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _statements(scope: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """The full name of each imported thing that a statement starts with, and if it assigns."""
    with suppress(OSError):
        source = "\n" + Path(scope["__file__"]).read_text("utf-8-sig", "replace")
        imports = _imports(source, scope.get("__package__") or "")
        for attribute_of, path, index, sign in {*_STATEMENT.findall(source)}:
            first, dot, rest = (attribute_of or path).partition(".")
            if not (sign == "=" and not dot and not index):  # that binds a name of its own
                method = index.rpartition("]")[2] if sign == "(" else ""
                for name in imports.get(first) or [f"{m}{first}" for m in imports.get("*", ())]:
                    yield f"{name}{dot}{rest}{method}", sign != "("


def _imports(source: str, package: str) -> dict[str, list[str]]:
    """What each name may stand for. Under "*" are the prefixes of all other names."""
    found: dict[str, list[str]] = {}
    for module, clauses in _IMPORT.findall(source):
        relative = module.lstrip(".")
        module = absolute_name(relative, len(module) - len(relative), package)
        for name, alias in _IMPORTED.findall(clauses):
            name = name if module or alias else name.partition(".")[0]
            full = f"{module}.{name.strip('*')}" if module else name
            found.setdefault(alias or name, []).append(full)
    return found
