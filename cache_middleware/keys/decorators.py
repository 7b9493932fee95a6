"""The decorators between a task and its function. A hit skips them, so they must be harmless."""

import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from cache_middleware.keys.forwarding import may_guard

_HARMLESS = (
    *("celery.", "cache_middleware.", "functools.", "asgiref.sync."),
    # Retries.
    *("tenacity.", "backoff.", "stamina.", "retrying.", "retry.api.", "google.api_core.retry."),
    # Traces and metrics.
    *("sentry_sdk.", "opentelemetry.", "ddtrace.", "newrelic.", "elasticapm.", "aws_xray_sdk."),
    *("langsmith.", "langfuse.", "logfire.", "logfire_api.", "opik.", "weave.", "braintrust."),
    *("traceloop.", "openinference.", "agentops.", "mlflow.tracing.", "prometheus_client."),
)


class Layer(NamedTuple):
    wrapper: Any
    name: str  # of the decorator, with its module

    @property
    def is_harmless(self) -> bool:
        return self.name.startswith(_HARMLESS)


def is_tool(module: str) -> bool:
    """Whether it only runs, retries or observes code, and so decides no answer."""
    return f"{module}.".startswith(_HARMLESS)


def unknown_decorators(function: Callable[..., Any]) -> list[str]:
    """The names of those whose effect is unknown, from the outermost in."""
    return [layer.name for layer in peel(function)[0] if not layer.is_harmless]


def peel(function: Any) -> tuple[list[Layer], Any]:
    """A function's wrappers from the outermost in, and the function that they wrap."""
    layers: list[Layer] = []
    while all(layer.wrapper is not function for layer in layers):
        if type(function) is partial:
            function = function.func
        elif type(function) in (MethodType, staticmethod, classmethod):
            function = function.__func__
        elif (inner := _wrapped_by(function)) is not None:
            layers.append(Layer(function, _decorator_name(function)))
            function = inner
        else:
            break
    return layers, function


def without_harmless(value: Any) -> Any:
    """What lies under any outer wrappers of known effect. Any other value, as it is."""
    while callable(value) and _decorator_name(value).startswith(_HARMLESS):
        if isinstance(value, type) or (inner := getattr(value, "__wrapped__", value)) is value:
            break
        value = inner
    return value


def _wrapped_by(wrapper: Any) -> Any:
    """What a wrapper calls, whether or not it says so with `functools.wraps`. Else None."""
    if issubclass(type(wrapper), type):
        return None
    if (inner := getattr(wrapper, "__wrapped__", None)) is not None:
        return inner
    if type(wrapper) is not FunctionType:
        held = getattr(wrapper, "__dict__", {}).values()
        return next(filter(_is_function, held), None)
    scope = wrapper.__code__.co_qualname.rpartition(".")[0]
    candidates = {name: each for name, each in closure_of(wrapper) if _is_function(each)}
    for each in candidates.values():
        if each is not wrapper and _was_replaced(each):
            return each
    if _has_decorator(wrapper):  # it is the function that its author has decorated
        return None
    for name, each in candidates.items():
        is_handed = _qualname(each).rpartition(".")[0] != scope
        if is_handed and (_has_decorator(each) or may_guard(wrapper, name)):
            return each
    return None


def closure_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            yield name, cell.cell_contents


def is_wrapt(value: Any) -> bool:
    """Whether it is a wrapper of the wrapt library, which poses as what it wraps."""
    return hasattr(type(value), "_self_wrapper")


def _is_function(value: Any) -> bool:
    """Or a decorator's object. By `type`, since `isinstance` makes a lazy proxy evaluate itself."""
    kind = type(value)
    if kind in (FunctionType, MethodType, partial) or is_wrapt(value):
        return True
    if not callable(value) or issubclass(kind, type) or hasattr(kind, "apply_async"):
        return False
    with suppress(AttributeError):
        held = object.__getattribute__(value, "__dict__")
        return any(callable(each) and not issubclass(type(each), type) for each in held.values())
    return False


def _was_replaced(function: Any) -> bool:
    """Whether a decorator has taken the place of this module-level function."""
    if type(function) is not FunctionType or "." in function.__code__.co_qualname:
        return False
    return _has_decorator(function) and function.__globals__.get(function.__name__) is not function


def _has_decorator(function: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    code = function.__code__
    line = linecache.getline(code.co_filename, code.co_firstlineno, function.__globals__)
    return line.lstrip().startswith("@")


def _qualname(function: Any) -> str:
    return function.__code__.co_qualname if type(function) is FunctionType else ""


def _decorator_name(wrapper: Any) -> str:
    """Where the wrapper was written. Its own `__name__` and `__module__` are borrowed."""
    if is_wrapt(wrapper):
        wrapper = getattr(wrapper._self_wrapper, "__func__", wrapper._self_wrapper)
    if type(wrapper) is FunctionType:
        held = dict(closure_of(wrapper))
        if wrapper.__globals__.get("__name__") == "contextlib":  # it enters this
            wrapper = getattr(held.get("self"), "func", held.get("self", wrapper))
        elif "caller" in held and wrapper.__globals__.get("__name__") == "decorator":
            wrapper = held["caller"]
    if type(wrapper) is not FunctionType:
        return f"{type(wrapper).__module__}.{type(wrapper).__qualname__}"
    return f"{wrapper.__globals__.get('__name__')}.{_qualname(wrapper).partition('.<locals>')[0]}"
