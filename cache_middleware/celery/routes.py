"""Where a task's calls go unless their sender says otherwise.

Only the tables in `task_routes` are read. A router function is never asked: it needs a call, may
keep state, and may answer otherwise in a worker.
"""

from typing import Any

from celery import Celery, Task
from celery.app.routes import MapRoute

from cache_middleware.celery import internals


def has_router_function(app: Celery) -> bool:
    return not all(isinstance(router, MapRoute) for router in app.amqp.router.routes)


def route_of(app: Celery, name: str, task: Task | None) -> dict[str, Any]:
    """The task's own options over its entry in the first table that has one.

    `task` is None in a process that only sends it by name.
    """
    entries = (router(name) for router in app.amqp.router.routes if isinstance(router, MapRoute))
    entry: dict[str, Any] = next((each for each in entries if each is not None), {})
    own = {} if task is None else internals.task_options(task)
    return entry | {option: value for option, value in own.items() if value}


def queue_of(app: Celery, route: dict[str, Any]) -> Any:
    """A name or a kombu Queue."""
    return route.get("queue") or app.conf.task_default_queue


def usual_queue(app: Celery, name: str) -> str:
    return str(name_of(queue_of(app, route_of(app, name, app.tasks.get(name)))))


def name_of(queue_or_exchange: Any) -> Any:
    """Celery takes kombu's object or its name."""
    return getattr(queue_or_exchange, "name", queue_or_exchange)
