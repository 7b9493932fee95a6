"""Carries the call context in message headers: into each message, and out of it in the worker."""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID, uuid4

from celery import Task
from celery.app.task import Context

from cache_middleware.core.context import CallContext, current, is_stranded

TENANT, USER, SESSION = "tenant", "cache_user", "cache_session"
MODE, ANCESTORS, SOURCES = "cache_mode", "cache_ancestors", "cache_sources"
# Only on a follower's message, when it is sent again.
WAITED, EXPIRES, REDELIVERED = "cache_waited", "cache_expires", "cache_redelivered"
_KEPT_BY_RETRIES = frozenset({TENANT, USER, SESSION, MODE, ANCESTORS, SOURCES})
OUR_HEADERS = _KEPT_BY_RETRIES | {WAITED, EXPIRES, REDELIVERED}

_FIELDS = {TENANT: "tenant", USER: "user", SESSION: "session", MODE: "mode"}
_MODES = ("refresh", "bypass", "renew")
_UNREADABLE = False  # as a header's value, it tells each later step that its tenant is unknown
_NOT_HEADERS = frozenset({"args", "kwargs", "callbacks", "errbacks", "chain", "chord"})
_LINKS = ("link", "link_error", "chord", "chain")
_CANVASES = ("chain", "group", "chord")
_MEMBERS = ("tasks", "header", "body")
_NOTHING = CallContext()


def stamp_message(headers: dict[str, Any], body: Any, **_: Any) -> None:
    """Receives `before_task_publish`. A header that the sender has set is never overwritten."""
    context, given = current.get(), flattened(headers)
    if is_stranded():  # a bypass does not reach the task's own calls, but a user does
        context = context._replace(mode="bypass", user=context.user or uuid4().hex)
    stamps = {name: getattr(context, field) for name, field in _FIELDS.items()}
    if context.tenant is None and not context.allows_default:
        stamps[TENANT] = _UNREADABLE
    stamps |= {name: given[name] for name in _FIELDS if given.get(name) is not None}
    stamps = {name: value for name, value in stamps.items() if value is not None}
    headers.update(stamps)
    if context.ancestors and not headers.get("retries"):  # a retry takes its own flight over
        headers[ANCESTORS] = list(context.ancestors)
    if stamps.get(MODE) == "renew":
        del stamps[MODE]
    # Errbacks may be sent by a process that never ran the task, so later steps are stamped now.
    if stamps and isinstance(body, tuple) and any(body[2].values()):
        body[2].update({name: _stamped(steps, stamps) for name, steps in body[2].items()})


def enter_task(task: Task, **_: Any) -> None:
    """Receives `task_prerun`. The context then also covers handlers and the next canvas step."""
    request = task.request
    headers = message_headers(request)
    context = read_context(headers, current.get() if request.is_eager else _NOTHING)
    request.cache_mode = mode = context.mode
    if mode and not task.name.startswith("celery."):  # those only relay canvas steps
        context = context._replace(mode=None)
    request.cache_context_token = current.set(context)  # first: Celery ignores a receiver's error
    if not isinstance(request.headers, dict | None):
        request.headers = {"headers": request.headers}
    # A retry copies `request.headers`, from which another library's nesting may have hidden ours.
    if hidden := (headers.keys() & _KEPT_BY_RETRIES).difference(request.headers or ()):
        request.headers = {**(request.headers or {}), **{name: headers[name] for name in hidden}}
    if mode in ("refresh", "bypass"):
        request.callbacks = _stamped(request.callbacks, {MODE: mode})
        request.errbacks = _stamped(request.errbacks, {MODE: mode})


def leave_task(task: Task, **_: Any) -> None:
    """Receives `task_postrun`."""
    if token := vars(task.request).pop("cache_context_token", None):
        current.reset(token)


