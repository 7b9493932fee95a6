"""A task's default version: a digest of its code, and of the constants and helpers it names."""

import ast
import inspect
import linecache
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from string import Template
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from cache_middleware.core.codec import EncodingError
from cache_middleware.keys.digests import canonical, short_digest

_FRAMEWORK = ("celery.", "cache_middleware.", "builtins")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def fingerprint(function: Callable[..., Any], owner: type | None = None) -> str:
    """Blind to comments and formatting wherever the source is at hand.

    `owner` is the class of a class-based task, whose other methods and constants count too.
    """
    roots = [function, owner, *_decorated(inspect.unwrap(function))]
    walk = _Walk({getattr(each, "__module__", "") for each in roots}, owner)
    walk.visit("", function)
    return short_digest(sorted(walk.findings))


class _Source:
    """A module's syntax tree, with the code objects that it compiles to."""

    def __init__(self, filename: str, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # the import has given them already
            tree = ast.parse(text)
            self.codes = set(_nested(compile(tree, filename, "exec", dont_inherit=True)))
        self.definitions: dict[tuple[str, int], str] = {}
        self.headings: dict[tuple[str, int], list[ast.AST]] = {}  # decorators and annotations
        self.assignments: dict[str, list[ast.AST]] = {}
        self.rebound: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, _FUNCTIONS):
                first_line = min(each.lineno for each in [node, *node.decorator_list])
                dumps = map(ast.dump, [node.args, *node.body])
                self.definitions[node.name, first_line] = "".join(dumps)
                self.headings[node.name, first_line] = [*_heading(node)]
            elif isinstance(node, ast.Global | ast.Nonlocal):
                self.rebound.update(node.names)
        self._list_assignments("", tree.body)

    def _list_assignments(self, prefix: str, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=value)
                ) if value:
                    self.assignments.setdefault(prefix + name, []).append(value)
                case ast.ClassDef(name=name, bases=bases, body=body) if not prefix:
                    fields = [each for each in body if not isinstance(each, _FUNCTIONS)]
                    self.assignments.setdefault(name, []).extend([*bases, *fields])
                    self._list_assignments(f"{name}.", body)


_parse = lru_cache(maxsize=16)(_Source)


