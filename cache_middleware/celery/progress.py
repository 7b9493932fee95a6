"""A follower's state shows what its leader has reported with `update_state`.

In a Redis backend the leader writes it for all followers at once. No other backend can do that, or
promise to spare a final state, so there the follower's reader looks the leader up.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha1
from typing import Any

from celery import Task, states
from celery.backends.redis import RedisBackend
from celery.backends.rpc import RPCBackend
from celery.result import AsyncResult
from kombu.utils.encoding import ensure_bytes

from cache_middleware.core.codec import DecodingError
from cache_middleware.core.errors import CacheUnavailableError, warn_once
from cache_middleware.engine.emitting import show_progress
from cache_middleware.store.chunks import open_pointers, read_pointers
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

_SHOW_PROGRESS = Script("celery/show_progress")
_FOLLOWERS_PER_BATCH, _BYTES_PER_BATCH = 500, 1024 * 1024


def share(task: Task, state: str, meta: Any) -> None:
    """Show a state to the task's followers, after the task has stored it as its own."""
    if state in states.READY_STATES or not (cache := getattr(task.app, "task_cache", None)):
        return
    backend, server = task.backend, cache.backend_server
    if server and isinstance(backend, RedisBackend) and backend is task.app.backend:
        # Encoded now, since the body may go on to change `meta`.
        shown = backend.encode({"status": state, "result": backend.encode_result(meta, state)})
        show_progress(task.request.id, partial(_write, server, backend, shown))
    else:
        show_progress(task.request.id, lambda ids: None)  # which makes the followers' pointers


def of_leader(result: AsyncResult, meta: dict[str, Any]) -> dict[str, Any]:
    """Called whenever a result is looked at: an unfinished follower gets its leader's state."""
    is_finished = not meta or meta["status"] in states.READY_STATES
    if is_finished or isinstance(result.backend, RedisBackend | RPCBackend):
        return meta
    cache = getattr(result.app, "task_cache", None)
    if cache is None or cache.settings.address is None:
        return meta
    with suppress(CacheUnavailableError, DecodingError):
        [sealed] = read_pointers(cache.store, [result.id])
        own, followed = open_pointers(cache.store, result.id, sealed)
        if followed and followed.leader and not own:
            shown = result.backend.get_task_meta(followed.leader)
            if shown["status"] not in states.READY_STATES | {states.PENDING, states.RETRY}:
                return meta | {"status": shown["status"], "result": shown["result"]}
    return meta


def _write(server: Server, backend: RedisBackend, shown: bytes, ids: Sequence[str]) -> None:
    prefix = backend.get_key_for_task("-")[:-1]
    expiry = ("EX", backend.expires) if backend.expires else ()
    step = max(1, min(_FOLLOWERS_PER_BATCH, _BYTES_PER_BATCH // len(shown)))
    try:
        progress = backend.decode(shown)
        for batch in (ids[start : start + step] for start in range(0, len(ids), step)):
            payloads = server.call("MGET", *(prefix + id.encode() for id in batch))
            results = []
            for id, payload in zip(batch, payloads, strict=True):
                meta = backend.decode(payload) if payload else _pending(id)
                if meta["status"] not in states.READY_STATES:
                    text = ensure_bytes(backend.encode(meta | progress))
                    results.append((id, sha1(payload or b"").hexdigest(), text))
            server.run(_SHOW_PROGRESS, prefix, {"results": results, "expiry": expiry})
    except Exception as error:
        warn_once(f"Followers do not show their leader's progress: {type(error).__name__}.")


def _pending(id: str) -> dict[str, Any]:
    return {
        "task_id": id,
        "status": states.PENDING,
        "traceback": None,
        "children": [],
        "date_done": None,
    }
