"""The bodies that `POST /api/cache/<action>` takes, and what each does."""

import json
from typing import Any

from cache_middleware.admin import actions, formats
from cache_middleware.admin.actions import Reply
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import RequestError

Types = dict[str, tuple[type, ...]]

_MAX_BODY_BYTES = 4 * 1024 * 1024
_TEXT, _NULL = (str,), type(None)
_TENANT: Types = {"tenant": _TEXT, "tenant_id": _TEXT}
_CALL: Types = {"task": _TEXT, "args": (list,), "kwargs": (dict,)}
_TARGET: Types = {"key": _TEXT, "match": _TEXT, "tag": _TEXT, **_CALL}
FIELDS: dict[str, Types] = {
    "invalidate": {**_TENANT, **_TARGET, "all_tenants": (bool,)},
    "explain": {**_TENANT, **_CALL, "user": _TEXT},
    "forget_user": {**_TENANT, "user": _TEXT},
    "purge": _TENANT,
    "quota": {**_TENANT, "max_bytes": (int, str, _NULL), "max_entries": (int, _NULL)},
    "disable": {"task": _TEXT},
    "enable": {"task": _TEXT},
}
_JSON_TYPES = {str: "a string", list: "an array", dict: "an object", bool: "true or false"}
_JSON_TYPES |= {int: "a whole number", _NULL: "null"}


def act(cache: TaskCache, action: str, raw_body: bytes) -> Reply:
    body = _parsed(raw_body, FIELDS[action])
    who = body.get("tenant"), body.get("tenant_id")
    match action:
        case "disable" | "enable":
            return actions.switch(cache, _task(body), on=action == "enable")
        case "purge":
            return actions.purge(cache, actions.named_tenant(cache, *who))
        case "forget_user":
            tenant = actions.named_tenant(cache, *who)
            return actions.forget_user(cache, tenant, body.get("user", ""))
        case "quota":
            return _quota(cache, actions.require_tenant(cache, *who), body)
        case "explain":
            return _explain(cache, actions.require_tenant(cache, *who, _task(body)), body)
    invalidation = actions.Invalidation(**{field: body.get(field) for field in _TARGET})
    if not body.get("all_tenants"):
        return invalidation.in_tenant(cache, actions.require_tenant(cache, *who, body.get("task")))
    actions.refuse_one_tenant(*who)
    return invalidation.in_each(cache, cache.store.namespaces())


def _task(body: dict[str, Any]) -> str:
    if "task" not in body:
        raise RequestError("name a task")
    return str(body["task"])


def _explain(cache: TaskCache, tenant: actions.Tenant, body: dict[str, Any]) -> Reply:
    call = body.get("args", []), body.get("kwargs", {})
    reply = actions.explain(cache, tenant, _task(body), call, body.get("user"))
    lines = [formats.sentence(f"{formats.outcome(reply['outcome'])}: {reply['reason']}")]
    if reply["depends_on"]:
        lines.append(f"Made from {formats.dependencies(reply['depends_on'])}.")
    return reply | {"message": "\n".join(lines)}


def _quota(cache: TaskCache, tenant: actions.Tenant, body: dict[str, Any]) -> Reply:
    changes = {limit: body[limit] for limit in actions.LIMITS if limit in body}
    if not changes:
        raise RequestError("give max_bytes or max_entries")
    if isinstance(size := changes.get("max_bytes"), str):
        changes["max_bytes"] = formats.parse_size(size)
    reply = actions.quota(cache, tenant, changes)
    evicted = formats.counted(reply["dropped"], "entry", "entries")
    message = f"Set the quota, which evicted {evicted}." if reply["dropped"] else "Set the quota."
    return {name: reply[name] for name in (*actions.LIMITS, "dropped")} | {"message": message}


def _parsed(raw_body: bytes, types: Types) -> dict[str, Any]:
    if len(raw_body) > _MAX_BODY_BYTES:
        raise RequestError(f"the body is larger than {formats.size(_MAX_BODY_BYTES)}")
    try:
        body = json.loads(raw_body)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise RequestError("the body must be a JSON object")
    for name, value in body.items():
        if name not in types:  # ignoring a misspelt `args` would invalidate the whole task
            raise RequestError(f"{name[:50]!r} is none of {', '.join(types)}")
        if type(value) not in types[name]:
            allowed = " or ".join(_JSON_TYPES[each] for each in types[name])
            raise RequestError(f"{name} must be {allowed}")
    return body
