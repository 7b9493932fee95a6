"""Entries that are written or inspected outside a flight."""

from contextlib import suppress
from typing import Any, NamedTuple

from cache_middleware.core import codec
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.store.keyspace import Key
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning, Store, new_token, to_ms
from cache_middleware.store.upkeep import invalidate_call

_PUT = Script("store/put")
_INSPECT = Script("store/inspect", when_full=True)


class Inspection(NamedTuple):
    seconds_left: float | None  # of the call's entry
    followers: int | None  # of the call's flight
    other_variants: int  # entries and flights under another version or `vary` value


def put(store: Store, key: Key, value: Any, ttl: float, meaning: Meaning | None = None) -> bool:
    """Whether the value was stored. If not, the one that it should replace goes too."""
    token, detail = new_token(), ""
    try:
        upload = store.upload(key.namespace, token, codec.encode(value), to_ms(ttl))
        reason = upload.refusal
        if not reason:
            args = key.args() | store.quota_args | (meaning.args() if meaning else {})
            args |= {"token": token, "ttl": to_ms(ttl), "large": upload.large}
            blobs = upload.inline, meaning.blob if meaning else b""
            refusal, is_over = store.run(_PUT, key.namespace, args, *blobs)
            reason = refusal and refusal.decode()
            if is_over:
                store.tidy(key.namespace)
    except EncodingError as error:
        reason, detail = "bad_result", str(error)
    except CacheUnavailableError as error:
        reason, detail = "unavailable", str(error)
    if reason:
        warn_uncached(key.task, reason, detail)
        store.counter.count(key.namespace, key.task, "uncached", reason=reason)
        if not store.server.breaker.cause:
            with suppress(CacheUnavailableError):
                invalidate_call(store, key.namespace, key.call)
    return not reason


def inspect_call(store: Store, key: Key) -> Inspection:
    ms_left, followers, others = store.run(_INSPECT, key.namespace, key.args(), ignore_breaker=True)
    return Inspection(ms_left and ms_left / 1000, followers, others)
