"""Invalidating by a match record: whatever would answer the text that was asked."""

import sys
from collections.abc import Mapping

from cache_middleware.core.errors import RequestError
from cache_middleware.semantic.learning.forgetting import bar
from cache_middleware.semantic.policy import Semantic
from cache_middleware.semantic.records import MatchRecord, read_records
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.store import Store


def invalidate_match(
    store: Store, namespace: Namespace, id: str, policies: Mapping[str, object]
) -> int:
    """Make the asked call run next time, and return how many entries that took."""
    records = read_records(store, [namespace], most=sys.maxsize)
    match = next((record for record in records if record.id == id), None)
    if match is None:
        raise RequestError(
            "this match has gone with its entry, so nothing was dropped: "
            "if another entry answers its prompt, invalidate the call itself"
        )
    return store.server.everywhere(lambda: _drop(store, match, policies.get(match.task)))


def _drop(store: Store, match: MatchRecord, policy: object) -> int:
    namespace = match.namespace
    upkeep.invalidate_tag(store, namespace, match.scope)  # ends the scope's running flights
    dropped = _forget(store, match, policy)
    if match.reason.startswith("learned:"):
        bar(store, namespace, match.task, match.asked_call)
    calls = [match.asked_call] if match.kind == "refusal" else [match.asked_call, match.call]
    return dropped + sum(upkeep.invalidate_call(store, namespace, call) for call in calls)


def _forget(store: Store, match: MatchRecord, policy: object) -> int:
    """Without the whole text or the task's policy, any entry of the scope might answer."""
    from cache_middleware.semantic.finder import Finder  # numpy is slow to import
    from cache_middleware.semantic.index.search import Index

    spare = match.source if match.kind == "refusal" else None
    if isinstance(policy, Semantic) and not match.is_excerpt:
        finder = Finder(store, policy.embedder, policy.threshold, policy.verify)
        return finder.forget(match.namespace, match.scope, match.text, spare)
    index = Index(store, ignore_breaker=True)
    return sum(
        index.drop_all(partition, spare)
        for partition in index.partitions(match.namespace, match.scope)
    )
