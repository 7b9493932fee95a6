"""Tells a wrapper from a function that only uses another, where no `functools.wraps` says."""

import ast
import inspect
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import TypeGuard

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MAY_REFUSE = ast.If | ast.IfExp | ast.BoolOp | ast.Match | ast.Subscript | ast.With | ast.AsyncWith
_RUNNING = re.compile(r"run|__call__|super")
_FLASKS = re.compile(r"(has_)?app_context|test_request_context|push|pop")


def only_runs(method: object) -> bool:
    """Whether a task's `__call__` does nothing but run the task, perhaps in Flask's context."""
    if type(method) is not FunctionType:
        return False
    nodes = [node for each in _definitions(method.__code__, method) for node in ast.walk(each)]
    # Where the app comes from does not matter, as in `create_app().app_context()`.
    apps = [getattr(node.func, "value", None) for node in nodes if _is_call_of(node, _FLASKS)]
    return bool(nodes) and all(node in apps or _is_for_running(node) for node in nodes)


def _is_for_running(node: ast.AST) -> bool:
    match node:
        case ast.Call():
            return _is_call_of(node, _RUNNING) or _is_call_of(node, _FLASKS)
        case ast.Return(value):
            return isinstance(value, ast.Name) or _is_call_of(value, _RUNNING)
        case ast.withitem(manager):
            return _is_call_of(manager, _FLASKS)
    return not isinstance(node, ast.Raise | ast.Assert)


def _is_call_of(node: ast.AST | None, names: re.Pattern[str]) -> TypeGuard[ast.Call]:
    name = isinstance(node, ast.Call) and (getattr(node.func, "attr", None) or _name(node.func))
    return bool(name and names.fullmatch(name))


def may_guard(function: FunctionType, held: str) -> bool:
    """Whether it may pass its own call on to the function in `held`, and check that call too.

    Without its source, it may.
    """
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or "wrap" in code.co_name:
        return True
    own = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    definitions = [*_definitions(code, function)]  # a line may hold several lambdas
    return not definitions or any(_may_guard(each, own, held) for each in definitions)


def _may_guard(definition: _Definition, own: set[str], held: str) -> bool:
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for statement in body for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    uses = [call for call in calls if held in _bare_names(call)]
    if any(isinstance(node, ast.Raise | ast.Assert) or _is_check(node, held) for node in nodes):
        return True
    if uses and own and not any(own & _bare_names(call) for call in uses):
        return False  # it makes the arguments itself, as a body does
    # A method of the result, as in `ask(text).strip()`, checks nobody.
    others = (call for call in calls if not any(use in ast.walk(call.func) for use in uses))
    return any(call not in uses or _name(call.func) != held for call in others) or any(
        isinstance(node, _MAY_REFUSE) for node in nodes
    )


def _is_check(node: ast.AST, held: str) -> bool:
    """A function that is called for no value, as `require_staff()` is."""
    match node:
        case ast.Expr(ast.Call(ast.Name(name)) | ast.Await(ast.Call(ast.Name(name)))):
            return name not in (held, "print")
    return False


def _bare_names(call: ast.Call) -> set[str | None]:
    return {*map(_name, [call.func, *call.args, *(keyword.value for keyword in call.keywords)])}


def _name(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _definitions(code: CodeType, function: FunctionType) -> Iterator[_Definition]:
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except (SyntaxError, ValueError):  # the file has changed
        return
    for node in ast.walk(tree):
        is_there = isinstance(node, _Definition) and node.lineno == code.co_firstlineno
        if is_there and getattr(node, "name", "<lambda>") == code.co_name:
            yield node  # type: ignore[misc]
