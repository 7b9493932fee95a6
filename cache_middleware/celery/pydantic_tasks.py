"""With `pydantic=True`, Celery converts between dicts and models behind the cache.

The policy's functions and templates are to see the models, as the body does. Celery offers no
hook for that, so this replaces the function in its wrapper's closure.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from inspect import BoundArguments, Signature
from types import CellType, FunctionType
from typing import Any

from cache_middleware.core.classes import is_model
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.writes import Writes
from cache_middleware.keys.binding import Arguments
from cache_middleware.keys.decorators import peel
from cache_middleware.store.runs import running


def show_models_to_options(plan: Plan) -> None:
    for wrapper, at in _pydantic_wrappers(plan.function):
        plan.as_body_sees = _validator(wrapper, at, plan.parameters.signature)
        wrapper.__closure__[at].cell_contents = _noting_model(wrapper.__wrapped__, plan.task)


def show_models_to_templates(writes: Writes, function: Callable[..., Any]) -> None:
    for wrapper, at in _pydantic_wrappers(function):
        writes.as_body_sees = _validator(wrapper, at, writes.parameters.signature)


def _pydantic_wrappers(function: Callable[..., Any]) -> Iterator[tuple[Any, int]]:
    """Each with the place of the task's function in its closure."""
    for wrapper, _ in peel(function)[0]:
        code = getattr(wrapper, "__code__", None)
        if code and code.co_qualname == "pydantic_wrapper.<locals>.wrapper":
            yield wrapper, code.co_freevars.index("task_fun")


def _validator(wrapper: Any, at: int, callers: Signature) -> Callable[[Arguments], Arguments]:
    """A copy of the wrapper, around a function that only returns its arguments."""
    signature = inspect.signature(wrapper)
    cells = list(wrapper.__closure__)
    cells[at] = CellType(lambda *args, **kwargs: signature.bind(*args, **kwargs).arguments)
    validate = FunctionType(wrapper.__code__, wrapper.__globals__, closure=tuple(cells))
    own = dict.fromkeys(signature.parameters.keys() - callers.parameters.keys())  # as `self` is

    def validated(passed: Arguments) -> Arguments:
        bound = BoundArguments(signature, own | passed)
        seen = validate(*bound.args, **bound.kwargs)
        return {name: seen[name] for name in passed}

    return validated


def _noting_model(function: Callable[..., Any], task: str) -> Callable[..., Any]:
    """A model that is validated again from its dump may differ, so the body's own is kept."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        if (run := running.get()) and run.task == task:
            run.model = value if is_model(type(value)) else None
        return value

    return call
