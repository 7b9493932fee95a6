"""A real store, hit and invalidation for `doctor`: a server may answer, yet refuse scripts."""

from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.store import upkeep, values
from cache_middleware.store.flights import Granted, Lookup
from cache_middleware.store.keyspace import Key, tag_id
from cache_middleware.store.leases import Ending, Lease
from cache_middleware.store.store import Store, new_token
from cache_middleware.store.values import Stored

_SECONDS = 30
# By what the server's error says.
_FIXES = {
    "undeclared": "on Dragonfly, start it with --default_lua_flags=allow-undeclared-keys",
    **dict.fromkeys(
        ["permission", "can't run this command", "can't access", "acl failure"],
        "give its user the ACL rule in docs/deployment.md",
    ),
    "readonly": "point task_cache_url at the primary, or at its Sentinels",
    **dict.fromkeys(
        ["server_full", "outofmemory"], "raise maxmemory, or give the cache a server of its own"
    ),
    "over_quota": "raise task_cache_max_bytes or task_cache_max_entries",
}
_OTHER_FIX = "use a server that runs Redis 7's scripts: see Hosted Redis in docs/deployment.md"


class Failure(NamedTuple):
    step: str
    cause: str

    @property
    def fix(self) -> str:
        return next((fix for sign, fix in _FIXES.items() if sign in self.cause.lower()), _OTHER_FIX)


def try_out(store: Store) -> Failure | None:
    """It uses a tenant of its own, and leaves nothing behind."""
    token = new_token()
    key = Key(store.keyspace.of(f"doctor {token}"), "doctor", token, tags=(tag_id("tag", token),))

    def look(lease: float = 0) -> object:
        lookup = Lookup(key, {"quiet": True}, lease=lease, patience=lease)
        return lookup.read(store.run(*lookup.request[:3], ignore_breaker=True))

    def keep() -> str | None:
        if not isinstance(granted := look(_SECONDS), Granted):
            return "no flight began"
        lease = Lease(store, key, granted, _SECONDS)
        uncached = lease.end(Ending(token, ttl=_SECONDS), quiet=True).uncached
        return uncached and (uncached.detail or uncached.reason)

    def hit() -> str | None:
        loaded = isinstance(stored := look(), Stored) and values.load(store, key, stored)
        return None if loaded and loaded.value == token else "the stored value did not come back"

    def invalidate() -> str | None:
        upkeep.invalidate_tag(store, key.namespace, key.tags[0])
        return "the entry still answers" if look() else None

    def clean_up() -> None:
        store.capacity.tidy(key.namespace, purge=True)

    steps = {"A store": keep, "A hit": hit, "An invalidation": invalidate, "A purge": clean_up}
    for step, run in steps.items():
        try:
            cause = run()
        except CacheUnavailableError as error:
            cause = str(error)
        if cause:
            return Failure(step, cause)  # what it has written expires by itself
    return None
