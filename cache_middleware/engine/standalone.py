"""Single-flight and exact results on their own, under keys that the user chooses."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from cache_middleware.core import checks, context
from cache_middleware.core.errors import CacheUnavailableError, NoTenantError
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.outcomes import Uncached
from cache_middleware.core.policy import Exact, Seconds, SingleFlight
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.cache import Cache
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import ASYNCIO, BLOCKING, refuse_coroutine
from cache_middleware.engine.functions import awaitable
from cache_middleware.engine.leader import dependency_after
from cache_middleware.engine.misses import Misses, awaitable_for_task
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.results import Result
from cache_middleware.engine.settings import Settings
from cache_middleware.keys.binding import Arguments
from cache_middleware.keys.digests import digest
from cache_middleware.store import upkeep
from cache_middleware.store.encryption import Keys
from cache_middleware.store.leases import Ended, Ending, put
from cache_middleware.store.runs import running
from cache_middleware.store.statistics import Stats
from cache_middleware.store.store import Limits

T = TypeVar("T")

_DIGEST_LENGTH = 64


class _KeyPlan(Plan):
    """There is no code to take a version or a signature from: the user's key is all."""

    def __init__(self, name: str, policy: SingleFlight, *, is_digest: bool) -> None:
        super().__init__(name, policy, lambda key: None)
        self._is_digest = is_digest
        vars(self).update(version="-", signature=None)

    def digest(self, tenant: str | None, passed: Arguments) -> str:
        return passed["key"] if self._is_digest else digest(tenant, self.task, passed["key"])

    def tags(self, passed: Arguments) -> tuple[str, ...]:
        return ()


class Standalone:
    """One layer on a cache of its own."""

    name: str  # under which it is counted
    _takes_digests = False

    def __init__(self, cache: Cache, policy: SingleFlight) -> None:
        limits = replace(cache.settings.limits, group=self.name)
        cache.settings = replace(cache.settings, limits=limits)
        self._cache, self._policy = cache, policy

    @cached_property
    def _pipeline(self) -> Pipeline:
        plan = _KeyPlan(self.name, self._policy, is_digest=self._takes_digests)
        return Pipeline(plan, self._cache)

    def stats(self, tenant: str | None = None) -> Stats:
        return self._cache.stats(tenant, self.name)

    def close(self) -> None:
        self._cache.close()


class SingleFlightRequestCache(Standalone):
    """Concurrent calls with one key share one run, across threads, processes and machines."""

    name = "SingleFlightRequestCache"

    def __init__(
        self,
        url: str,
        *,
        lease: Seconds = Settings.lease,
        max_wait: Seconds = Settings.max_wait,
        prefix: str = Settings.prefix,
        encryption_keys: Keys = None,
    ) -> None:
        cache = Cache(
            url, lease=lease, max_wait=max_wait, prefix=prefix, encryption_keys=encryption_keys
        )
        super().__init__(cache, SingleFlight())

    def execute(self, key: Any, function: Callable[[], T], tenant: str | None = None) -> T:
        """Return what `function` returns, here or in a call with an equal key that is under way.

        `tenant` defaults to that of the enclosing `with tenant(...)`.
        """
        call = self._call(key, lambda _: refuse_coroutine(function(), "execute"), tenant)
        value: T = BLOCKING.complete(self._pipeline.call(call, BLOCKING)).unwrap()
        return value

    async def aexecute(
        self, key: Any, function: Callable[[], Awaitable[T]], tenant: str | None = None
    ) -> T:
        call = self._call(key, lambda _: function(), tenant)
        value: T = (await self._pipeline.call(call, ASYNCIO)).unwrap()
        return value

    def _call(self, key: Any, body: Callable[[Any], Any], tenant: str | None) -> Call:
        return Call([key], {}, Caller(), body, tenant=context.tenant_or_current(tenant))


class Reader(Caller):
    may_follow = may_lead = False


class _KeyReader(Reader):
    counts_misses = True
    fence_digits = 3  # so a tenant has 4,096 marks at most


