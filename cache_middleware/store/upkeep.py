"""Invalidations, purges and quotas. Each raises if the server did not do all of it."""

from functools import partial
from typing import Any

from cache_middleware.core import checks
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store, new_token, stores_of
from cache_middleware.store.values import Source

_INVALIDATE_CALL = Script("store/invalidate_call", when_full=True)
_INVALIDATE_TAG = Script("store/invalidate_tag", when_full=True)
_DISCARD = Script("store/discard", when_full=True)
PURGE_MARK_SECONDS = 120

# The keys of a tenant that no record owns.
RECORDS = ["stats", "minutes", "recent", "quota", "warm", "fences"]
RECORDS += ["matches:hit", "matches:refusal", "matches:shadow"]


def invalidate_call(store: Store, namespace: Namespace, call: str, **args: Any) -> int:
    """Drop a call's entries and fence its flights. Returns how many entries could still answer."""
    return _in_steps(store, _INVALIDATE_CALL, namespace, {"call": call, **args})[0]


def invalidate_key(store: Store, key: Key, signature: str | None) -> int:
    """The same, and all of the task if code with another signature has named calls of it."""
    args = {"call": key.call, "signature": signature, "task_tag": key.tags[0]}
    dropped, [is_mixed] = _in_steps(store, _INVALIDATE_CALL, key.namespace, args)
    return dropped + (invalidate_tag(store, key.namespace, key.tags[0]) if is_mixed else 0)


def drop_soon(store: Store, key: Key, wait: bool = True) -> None:
    """Invalidate a call whose entry is known to be old: now, or when the server is back."""
    invalidate = partial(invalidate_call, store, key.namespace, key.call)
    store.owed.deliver((key.namespace.id, key.call), invalidate, wait=wait)


def discard(source: Source) -> None:
    """Drop the entry that a body has found useless, and those that it was last made from."""
    for store, namespace in stores_of(source.server, source.prefix):
        args = {"serial": source.serial}
        drop = partial(store.run, _DISCARD, namespace, args, ignore_breaker=True)
        store.owed.deliver(source, drop, wait=False)


def invalidate_tag(store: Store, namespace: Namespace, tag: str) -> int:
    return _in_steps(store, _INVALIDATE_TAG, namespace, {"tag": tag})[0]


def purge(store: Store, namespace: Namespace) -> int:
    """Leave nothing of a tenant: no entry, flight, statistic, record or quota."""
    store.flush_hits()
    entries = store.server.everywhere(lambda: store.capacity.tidy(namespace, purge=True).entries)
    store.server.call("UNLINK", *(namespace.prefix + name for name in RECORDS), ignore_breaker=True)
    store.capacity.tidy(namespace)  # finds it gone, and takes it off the fleet's lists
    # Tells dashboards to drop what they have read.
    mark = store.keyspace.fleet + "purged", new_token()
    store.server.call("SET", *mark, "EX", PURGE_MARK_SECONDS, ignore_breaker=True)
    return entries


def set_quota(
    store: Store, namespace: Namespace, max_bytes: int | None, max_entries: int | None
) -> None:
    """Replace a tenant's quota, and evict down to it. None means the default."""
    wanted = {"bytes": max_bytes, "entries": max_entries}
    quota = {what: checks.count(f"max_{what}", n) for what, n in wanted.items() if n is not None}
    store.flush_hits()
    with store.server.client() as client:
        if quota:
            client.hset(namespace.prefix + "quota", mapping=quota | {"name": namespace.name})
        if unset := wanted.keys() - quota.keys():
            client.hdel(namespace.prefix + "quota", *unset, *([] if quota else ["name"]))
    store.capacity.tidy(namespace)


def _in_steps(
    store: Store, script: Script, namespace: Namespace, args: dict[str, Any]
) -> tuple[int, list[Any]]:
    """How many entries went, and the rest of the last reply."""
    run = partial(store.run, script, namespace, ignore_breaker=True)
    rest: list[Any] = []

    def invalidate() -> int:
        nonlocal rest
        total, more, *rest = run(args | {"first": True})
        while more:
            entries, more, *rest = run(args)
            total += entries
        return int(total)

    return store.server.everywhere(invalidate), rest
