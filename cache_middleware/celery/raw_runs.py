"""`task.run(...)` goes around the cache, but its tags still hold: a write's and a read's."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.plan import OptionError
from cache_middleware.store.runs import Run, running

_RUNS_LATER = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def watch_run(task_class: Any) -> None:
    """Celery has no hook between a caller and `run`, so this wraps it."""
    if "_is_run_watched" in vars(task_class):
        return
    task_class._is_run_watched = True
    name, run = task_class.name, inspect.getattr_static(task_class, "run")
    is_static = isinstance(run, staticmethod)
    function = run.__func__ if is_static else run
    if type(function) is not FunctionType or function.__code__.co_flags & _RUNS_LATER:
        return

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        task = task_class.app.tasks.get(name) if is_static else next(iter(args), None)
        if type(task) is not task_class:  # a subclass's `run`, or a test's mock, is calling
            return function(*args, **kwargs)
        if (run := running.get()) and run.task == name and not run.has_begun:
            run.has_begun = True
            return function(*args, **kwargs)
        body = function if is_static else function.__get__(task)
        return _run_raw(task, body, args if is_static else args[1:], kwargs)

    task_class.run = staticmethod(watched) if is_static else watched


def _run_raw(task: Any, body: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if hasattr(task.app, "task_cache"):
        if (caller := running.get()) and caller.credits is not None and task.cache_pipeline:
            _pass_tags_on(task.cache_pipeline, Call(args, kwargs, Caller()), caller)
        if task.invalidates:
            body = task.cache_writes.around(body, caller)
    return body(*args, **kwargs)


def _pass_tags_on(pipeline: Pipeline, call: Call, caller: Run) -> None:
    plan = pipeline.plan
    try:
        for single in pipeline.single_calls(call):
            caller.add_tags(plan.tags(plan.parameters.bind(single.args, single.kwargs)))
    except (OptionError, TypeError):
        caller.refuse_sharing(Uncached("dependency", f"the tags of {plan.task}.run are unknown"))