class StandaloneEntries(Standalone):
    """A layer whose user stores the entries."""

    def __init__(self, cache: Cache, ttl: Seconds) -> None:
        self._ttl = checks.seconds("ttl", ttl)
        super().__init__(cache, Exact(ttl))
        self._misses = Misses()
        cache.observers.clear()  # a lookup is no call

    def sweep(self) -> int:
        """Drop what expiry has left behind, and return how many entries that was."""
        return self._cache.sweep()

    def _seconds(self, ttl: Seconds | None) -> float:
        return self._ttl if ttl is None else checks.seconds("ttl", ttl)

    def _admit(self, call: Call) -> Admitted | None:
        admitted = self._pipeline.admit(call)
        if isinstance(admitted, Uncached):
            self._pipeline.note_uncached(call, admitted)
            return None
        return admitted

    def _put(self, call: Call, admitted: Admitted, ending: Ending) -> bool:
        """Whether the value was stored. If not, the one that it should replace goes too."""
        store = self._cache.store
        fence = {"mark": self._misses.take(call), "fence_digits": call.caller.fence_digits}
        key, missing = admitted.key, self._missing_key()
        ended = Ended(uncached=missing) if missing else put(store, key, ending, **fence)
        if ended.uncached:
            self._pipeline.note_uncached(call, ended.uncached)
            if ended.uncached.reason != "invalidated":  # or it would drop a newer value
                upkeep.drop_soon(store, key, wait=False)
        if reader := running.get():  # its next run would read the value, so it depends on that
            reader.read(dependency_after(store, self._pipeline.plan, admitted, ending, ended))
        return not ended.uncached

    def _missing_key(self) -> Uncached | None:
        """A process without the key must not leave plain text in an encrypted cache."""
        try:
            return None if self._cache.store.fleet.view().has_key else Uncached("wrong_key")
        except CacheUnavailableError as error:
            return Uncached("unavailable", str(error))

    def _drop(self, call: Call) -> tuple[Admitted, int]:
        admitted = self._pipeline.admit(call)
        if isinstance(admitted, Uncached):
            raise NoTenantError
        key, fence = admitted.key, {"task": self.name, "fence_digits": call.caller.fence_digits}
        return admitted, upkeep.invalidate_call(self._cache.store, key.namespace, key.call, **fence)

    def _is_found(self, call: Call, result: Result) -> bool:
        if result.uncached:
            warn_uncached(self.name, *result.uncached)
        if result.outcome is None:
            self._misses.note(call, result)
        return result.outcome is not None


class ToolResultCache(StandaloneEntries):
    """Results by tenant, tool and arguments. `max_bytes` and `max_entries` bound each tenant.

    A server that does not answer makes `get` miss and `set` return False.
    """

    name = "ToolResultCache"
    _takes_digests = True

    def __init__(
        self,
        url: str,
        ttl: Seconds = 300,
        *,
        max_bytes: int = Limits.max_bytes,
        max_entries: int | None = Limits.max_entries,
        max_total_bytes: int = Limits.max_total_bytes,
        prefix: str = Settings.prefix,
        encryption_keys: Keys = None,
    ) -> None:
        cache = Cache(
            url,
            prefix=prefix,
            max_bytes=max_bytes,
            max_entries=max_entries,
            max_total_bytes=max_total_bytes,
            encryption_keys=encryption_keys,
        )
        super().__init__(cache, ttl)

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
        result = BLOCKING.complete(self._pipeline.call(call := _call_of(key), BLOCKING))
        return result.value if self._is_found(call, result) else default

    async def aget(self, key: str, default: Any = None) -> Any:
        result = await self._pipeline.call(call := _call_of(key), ASYNCIO)
        return result.value if self._is_found(call, result) else default

    def set(self, key: str, value: Any, ttl: Seconds | None = None) -> bool:
        """Whether the value was stored. If not, the value that it should replace goes too."""
        call, seconds = _call_of(key), self._seconds(ttl)
        admitted = self._admit(call)
        return admitted is not None and self._put(call, admitted, Ending(value, ttl=seconds))

    def invalidate(self, key: str) -> int:
        """Drop an entry and return 1, or 0 if there was none. Raises CacheUnavailableError."""
        return self._drop(_call_of(key))[1]

    aset, ainvalidate = awaitable_for_task(set), awaitable(invalidate)


def _call_of(key: str) -> Call:
    tenant, colon, call = checks.text("key", key).partition(":")
    if not colon or len(call) != _DIGEST_LENGTH:
        raise ValueError("a key must come from hash_key(tenant, tool, args)")
    return Call([call], {}, _KeyReader(), tenant=unquote(tenant, errors="surrogatepass"))
