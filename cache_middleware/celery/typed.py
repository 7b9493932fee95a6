"""A cached task as type checkers see it."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

from cache_middleware.celery.task import CachedTask
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.engine.explaining import Explanation

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class TypedTask(Protocol[P, R]):
    """What `TaskCache` adds to a task."""

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> int: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation: ...

    async def ainvalidate(self, *args: P.args, **kwargs: P.kwargs) -> int: ...

    async def aexplain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation: ...

    async def acall(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


def cached_task(task: Callable[P, R]) -> TypedTask[P, R]:
    """The same task, typed with the methods that stubs for Celery know nothing of."""
    found: Any = task
    if not isinstance(task, CachedTask):
        raise ConfigurationError(f"{task!r} is no task of an app that has a TaskCache")
    return found  # type: ignore[no-any-return]
