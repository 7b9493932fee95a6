"""Exact results without Celery."""

from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote

from cache_middleware.core import checks
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.keys.digests import digest
from cache_middleware.store import upkeep
from cache_middleware.store.address import Address
from cache_middleware.store.caller import Caller
from cache_middleware.store.entries import put
from cache_middleware.store.keyspace import STANDALONE_PREFIX, Key
from cache_middleware.store.lookup import Answer, look
from cache_middleware.store.statistics import Stats, read_stats
from cache_middleware.store.store import Limits, Store

_NAME = "ToolResultCache"
_DIGEST_LENGTH = 64


class ToolResultCache:
    """Results by tenant, tool and arguments. `max_bytes` and `max_entries` bound each tenant.

    A server that does not answer makes `get` miss and `set` return False.
    """

    def __init__(
        self,
        url: str,
        ttl: float | timedelta = 300,
        *,
        max_bytes: int = Limits.max_bytes,
        max_entries: int | None = Limits.max_entries,
        max_total_bytes: int = Limits.max_total_bytes,
        prefix: str = STANDALONE_PREFIX,
    ) -> None:
        self._ttl = checks.seconds("ttl", ttl)
        self._store = Store(Address(url), prefix, Limits(max_bytes, max_entries, max_total_bytes))
        self._reader = Caller(lease=0, max_wait=0)
        self._reader.counts_misses = True

    @staticmethod
    def hash_key(tenant: str, tool: str, args: Any) -> str:
        """The key for `get` and `set`. Raises EncodingError where `args` cannot be keyed.

        A dict holds named arguments, whose order does not count.
        """
        tenant = checks.text("tenant", tenant)
        if type(args) is dict and all(type(name) is str for name in args):
            args = dict(sorted(args.items()))
        return f"{quote(tenant, safe='', errors='surrogatepass')}:{digest(tenant, tool, args)}"

    def get(self, key: str, default: Any = None) -> Any:
        parsed = self._parse(key)
        try:
            found = look(self._store, parsed, self._reader, may_follow=False, may_lead=False)
        except CacheUnavailableError as error:
            warn_uncached(_NAME, "unavailable", str(error))
            return default
        return found.value if isinstance(found, Answer) else default

    def set(self, key: str, value: Any, ttl: float | timedelta | None = None) -> bool:
        """Whether the value was stored. If not, the value that it should replace goes too."""
        parsed = self._parse(key)
        seconds = self._ttl if ttl is None else checks.seconds("ttl", ttl)
        return put(self._store, parsed, value, seconds)

    def invalidate(self, key: str) -> int:
        """Drop an entry and return 1, or 0 if there was none. Raises CacheUnavailableError."""
        parsed = self._parse(key)
        return upkeep.invalidate_call(self._store, parsed.namespace, parsed.call)

    def sweep(self) -> int:
        """Drop what expiry has left behind, and return how many entries that was."""
        return upkeep.sweep(self._store)

    def stats(self, tenant: str | None = None) -> Stats:
        return read_stats(self._store, tenant, task=_NAME)

    def _parse(self, key: str) -> Key:
        tenant, colon, call = checks.text("key", key).partition(":")
        if not colon or len(call) != _DIGEST_LENGTH:
            raise ValueError("a key must come from hash_key(tenant, tool, args)")
        return Key(self._store.keyspace.of(unquote(tenant, errors="surrogatepass")), _NAME, call)
