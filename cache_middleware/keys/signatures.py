"""The parameters that a task's caller fills, which its decorators may have changed."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

from cache_middleware.keys.decorators import closure_of


def signature_of(function: Callable[..., Any]) -> Signature:
    """`inspect.signature` trusts `functools.wraps`, and would give arguments the wrong names."""
    if isinstance(function, MethodType):
        return _without_first(1, signature_of(function.__func__))
    inner = getattr(function, "__wrapped__", None)
    if not inner or not isinstance(function, FunctionType) or hasattr(function, "__signature__"):
        return inspect.signature(function)
    is_variadic = function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if is_variadic and (supplied := _supplied(function, inner)) >= 0:
        return _without_first(supplied, signature_of(inner))
    return inspect.signature(function, follow_wrapped=False)


def _supplied(wrapper: FunctionType, inner: object) -> int:
    """How many more arguments a wrapper puts before its `*args` than it takes before them."""
    code = wrapper.__code__
    with suppress(OSError, SyntaxError, ValueError):  # no source
        names = {name for name, value in closure_of(wrapper) if value is inner}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
            match node:
                case ast.Call(ast.Name(name), [*leading, ast.Starred()]) if name in names:
                    return len(leading) - code.co_argcount
    return 0


def _without_first(count: int, signature: Signature) -> Signature:
    parameters = enumerate(signature.parameters.values())
    kept = [each for at, each in parameters if at >= count or each.kind >= Parameter.VAR_POSITIONAL]
    return signature.replace(parameters=kept)
