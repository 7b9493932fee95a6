"""Carries the call context in message headers: into each message, and out of it in the worker."""

from collections.abc import Mapping
from typing import Any

from celery import Task
from celery.app.task import Context

from cache_middleware.core.context import CallContext, Mode, current

TENANT, SESSION, MODE, ANCESTORS = "tenant", "cache_session", "cache_mode", "cache_ancestors"
# Only on a follower's message, when it is sent again.
WAITED, EXPIRES, REDELIVERED = "cache_waited", "cache_expires", "cache_redelivered"

_MODES: dict[object, Mode] = {"refresh": "refresh", "bypass": "bypass", "renew": "renew"}
_LINKS = ("link", "link_error", "chord", "chain")
_MEMBERS = ("tasks", "header", "body")
_NOTHING = CallContext()


def stamp_message(headers: dict[str, Any], body: Any, **_: Any) -> None:
    """Receives `before_task_publish`. A header that the sender has set is never overwritten."""
    context = current.get()
    if context == _NOTHING and TENANT not in headers:
        return
    for name, value in zip((TENANT, SESSION, MODE), context, strict=False):
        if value is not None and headers.get(name) is None:
            headers[name] = value
    if context.ancestors and not headers.get("retries"):  # a retry takes its own flight over
        headers[ANCESTORS] = list(context.ancestors)
    # Errbacks may be sent by a process that never ran the task, so later steps are stamped now.
    if isinstance(body, tuple) and any(body[2].values()):
        stamps = _stamps(headers)
        body[2].update({name: _stamped(steps, stamps) for name, steps in body[2].items()})


def enter_task(task: Task, **_: Any) -> None:
    """Receives `task_prerun`. The context then also covers handlers and the next canvas step."""
    request = task.request
    context = current.get() if request.is_eager else _NOTHING
    context = read_context(message_headers(request), context)
    request.cache_mode = context.mode
    if context.mode:
        stamps = {MODE: context.mode}
        request.callbacks = _stamped(request.callbacks, stamps)
        request.errbacks = _stamped(request.errbacks, stamps)
        if not task.name.startswith("celery."):  # those only relay canvas steps
            context = context._replace(mode=None)
    request.cache_context_token = current.set(context)


def leave_task(task: Task, **_: Any) -> None:
    """Receives `task_postrun`."""
    if token := vars(task.request).pop("cache_context_token", None):
        current.reset(token)


def errback_context(errback: str, failed: Context) -> CallContext:
    """Celery calls some errbacks as plain functions, even in the worker's main process."""
    context = read_context(message_headers(failed), current.get())
    for signature in failed.errbacks or ():
        if signature.get("task") == errback:
            context = read_context(signature.get("options", {}).get("headers") or {}, context)
    return context


def message_headers(request: Context) -> dict[str, Any]:
    """Sentry and Datadog nest a header `headers`, and `request.headers` then shows only that one.

    The message's own headers are still the request's attributes.
    """
    return {**(request.headers or {}), **vars(request)}


def read_context(headers: Mapping[str, Any], fallback: CallContext) -> CallContext:
    """Other languages may send a tenant as a number."""
    tenant, session = headers.get(TENANT), headers.get(SESSION)
    return CallContext(
        fallback.tenant if tenant is None else str(tenant),
        fallback.session if session is None else str(session),
        _MODES.get(headers.get(MODE), fallback.mode),
        tuple(headers.get(ANCESTORS) or fallback.ancestors),
        fallback.user,
    )


def _stamps(headers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: headers[name] for name in (TENANT, SESSION, MODE) if name in headers}


def _stamped(steps: Any, stamps: dict[str, Any]) -> Any:
    """A copy, since the sender may use its signatures again for another tenant."""
    if steps is None:
        return None
    if not isinstance(steps, dict):
        return [_stamped(step, stamps) for step in steps]
    step, options = dict(steps), dict(steps.get("options") or {})
    options |= {name: _stamped(options[name], stamps) for name in _LINKS if name in options}
    is_canvas = step.get("subtask_type") in ("chain", "group", "chord")
    if is_canvas:
        kwargs = step["kwargs"]
        step["kwargs"] = kwargs | {k: _stamped(kwargs[k], stamps) for k in _MEMBERS if k in kwargs}
    # Headers on a canvas replace those of its members, so it gets none that it did not have.
    if not is_canvas or options.get("headers"):
        options["headers"] = stamps | (options.get("headers") or {})
    return step | {"options": options}
