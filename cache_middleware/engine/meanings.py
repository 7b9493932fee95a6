"""Results by meaning, without Celery."""

from datetime import timedelta
from typing import Any, NamedTuple

from cache_middleware.core import checks, context
from cache_middleware.core.errors import CacheUnavailableError, NoTenantError
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.keys.digests import digest, short_digest
from cache_middleware.semantic.embedding.embedder import (
    Embedder,
    EmbeddingError,
    EmbeddingFunction,
    as_embedder,
)
from cache_middleware.semantic.finder import Finder, Query
from cache_middleware.semantic.matching import Verify
from cache_middleware.semantic.messages import split_prompt
from cache_middleware.store import upkeep
from cache_middleware.store.address import Address
from cache_middleware.store.caller import Caller
from cache_middleware.store.entries import put
from cache_middleware.store.keyspace import STANDALONE_PREFIX, Key
from cache_middleware.store.lookup import Answer, look
from cache_middleware.store.statistics import Stats, read_stats
from cache_middleware.store.store import Limits, Store

_NAME = "SemanticCache"
_SCOPE = short_digest(_NAME)


class Match(NamedTuple):
    result: Any
    similarity: float
    text: str  # as it was stored
    reason: str


class SemanticCache:
    """Results by tenant and meaning. `max_bytes` and `max_entries` bound each tenant.

    `tenant` defaults to that of the enclosing `with tenant(...)`. Without one, or without a
    server that answers, `find` gives None and `store` returns False.
    """

    def __init__(
        self,
        url: str,
        threshold: float = 0.95,
        ttl: float | timedelta = 3600,
        *,
        embedder: Embedder | EmbeddingFunction | None = None,
        verify: Verify | None = None,
        max_bytes: int = Limits.max_bytes,
        max_entries: int | None = Limits.max_entries,
        max_total_bytes: int = Limits.max_total_bytes,
        prefix: str = STANDALONE_PREFIX,
    ) -> None:
        self._ttl = checks.seconds("ttl", ttl)
        self._store = Store(Address(url), prefix, Limits(max_bytes, max_entries, max_total_bytes))
        self._finder = Finder(self._store, as_embedder(embedder), threshold, verify)
        self._reader = Caller(lease=0, max_wait=0)
        self._is_prepared = False

    def store(
        self,
        text: str,
        result: Any,
        tenant: str | None = None,
        ttl: float | timedelta | None = None,
    ) -> bool:
        """Whether the result was stored. If not, the one that it should replace goes too."""
        seconds = self._ttl if ttl is None else checks.seconds("ttl", ttl)
        if (key := self._admit(text, tenant)) is None:
            return False
        query = self._query(key, text)
        return put(
            self._store, key, result, seconds, query and query.partition.meaning(query.probe)
        )

    def find(self, text: str, tenant: str | None = None) -> Match | None:
        """The stored result for this text, or for one that asks the same in other words."""
        if (key := self._admit(text, tenant)) is None:
            return None
        try:
            found = look(self._store, key, self._reader, may_follow=False, may_lead=False)
            if isinstance(found, Answer):
                return Match(found.value, 1.0, text, "the texts are equal")
            query = self._query(key, text)
            decision = query and self._finder.decide(query, counts_hit=True)
        except CacheUnavailableError as error:
            warn_uncached(_NAME, "unavailable", str(error))
            return None
        if decision and decision.is_served:
            _, stored, similarity = decision.candidate
            return Match(decision.value, similarity, stored, decision.reason)
        self._store.counter.count(key.namespace, _NAME, "miss", credits=decision and {"refusal": 1})
        return None

    def invalidate(self, text: str, tenant: str | None = None) -> int:
        """Drop whatever `find` would give, and return the count. Raises CacheUnavailableError."""
        if (key := self._key(text, tenant)) is None:
            raise NoTenantError
        dropped = upkeep.invalidate_call(self._store, key.namespace, key.call)
        if split_prompt(text):
            self._prepare()
            dropped += self._finder.forget(key.namespace, _SCOPE, text)
        return dropped

    def sweep(self) -> int:
        """Drop what expiry has left behind, and return how many entries that was."""
        return upkeep.sweep(self._store)

    def stats(self, tenant: str | None = None) -> Stats:
        return read_stats(self._store, tenant, task=_NAME)

    def _admit(self, text: str, tenant: str | None) -> Key | None:
        if (key := self._key(text, tenant)) is None:
            warn_uncached(_NAME, "no_tenant")
            self._store.counter.count(
                self._store.keyspace.of(None), _NAME, "uncached", reason="no_tenant"
            )
        return key

    def _key(self, text: str, tenant: str | None) -> Key | None:
        text = checks.text("text", text)
        if (tenant := context.tenant_or_current(tenant)) is None:
            return None
        return Key(self._store.keyspace.of(tenant), _NAME, digest(tenant, _NAME, text))

    def _query(self, key: Key, text: str) -> Query | None:
        """None where only the equal text can match."""
        self._prepare()
        try:
            return self._finder.query(key, _SCOPE, text) if split_prompt(text) else None
        except EmbeddingError as error:
            self._store.counter.note(key.namespace, _NAME, "embedder", str(error))
            return None

    def _prepare(self) -> None:
        """There is no time limit here, so the first use waits for the model's download."""
        if not self._is_prepared:
            self._finder.prepare()
            self._is_prepared = True
