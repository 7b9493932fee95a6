"""The semantic layer of one task: what a leader does before its body runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.engine.plan import Plan
from cache_middleware.keys.binding import Arguments
from cache_middleware.semantic.embedding.embedder import EmbeddingError
from cache_middleware.semantic.finder import Decision, Finder, Query
from cache_middleware.semantic.messages import makes_text_literal, split_prompt
from cache_middleware.semantic.policy import Semantic
from cache_middleware.semantic.records import Kind, MatchRecord, keep_record, shown_answer
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Key
from cache_middleware.store.lease import Product
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

_ENLIST = Script("semantic/enlist", when_full=True)


class SemanticLayer:
    def __init__(self, plan: Plan, policy: Semantic, store: Store) -> None:
        self._plan, self._policy, self._store = plan, policy, store
        self._finder = Finder(store, policy.embedder, policy.threshold, policy.verify)
        self.prepare = self._finder.prepare

    def produce(
        self,
        tenant: str,
        passed: Arguments,
        key: Key,
        flight: str,
        run: Callable[[], Product],
        refresh: bool,
    ) -> Product:
        """Answer from a match, or else call `run` and have its value found by meaning.

        `flight` is the serial of the flight that the call leads.
        """
        query = decision = meaning = None
        with self._never_failing(key):
            query = self._query(tenant, passed, key)
            decision = self._finder.decide(query) if query and not refresh else None
        if query and decision:
            if decision.is_served:
                return self._serve(query, decision, flight, run)
            self._record("refusal", query, decision, flight)
        with self._never_failing(key):
            if query and self._enlist(query, flight):
                meaning = query.partition.meaning(query.probe)
        return run()._replace(meaning=meaning)

    def explain(self, tenant: str, passed: Arguments, key: Key) -> Decision | str:
        """The decision that a leader would make now, or why it would have none to make."""
        try:
            query = self._query(tenant, passed, key)
        except EmbeddingError as error:
            return f"its text cannot be embedded here ({error})"
        if query is None:
            return f"{self._policy.argument!r} holds no text to match by meaning"
        return self._finder.decide(query) or "no stored text is near"

    def invalidate(self, tenant: str, forms: list[Arguments]) -> int:
        """Fence the scope's running flights, then drop what would answer by meaning."""
        splits = (self._split(tenant, passed, omit) for passed in forms for omit in (True, False))
        namespace, dropped = self._store.keyspace.of(tenant), 0
        for scope, text in {split for split in splits if split}:
            upkeep.invalidate_tag(self._store, namespace, scope)
            dropped += self._finder.forget(namespace, scope, text)
        return dropped

    def _serve(
        self, query: Query, decision: Decision, flight: str, run: Callable[[], Product]
    ) -> Product:
        """A match is never stored again: it would drift, and outlive its source."""
        if not self._policy.shadow:
            self._record("hit", query, decision, flight)
            return Product(decision.value, source=decision.candidate.serial)
        product = run()
        with self._never_failing(query.key):
            answers = shown_answer(product.value), shown_answer(decision.value)
            self._record("shadow", query, decision, flight, *answers)
        return product._replace(ttl=0)

    def _record(
        self, kind: Kind, query: Query, decision: Decision, flight: str, *answers: str
    ) -> None:
        source, stored_text, similarity = decision.candidate
        match = query.probe.text, stored_text, similarity, decision.reason
        record = MatchRecord(kind, query.key.namespace, query.key.task, *match)
        if answers:
            record = record._replace(answer=answers[0], stored_answer=answers[1])
        keep_record(self._store, record, source, flight)

    def _query(self, tenant: str, passed: Arguments, key: Key) -> Query | None:
        split = self._split(tenant, passed)
        return split and self._finder.query(key, *split)

    def _split(
        self, tenant: str, passed: Arguments, omit_defaults: bool = True
    ) -> tuple[str, str] | None:
        """The call's scope and its text."""
        parameters, argument = self._plan.parameters, self._policy.argument
        arguments = parameters.with_defaults(passed)
        prompt = split_prompt(arguments.pop(argument))
        keyed = [value for name, value in arguments.items() if name not in self._policy.ignore]
        if prompt is None or makes_text_literal(keyed):
            return None
        others = passed | {argument: ["scope", prompt.rest]}
        return parameters.digest(tenant, self._plan.task, others, omit_defaults)[:32], prompt.text

    def _enlist(self, query: Query, flight: str) -> bool:
        args = {"serial": flight, "scope": query.partition.scope}
        return bool(self._store.run(_ENLIST, query.key.namespace, args)[0])

    @contextmanager
    def _never_failing(self, key: Key) -> Iterator[None]:
        try:
            yield
        except CacheUnavailableError:
            pass  # the end of the flight meets it too, and reports it
        except EmbeddingError as error:
            self._store.counter.note(key.namespace, key.task, "embedder", str(error))
        except Exception as error:
            if is_interruption(error):
                raise
            self._store.counter.note(key.namespace, key.task, "matching", type(error).__name__)