def errback_context(errback: str, failed: Context) -> CallContext:
    """Celery calls some errbacks as plain functions, even in the worker's main process."""
    context = read_context(message_headers(failed), current.get())
    if context.mode not in ("refresh", "bypass"):
        context = context._replace(mode=None)
    for signature in failed.errbacks or ():
        if signature.get("task") == errback:
            headers = signature.get("options", {}).get("headers") or {}
            context = read_context(flattened(headers), context)
    return context


def message_headers(request: Context) -> dict[str, Any]:
    """A request's attributes are its message's headers, even where `request.headers` hides them."""
    return flattened({k: v for k, v in vars(request).items() if k not in _NOT_HEADERS})


def flattened(headers: Mapping[str, Any]) -> dict[str, Any]:
    """Sentry and Datadog nest headers in one named `headers`. The outer value is the later one."""
    flat = dict(headers)
    while isinstance(flat.get("headers"), Mapping):
        for name, value in flat.pop("headers").items():
            if flat.get(name) is None:
                flat[name] = value
    return flat


def read_context(headers: Mapping[str, Any], fallback: CallContext) -> CallContext:
    """A tenant or user that is there but cannot be read leaves the call with no tenant at all."""
    given = {name: headers[name] for name in (TENANT, USER) if headers.get(name) is not None}
    fields: dict[str, Any] = {_FIELDS[name]: _as_name(value) for name, value in given.items()}
    is_misplaced = TENANT not in given and fallback.tenant is None and _hides_a_tenant(headers)
    if is_misplaced or None in fields.values():
        fields |= {"tenant": None, "allows_default": False}
    if session := _as_name(headers.get(SESSION)):
        fields["session"] = session
    if headers.get(MODE) in _MODES:
        fields["mode"] = headers[MODE]
    if isinstance(ancestors := headers.get(ANCESTORS), list | tuple) and ancestors:
        fields["ancestors"] = tuple(map(str, ancestors))
    return fallback._replace(**fields)


def _as_name(value: Any) -> str | None:
    """Other languages and transports may send a name as a number or as bytes."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else None


def _hides_a_tenant(headers: Mapping[str, Any]) -> bool:
    """Whether something is named `tenant`, at any depth and in any case."""
    return any(str(name).lower() == TENANT for name in _names_in(headers, depth=8))


def _names_in(value: Any, depth: int) -> Iterator[Any]:
    if not depth:
        return
    if isinstance(value, dict):
        yield from (name for name, inner in value.items() if inner is not None)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for inner in value:
            if isinstance(inner, dict | list | tuple):
                yield from _names_in(inner, depth - 1)


def tasks_after(options: Mapping[str, Any]) -> Iterator[str]:
    """The names of all the tasks that a call with these options may lead to."""
    steps = [options.get(name) for name in _LINKS]
    for step in steps:
        if isinstance(step, dict):
            yield step.get("task", "")
            steps += map((step.get("options") or {}).get, _LINKS)
            if step.get("subtask_type") in _CANVASES:
                steps += map(step["kwargs"].get, _MEMBERS)
        else:
            steps += step or ()


def _stamped(steps: Any, stamps: dict[str, Any]) -> Any:
    """A copy, since the sender may use its signatures again for another tenant."""
    if steps is None:
        return None
    if not isinstance(steps, dict):
        return [_stamped(step, stamps) for step in steps]
    step, options = dict(steps), dict(steps.get("options") or {})
    options |= {name: _stamped(options[name], stamps) for name in _LINKS if name in options}
    is_canvas = step.get("subtask_type") in _CANVASES
    if is_canvas:
        kwargs = step["kwargs"]
        step["kwargs"] = kwargs | {k: _stamped(kwargs[k], stamps) for k in _MEMBERS if k in kwargs}
    # Headers on a canvas replace those of its members, so it gets none that it did not have.
    if not is_canvas or options.get("headers"):
        own = options.get("headers") or {}
        given = {name for name, value in flattened(own).items() if value is not None}
        options["headers"] = own | {k: v for k, v in stamps.items() if k not in given}
    return step | {"options": options}
