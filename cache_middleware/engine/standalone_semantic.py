"""Results by meaning on their own, under texts that the user stores."""

from typing import Any, NamedTuple

from cache_middleware.core import checks, context
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.policy import Seconds
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.engine.cache import Cache
from cache_middleware.engine.callers import Call
from cache_middleware.engine.drivers import BLOCKING
from cache_middleware.engine.functions import awaitable
from cache_middleware.engine.misses import awaitable_for_task
from cache_middleware.engine.results import dependency_on
from cache_middleware.engine.settings import Settings
from cache_middleware.engine.standalone import Reader, StandaloneEntries
from cache_middleware.keys.digests import short_digest
from cache_middleware.semantic.embedding.embedder import (
    Embedder,
    EmbeddingError,
    EmbeddingFunction,
    as_embedder,
)
from cache_middleware.semantic.finder import Finder, Query, form_tags
from cache_middleware.semantic.layer import for_text
from cache_middleware.semantic.matching import Verify
from cache_middleware.semantic.messages import split_prompt
from cache_middleware.store.encryption import Keys
from cache_middleware.store.keyspace import Key
from cache_middleware.store.leases import Ending
from cache_middleware.store.runs import running
from cache_middleware.store.store import Limits


class Match(NamedTuple):
    result: Any
    similarity: float
    text: str  # as it was stored
    reason: str


class _TextReader(Reader):
    fence_digits = 0  # any text that is invalidated may be a rewording of this one


class SemanticCache(StandaloneEntries):
    """Results by tenant and meaning. `max_bytes` and `max_entries` bound each tenant.

    `tenant` defaults to that of the enclosing `with tenant(...)`. Without one, or without a
    server that answers, `find` gives None and `store` returns False.
    """

    name = "SemanticCache"
    _scope = short_digest(name)

    def __init__(
        self,
        url: str,
        threshold: float = 0.95,
        ttl: Seconds = 3600,
        *,
        embedder: Embedder | EmbeddingFunction | None = None,
        verify: Verify | None = None,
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
        self._finder = Finder(cache.store, as_embedder(embedder), threshold, verify)
        self._is_prepared = False

    def store(
        self, text: str, result: Any, tenant: str | None = None, ttl: Seconds | None = None
    ) -> bool:
        """Whether the result was stored. If not, the one that it should replace goes too."""
        call, seconds = _call_of(text, tenant), self._seconds(ttl)
        if (admitted := self._admit(call)) is None:
            return False
        query = self._query(admitted.key, text)
        meaning = query and query.partition.meaning(query.probe)
        if query:
            tags = *admitted.key.tags, *form_tags(query.partition, text)
            admitted = admitted._replace(key=admitted.key._replace(tags=tags))
        return self._put(
            call, admitted, for_text(text, Ending(result, ttl=seconds, meaning=meaning))
        )

    def find(self, text: str, tenant: str | None = None) -> Match | None:
        """The stored result for this text, or for one that asks the same in other words."""
        call = _call_of(text, tenant)
        if (admitted := self._admit(call)) is None:
            return None
        exact, key = BLOCKING.complete(self._pipeline.call(call, BLOCKING)), admitted.key
        if self._is_found(call, exact):
            return Match(exact.value, 1.0, text, "the texts are equal")
        if exact.uncached:
            return None
        try:
            decision = self._finder.recognize(key, self._scope, text, counts_hit=True)
            if decision is None and (query := self._query(key, text)):
                decision = self._finder.decide(query, counts_hit=True)
        except CacheUnavailableError as error:
            warn_uncached(self.name, "unavailable", str(error))
            return None
        if decision and decision.stored:
            self._misses.take(call)
            if reader := running.get():
                store, plan = self._cache.store, self._pipeline.plan
                reader.read(dependency_on(decision.stored, store, admitted, plan))
            _, stored_text, similarity, _ = decision.candidate
            return Match(decision.value, similarity, stored_text, decision.reason)
        credits = decision and {"refusal": 1}
        self._cache.store.counter.count(key.namespace, self.name, "miss", credits=credits)
        return None

    def invalidate(self, text: str, tenant: str | None = None) -> int:
        """Drop whatever `find` would give, and return the count. Raises CacheUnavailableError."""
        admitted, dropped = self._drop(_call_of(text, tenant))
        if split_prompt(text):
            self._prepare()
            dropped += self._finder.forget(admitted.key.namespace, self._scope, text)
        return dropped

    astore, afind = awaitable_for_task(store), awaitable_for_task(find)
    ainvalidate = awaitable(invalidate)

    def _query(self, key: Key, text: str) -> Query | None:
        """None where only the equal text can match."""
        self._prepare()
        try:
            return self._finder.query(key, self._scope, text) if split_prompt(text) else None
        except EmbeddingError as error:
            self._cache.store.counter.note(key.namespace, self.name, "embedder", str(error))
            return None

    def _prepare(self) -> None:
        """There is no time limit here, so the first use waits for the model's download."""
        if not self._is_prepared:
            self._finder.prepare()
            self._is_prepared = True


def _call_of(text: str, tenant: str | None) -> Call:
    return Call(
        [checks.text("text", text)], {}, _TextReader(), tenant=context.tenant_or_current(tenant)
    )
