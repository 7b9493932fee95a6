"""With `pydantic=True`, Celery converts between dicts and models behind the cache.

The policy's functions and templates are to see the models, as the body does. Celery offers no
hook for that, so this reads the closure of its wrapper.
"""

import functools
from collections.abc import Callable
from typing import Any

from cache_middleware.core.classes import is_model
from cache_middleware.engine.plan import Plan
from cache_middleware.keys.binding import Arguments
from cache_middleware.keys.decorators import peel
from cache_middleware.store.runs import running


def show_models_to_options(plan: Plan) -> None:
    for wrapper, _ in peel(plan.function)[0]:
        code = getattr(wrapper, "__code__", None)
        if code and code.co_qualname == "pydantic_wrapper.<locals>.wrapper":
            cells = dict(zip(code.co_freevars, wrapper.__closure__, strict=True))
            helpers = (
                cells[name].cell_contents for name in ("get_argument_model", "validate_argument")
            )
            plan.as_body_sees = functools.partial(_validated, *helpers)
            cells["task_fun"].cell_contents = _noting_model(wrapper.__wrapped__, plan.task)


def _validated(
    model_for: Callable[[str, Any], Any], validate: Callable[[Any, Any], Any], passed: Arguments
) -> Arguments:
    return {
        name: validate(model, value) if (model := model_for(name, value)) else value
        for name, value in passed.items()
    }


def _noting_model(function: Callable[..., Any], task: str) -> Callable[..., Any]:
    """A model that is validated again from its dump may differ, so the body's own is kept."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        if (run := running.get()) and run.task == task:
            run.model = value if is_model(type(value)) else None
        return value

    return call
