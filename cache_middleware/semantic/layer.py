"""The semantic layer of one task: what a leader does before its body runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.keys.binding import Arguments, Parameters
from cache_middleware.semantic.embedding.embedder import EmbeddingError
from cache_middleware.semantic.finder import Decision, Finder, Query
from cache_middleware.semantic.matching import is_about_now
from cache_middleware.semantic.messages import latest_text, makes_text_literal, split_prompt
from cache_middleware.semantic.policy import Semantic
from cache_middleware.semantic.records import Kind, MatchRecord, keep_record, shown_answer
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Key
from cache_middleware.store.leases import Ending
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning, Store

_ENLIST = Script("semantic/enlist", when_full=True)
_NOW_SECONDS = 60


def for_text(text: str, ending: Ending) -> Ending:
    """An answer about the present moment lives a minute at most, and is never served stale."""
    if not is_about_now(text):
        return ending
    return ending._replace(
        ttl=min(ending.ttl, _NOW_SECONDS), stale_while_refresh=0, stale_if_error=0
    )


class Search(NamedTuple):
    """What a leader has found by meaning."""

    flight: str  # the serial of the flight that it leads
    text: str = ""  # what it asks, even if that could not be embedded
    query: Query | None = None
    match: Decision | None = None  # answers the call
    shadow_match: Decision | None = None  # would have, but for shadow mode
    meaning: Meaning | None = None  # lets the body's value be found


class SemanticLayer:
    """`digest` names a call of a tenant, as for its exact entry."""

    def __init__(
        self,
        policy: Semantic,
        parameters: Parameters,
        digest: Callable[[str | None, Arguments], str],
        store: Store,
    ) -> None:
        self._policy, self._parameters, self._digest = policy, parameters, digest
        self.store = store
        self._finder = Finder(store, policy.embedder, policy.threshold, policy.verify)
        self.prepare = self._finder.prepare

    def search(
        self, tenant: str | None, passed: Arguments, key: Key, flight: str, must_run: bool
    ) -> Search:
        """Before the body. It never raises."""
        search, query, decision = Search(flight), None, None
        with self._never_failing(key):
            asked = self._parameters.with_defaults(passed)[self._policy.argument]
            search = search._replace(text=latest_text(asked))
            query = self._query(tenant, passed, key)
            decision = self._finder.decide(query) if query and not must_run else None
        if query and decision:
            if decision.is_served and self._policy.shadow:
                return search._replace(query=query, shadow_match=decision)
            self._record("hit" if decision.is_served else "refusal", query, decision, flight)
            if decision.is_served:
                return search._replace(query=query, match=decision)
        with self._never_failing(key):
            if query and self._enlist(query, flight):
                return search._replace(query=query, meaning=query.partition.meaning(query.probe))
        return search

    def conclude(self, search: Search, ending: Ending) -> Ending:
        """After the body: how its value is kept. It never raises."""
        if ending.kind:
            return ending
        if search.query and (match := search.shadow_match):
            with self._never_failing(search.query.key):
                answers = shown_answer(ending.value), shown_answer(match.value)
                self._record("shadow", search.query, match, search.flight, *answers)
            return ending._replace(ttl=0)
        return for_text(search.text, ending._replace(meaning=search.meaning))

    def explain(self, tenant: str | None, passed: Arguments, key: Key) -> Decision | str:
        """The decision that a leader would make now, or why it would have none to make."""
        try:
            query = self._query(tenant, passed, key)
        except EmbeddingError as error:
            return f"its text cannot be embedded here ({error})"
        if query is None:
            return f"{self._policy.argument!r} holds no text to match by meaning"
        return self._finder.decide(query) or "no stored text is near"

    def invalidate(self, tenant: str | None, forms: list[Arguments]) -> int:
        """Fence the scope's running flights, then drop what would answer by meaning."""
        splits = (self._split(tenant, passed) for passed in forms)
        namespace, dropped = self.store.keyspace.of(tenant), 0
        for scope, text in {split for split in splits if split}:
            upkeep.invalidate_tag(self.store, namespace, scope)
            dropped += self._finder.forget(namespace, scope, text)
        return dropped

    def _record(
        self, kind: Kind, query: Query, decision: Decision, flight: str, *answers: str
    ) -> None:
        source, stored_text, similarity, _ = decision.candidate
        match = query.probe.text, stored_text, similarity, decision.reason
        record = MatchRecord(kind, query.key.namespace, query.key.task, *match)
        if answers:
            record = record._replace(answer=answers[0], stored_answer=answers[1])
        keep_record(self.store, record, source, flight, query.key.owner)

    def _query(self, tenant: str | None, passed: Arguments, key: Key) -> Query | None:
        split = self._split(tenant, passed)
        return split and self._finder.query(key, *split)

    def _split(self, tenant: str | None, passed: Arguments) -> tuple[str, str] | None:
        """The call's scope and its text."""
        parameters, argument = self._parameters, self._policy.argument
        arguments = parameters.with_defaults(passed)
        prompt = split_prompt(arguments.pop(argument))
        keyed = [value for name, value in arguments.items() if name not in self._policy.ignore]
        if prompt is None or makes_text_literal(keyed):
            return None
        rest = prompt.rest if self._policy.key else ["scope", prompt.rest]
        others = passed | {argument: rest}
        return self._digest(tenant, others)[:32], prompt.text

    def _enlist(self, query: Query, flight: str) -> bool:
        args = {"serial": flight, "scope": query.partition.scope}
        return bool(self.store.run(_ENLIST, query.key.namespace, args)[0])

    @contextmanager
    def _never_failing(self, key: Key) -> Iterator[None]:
        try:
            yield
        except CacheUnavailableError:
            pass  # the end of the flight meets it too, and reports it
        except EmbeddingError as error:
            self.store.counter.note(key.namespace, key.task, "embedder", str(error))
        except Exception as error:
            if is_interruption(error):
                raise
            self.store.counter.note(key.namespace, key.task, "matching", type(error).__name__)