class _Walk:
    def __init__(self, modules: set[str], owner: type | None) -> None:
        self.findings: set[tuple[str, bytes]] = set()
        self._modules, self._owner = modules, owner
        self._seen: dict[int, Any] = {}

    def visit(self, name: str, value: Any) -> None:
        cls = type(value)  # never isinstance: a lazy proxy would evaluate itself
        if (constant := _constant(value)) is not None:
            self.findings.add((name, constant))
        elif self._is_new(value):
            if cls is FunctionType:
                self._visit_function(value)
            elif issubclass(cls, type):
                if value.__module__ in self._modules:
                    self._visit_class(value)
            elif cls is partial:
                for index, part in enumerate([value.func, *value.args, *value.keywords.items()]):
                    self.visit(f"{name}.{index}", part)
            elif cls is property:
                self.visit(name, value.fget)
            elif cls in (MethodType, classmethod, staticmethod):
                self.visit(name, value.__func__)
            elif cls.__module__ in self._modules and not hasattr(cls, "__wrapped__"):
                self.visit(name, cls)
            elif callable(value):
                with suppress(Exception):  # another task, or a function behind a decorator
                    self.visit(name, value.__wrapped__)

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value  # holding it keeps its id from being reused
        return is_new

    def _visit_class(self, cls: type) -> None:
        for base in cls.__bases__:
            self.visit("", base)
        for name, value in vars(cls).items():
            if callable(value) or not name.startswith("_"):
                self.visit(f"{cls.__name__}.{name}", value)

    def _visit_function(self, function: FunctionType) -> None:
        if hasattr(function, "__wrapped__"):
            self.visit("", function.__wrapped__)
        if function.__globals__.get("__name__") not in self._modules:
            for inner in _decorated(function):
                self.visit("", inner)
            return
        code, source, scope = function.__code__, _source_of(function), function.__globals__
        place = code.co_name, code.co_firstlineno
        definition = source.definitions.get(place) if source else None
        self.findings.add((code.co_name, canonical(definition or _bytecode(code))))
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for index, default in enumerate(defaults):
            self.visit(f"{code.co_name}.{index}", default)
        rebound = source.rebound if source else set()
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                if name not in rebound and name != "__class__":
                    self.visit(f"{code.co_name}.{name}", cell.cell_contents)
        names = {name for each in _nested(code) for name in each.co_names}
        self._visit_globals(names - rebound, scope, source)
        self._visit_owner(names, scope, source)
        if source:
            self._visit_syntax(code.co_name, source.headings.get(place, []), scope, source)

    def _visit_globals(
        self, names: set[str], scope: dict[str, Any], source: _Source | None
    ) -> None:
        for name in sorted(names & scope.keys() - {"__file__"}):
            value = scope[name]
            self._visit_attributes(name, value, names - {"__file__"})
            self.visit(name, value)
            self._visit_assignments(name, value, scope, source)

    def _visit_attributes(self, path: str, holder: Any, names: set[str]) -> None:
        """The constants that `path.name`, or `path.name.name`, may reach."""
        if type(holder) is ModuleType or issubclass(type(holder), type):
            for name in names & vars(holder).keys():
                if (constant := _constant(value := vars(holder)[name])) is not None:
                    self.findings.add((f"{path}.{name}", constant))
                else:
                    self._visit_attributes(f"{path}.{name}", value, names - {name})

    def _visit_assignments(
        self, name: str, value: Any, scope: dict[str, Any], source: _Source | None
    ) -> None:
        """What a list or an object holds may change, so its definition stands for it."""
        if source and name in source.assignments and _constant(value) is None:
            self._visit_syntax(name, source.assignments[name], scope, source)

    def _visit_syntax(
        self, name: str, trees: list[ast.AST], scope: dict[str, Any], source: _Source
    ) -> None:
        for tree in filter(self._is_new, trees):
            self.findings.add((name, ast.dump(tree).encode()))
            used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            used |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
            self._visit_globals(used - source.rebound, scope, source)

    def _visit_owner(self, names: set[str], scope: dict[str, Any], source: _Source | None) -> None:
        """What `self.name` may reach, apart from Celery's own attributes."""
        classes = self._owner.__mro__ if self._owner else ()
        theirs = [cls for cls in classes if cls.__module__.startswith(_FRAMEWORK)]
        for name in sorted(names):
            if not any(name in vars(cls) for cls in theirs):
                for cls in classes:
                    if name in vars(cls):
                        self.visit(f"self.{name}", value := vars(cls)[name])
                        self._visit_assignments(f"{cls.__name__}.{name}", value, scope, source)


def _heading(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[ast.AST]:
    """All but the task's own decorator, whose options do not change its answers."""
    for decorator in node.decorator_list:
        if not ast.unparse(getattr(decorator, "func", decorator)).endswith("task"):
            yield decorator
    for each in ast.walk(node.args):
        if isinstance(each, ast.arg) and each.annotation:
            yield each.annotation


def _decorated(wrapper: Any) -> list[FunctionType]:
    """What a decorator that does without `functools.wraps` holds, however many are stacked."""
    found = [getattr(wrapper, "__func__", wrapper)]
    for each in found:
        if type(each) is FunctionType and each.__code__.co_flags & inspect.CO_VARARGS:
            for cell in each.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    if type(inner := cell.cell_contents) is FunctionType and inner not in found:
                        found.append(inner)
    return found[1:]


def _source_of(function: FunctionType) -> _Source | None:
    """None where the file is missing, or is no longer what this process runs."""
    code = function.__code__
    with suppress(SyntaxError, ValueError):
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        source = _parse(code.co_filename, text)
        if code in source.codes:
            return source
    return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> list[Any]:
    constants = [
        _bytecode(each) if isinstance(each, CodeType) else _constant(each) or repr(each)
        for each in code.co_consts
    ]
    return [code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable, constants]


def _constant(value: Any) -> bytes | None:
    """The encoding of a value that cannot change, or None."""
    cls = type(value)
    if cls is re.Pattern:
        value = value.pattern, value.flags
    elif cls is Template:
        value = value.template
    elif cls is MappingProxyType:
        value = tuple(value.items())
    elif cls.__module__.startswith(("celery.", "django.", "werkzeug.")):
        return None  # lazy proxies live there
    with suppress(EncodingError, TypeError):
        hash(value)
        return canonical(value)
    return None
