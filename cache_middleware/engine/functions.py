"""`@cache.cached`: the engine in front of a function, a method or an `async def`."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from types import FunctionType, MethodType
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from cache_middleware.core import context
from cache_middleware.engine.batches import pipeline_for
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import ASYNCIO, BLOCKING
from cache_middleware.engine.explaining import Explanation, explain
from cache_middleware.engine.invalidating import invalidate
from cache_middleware.engine.pipeline import PipelineHost
from cache_middleware.engine.plan import Plan
from cache_middleware.keys.arrivals import surroundings
from cache_middleware.keys.decorators import without_harmless

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S")

_OPERATIONS = ("invalidate", "explain", "ainvalidate", "aexplain")


class Cached(Protocol[P, R]):
    """A cached function, as type checkers see it."""

    __name__: str
    __qualname__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> int:
        """Drop whatever would answer this call for the current tenant, and return the count."""

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """What this call would get now, and why. It changes nothing."""

    async def ainvalidate(self, *args: P.args, **kwargs: P.kwargs) -> int: ...

    async def aexplain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(
        self: "Cached[Concatenate[S, Q], R]", instance: S, owner: type, /
    ) -> "Cached[Q, R]": ...


def cache_function(
    function: Callable[..., Any],
    policy: object,
    host: PipelineHost,
    new_caller: Callable[[], Caller],
) -> Any:
    """The result is a real function, of the same kind: frameworks inspect what they are given."""
    if isinstance(function, classmethod | staticmethod):
        return type(function)(cache_function(function.__func__, policy, host, new_caller))
    receiver = _receiver_of(function)
    name = name_for(function)
    plan = Plan(
        name,
        policy,
        function,
        receiver=receiver,
        shares_name="<" in name
        or not isinstance(inspect.unwrap(function, stop=inspect.ismethod), FunctionType),
        ignore_env=lambda: host.settings.ignore_env,
    )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        plan.refuse("a generator cannot be cached: return a list")
    pipeline = pipeline_for(plan, host)

    def call_of(args: Any, kwargs: Any) -> Call:
        mode = context.current.get().mode
        return Call(args, kwargs, new_caller(), function, mode, surroundings())

    def call(*args: Any, **kwargs: Any) -> Any:
        return BLOCKING.complete(pipeline.call(call_of(args, kwargs), BLOCKING)).unwrap()

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return (await pipeline.call(call_of(args, kwargs), ASYNCIO)).unwrap()

    def invalidate_call(*args: Any, **kwargs: Any) -> int:
        return invalidate(pipeline, [(args, kwargs)])

    def explain_call(*args: Any, **kwargs: Any) -> Explanation:
        return explain(pipeline, call_of(args, kwargs))

    # An unknown wrapper may run the coroutine itself, and return its value.
    kinds = function, without_harmless(function), type(function).__call__
    is_async = any(map(inspect.iscoroutinefunction, kinds))
    cached = functools.wraps(function)(acall if is_async else call)
    vars(cached).update(
        cache_pipeline=pipeline,
        invalidate=invalidate_call,
        explain=explain_call,
        ainvalidate=awaitable(invalidate_call),
        aexplain=awaitable(explain_call),
    )
    return _Method(cached) if receiver else cached


def name_for(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def awaitable(function: Callable[P, S]) -> Callable[P, Coroutine[Any, Any, S]]:
    """The twin of a blocking function or method, which leaves the event loop free."""

    @functools.wraps(function)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> S:
        return await ASYNCIO.work(functools.partial(function, *args, **kwargs))

    return twin


def _receiver_of(function: Callable[..., Any]) -> str | None:
    is_in_class = getattr(function, "__qualname__", "").split(".")[-2:-1] not in ([], ["<locals>"])
    first = next(iter(inspect.signature(function).parameters), None)
    return first if is_in_class and first in ("self", "cls") else None


class _Method:
    """Binds `invalidate` and `explain` to the object too, which a plain function could not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_function"], name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self._function
        function = self._function
        code, closure = function.__code__, function.__closure__
        own = functools.wraps(function)(FunctionType(code, function.__globals__, closure=closure))
        for name in _OPERATIONS:
            setattr(own, name, functools.partial(getattr(function, name), instance))
        return MethodType(own, instance)
