"""`Cache`: the engine with its settings, and what can be done to the cache as a whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar

from cache_middleware.core import checks, context
from cache_middleware.core.errors import ConfigurationError, NoTenantError
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.policy import Seconds, SingleFlight
from cache_middleware.core.reasons import REASONS
from cache_middleware.engine import invalidating, tracing
from cache_middleware.engine.callers import Caller
from cache_middleware.engine.functions import Cached, awaitable, cache_function, name_for
from cache_middleware.engine.results import Observer
from cache_middleware.engine.settings import SHORTEST_LEASE, Settings
from cache_middleware.engine.writes import Writes
from cache_middleware.store import sweeps, upkeep
from cache_middleware.store.address import Address
from cache_middleware.store.encryption import Keys, cipher_for
from cache_middleware.store.keyspace import Namespace, tag_id
from cache_middleware.store.statistics import Stats, read_stats
from cache_middleware.store.store import Limits, Store
from cache_middleware.store.threads import follow_threads

if TYPE_CHECKING:
    from cache_middleware.prompt import Usage

P = ParamSpec("P")
R = TypeVar("R")
Client = TypeVar("Client")

# A task, a cached function, or the name of either.
Named = Callable[..., Any] | str


class Cache:
    """Caches functions, with or without Celery. docs/settings.md describes the options.

    It connects on first use, or at once to check its `encryption_keys`. With no URL its functions
    just run. The methods below raise CacheUnavailableError if the server does not do what they ask.
    """

    def __init__(
        self,
        url: str | None,
        *,
        prefix: str = Settings.prefix,
        default_tenant: str | None = None,
        lease: Seconds = Settings.lease,
        max_wait: Seconds = Settings.max_wait,
        max_bytes: int = Limits.max_bytes,
        max_entries: int | None = Limits.max_entries,
        max_total_bytes: int = Limits.max_total_bytes,
        max_value_bytes: int = Limits.max_value_bytes,
        keep_after_restart: bool = False,
        ignore_env: Iterable[str] = (),
        encryption_keys: Keys = None,
        redis_options: Mapping[str, Any] | None = None,
    ) -> None:
        follow_threads()
        self.observers: list[Observer] = [tracing.observe]
        if default_tenant is not None:
            default_tenant = checks.text("default_tenant", default_tenant)
        self._settings = Settings(
            address=None if url is None else Address(url, redis_options or {}),
            prefix=checks.text("prefix", prefix),
            default_tenant=default_tenant,
            lease=checks.seconds("lease", lease, least=SHORTEST_LEASE),
            max_wait=checks.seconds("max_wait", max_wait),
            ignore_env=checks.strings("ignore_env", ignore_env),
            limits=Limits(
                max_bytes, max_entries, max_total_bytes, max_value_bytes, keep_after_restart
            ),
            cipher=cipher_for("encryption_keys", encryption_keys),
        )
        if url is not None and encryption_keys:
            self.store.fleet.check_key()

    def cached(self, policy: SingleFlight) -> Callable[[Callable[P, R]], Cached[P, R]]:
        """Decorate a function, a method or an `async def`. Decorators above it always run."""
        if not isinstance(policy, SingleFlight):
            raise ConfigurationError("cached() takes a policy, as in `@cache.cached(Exact())`")
        return lambda function: cache_function(function, policy, self, self.new_caller)

    def wrap(self, client: Client, policy: SingleFlight) -> Client:
        """A copy of an openai or anthropic client whose model calls go through this cache."""
        from cache_middleware.engine.clients import ClientCache
        from cache_middleware.prompt.clients import wrap_in_cache

        if not isinstance(policy, SingleFlight):
            raise ConfigurationError("wrap() takes a policy, as in `cache.wrap(client, Exact())`")
        wrapped: Client = wrap_in_cache(client, ClientCache(policy, self, self.new_caller))
        return wrapped

    def invalidates(self, *tags: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Decorate a function that writes. These tags are dropped when it returns or raises."""
        return lambda function: Writes(name_for(function), tags, function, self).decorate(function)

    def invalidate_tag(self, tag: str, *, scope: Literal["tenant", "global"] = "tenant") -> int:
        """Drop the entries with this tag, and return the count.

        That covers the current tenant's and the global ones. `scope="global"` needs no tenant.
        """
        return self._invalidate(tag_id("tag", checks.text("tag", tag)), scope)

    def invalidate_task(self, task: Named) -> int:
        """Drop the current tenant's entries of a task or function, and return the count."""
        pipeline = getattr(task, "cache_pipeline", None)
        # Inside a tenant its entries go too, since another release may not be global.
        scope = pipeline.plan.policy.scope if pipeline and self.tenant() is None else "tenant"
        return self._invalidate(tag_id("task", name_of(task)), scope, name_of(task))

    def forget_user(self, id: str) -> int:
        """Leave nothing of one user of the current tenant, and return the count of entries."""
        id = checks.text("id", id)
        if self.settings.address is None:
            return 0
        entries = invalidating.forget_user(self.store, self._namespace(), id)
        self.check_prefix()
        return entries

    def purge(self, tenant: str) -> int:
        """Leave nothing of a tenant, not even its quota, and return the count of its entries."""
        tenant = checks.text("tenant", tenant)
        if self.settings.address is None:
            return 0
        entries = upkeep.purge(self.store, self.store.keyspace.of(tenant))
        self.check_prefix()
        return entries

    def set_quota(
        self, tenant: str, max_bytes: int | None = None, max_entries: int | None = None
    ) -> None:
        """Replace a tenant's quota, and evict down to it. None means the cache's setting."""
        namespace = self.store.keyspace.of(checks.text("tenant", tenant))
        upkeep.set_quota(self.store, namespace, max_bytes, max_entries)

    def set_global_quota(
        self, max_bytes: int | None = None, max_entries: int | None = None
    ) -> None:
        """The same for the entries with `scope="global"`, which count toward no tenant's."""
        upkeep.set_quota(self.store, self.store.keyspace.shared, max_bytes, max_entries)

    def stats(self, tenant: str | None = None, task: Named | None = None) -> Stats:
        """One tenant's statistics, or the sum over all; of one task or function, or of all."""
        return read_stats(self.store, tenant, None if task is None else name_of(task))

    def usage(self, tenant: str | None = None, task: Named | None = None) -> "list[Usage]":
        """Tokens and money by tenant, task and model, as `PromptCache` has recorded them."""
        from cache_middleware.prompt.usage import list_usage

        return list_usage(self.store, tenant, None if task is None else name_of(task))

    def disable(self, task: Named) -> None:
        """Switch a task's caching off for the whole fleet. It takes a second to return."""
        self.store.fleet.switch(name_of(task), on=False)

    def enable(self, task: Named) -> None:
        self.store.fleet.switch(name_of(task), on=True)

    def sweep(self) -> int:
        """Drop what expiry has left behind, and return how many records that was."""
        return sweeps.sweep(self.store) or 0

    ainvalidate_tag = awaitable(invalidate_tag)
    ainvalidate_task = awaitable(invalidate_task)
    aforget_user = awaitable(forget_user)

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        if "store" in vars(self):
            self.store.hits.flush()
            self.store.server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tenant(self) -> str | None:
        """The current tenant, or else the default."""
        current = context.current.get()
        if current.tenant is None and current.allows_default:
            return self.settings.default_tenant
        return current.tenant

    def check_prefix(self, task: str | None = None) -> None:
        """Raises ConfigurationError if the entries to be dropped lie under another prefix."""

    def invalidate_later(self, namespaces: Sequence[str], tags: Sequence[str]) -> None:
        """Without a broker, only this process can keep trying."""

    def new_caller(self) -> Caller:
        return Caller()

    @cached_property
    def settings(self) -> Settings:
        return self._settings

    @cached_property
    def store(self) -> Store:
        if self.settings.address is None:
            raise ConfigurationError(REASONS["no_server"])
        return Store(
            self.settings.address, self.settings.prefix, self.settings.limits, self.settings.cipher
        )

    def _invalidate(self, tag: str, scope: str, task: str | None = None) -> int:
        if self.settings.address is None:
            return 0
        namespaces = [] if scope == "global" else [self._namespace()]
        namespaces.append(self.store.keyspace.shared)
        entries = sum(upkeep.invalidate_tag(self.store, each, tag) for each in namespaces)
        self.check_prefix(task)
        return entries

    def _namespace(self) -> Namespace:
        if (tenant := self.tenant()) is None:
            raise NoTenantError
        return self.store.keyspace.of(tenant)


def name_of(task: Named) -> str:
    if isinstance(name := getattr(task, "name", task), str):
        return name
    if (pipeline := getattr(task, "cache_pipeline", None)) is None:
        raise ConfigurationError(f"task must be a task, a cached function or a name, not {task!r}")
    return str(pipeline.plan.task)
