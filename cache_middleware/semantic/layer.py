"""The semantic layer of one task: what a leader does before and after its body."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError, is_interruption, warn_once
from cache_middleware.keys.binding import Arguments, Parameters
from cache_middleware.semantic.charging import charged_to_savings
from cache_middleware.semantic.embedding.embedder import EmbeddingError
from cache_middleware.semantic.finder import Decision, Finder, Query, form_tags
from cache_middleware.semantic.instructions import works_on_its_text
from cache_middleware.semantic.learning import forgetting
from cache_middleware.semantic.learning.online import Consultation, Learning
from cache_middleware.semantic.matching import is_about_now
from cache_middleware.semantic.messages import latest_text, makes_text_literal, split_prompt
from cache_middleware.semantic.policy import NOW_SECONDS, Semantic
from cache_middleware.semantic.records import Kind, MatchRecord, keep_record, shown_answer
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Key
from cache_middleware.store.leases import Ending
from cache_middleware.store.runs import Host
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning

_ENLIST = Script("semantic/enlist", when_full=True)
_NOTHING_NEAR = "no stored text is near"


def for_text(text: str, ending: Ending) -> Ending:
    """An answer about the present moment lives a minute at most, and is never served stale."""
    if not is_about_now(text):
        return ending
    return ending._replace(
        ttl=min(ending.ttl, NOW_SECONDS), stale_while_refresh=0, stale_if_error=0
    )


class Search(NamedTuple):
    """What a leader has found by meaning."""

    tenant: str | None
    flight: str  # the serial of the flight that it leads
    text: str = ""  # what it asks, even if that could not be embedded
    query: Query | None = None
    match: Decision | None = None  # answers the call
    shadow_match: Decision | None = None  # would have, but for shadow mode
    meaning: Meaning | None = None  # lets the body's value be found
    learned: Consultation | None = None


class SemanticLayer:
    """`digest` names a call of a tenant, as for its exact entry. `version` gives the task's."""

    def __init__(
        self,
        policy: Semantic,
        function: Callable[..., object],
        parameters: Parameters,
        digest: Callable[[str | None, Arguments], str],
        version: Callable[[], str],
        host: Host,
    ) -> None:
        self._policy, self._parameters, self._digest = policy, parameters, digest
        self._host, self.store = host, host.store
        is_literal = works_on_its_text(function)
        if is_literal:
            warn_once(
                f"{getattr(function, '__name__', 'A task')} seems to translate or correct its "
                "text, so the rules match no rewording for it. Use Exact."
            )
        # What is learned rests on the task's own answers, whatever it does with the text.
        self._is_exact = is_literal and not policy.max_error
        threshold = 1.0 if is_literal else policy.threshold
        self._finder = Finder(self.store, policy.embedder, threshold, policy.verify)
        self.learning = Learning(policy, host, version) if policy.max_error else None
        self.prepare = self._finder.prepare

    def search(
        self, tenant: str | None, passed: Arguments, key: Key, flight: str, must_run: bool
    ) -> Search:
        """Before the body: the rules first, then what has been learned. It never raises."""
        search, decision = Search(tenant, flight), None
        with self._never_failing(key):
            asked = self._parameters.with_defaults(passed)[self._policy.argument]
            search = search._replace(text=latest_text(asked))
            if (split := self._split(tenant, passed)) is None:
                return search
            is_live = not (must_run or self._policy.shadow)
            if is_live and (match := self._finder.recognize(key, *split)):
                self._record("hit", key, split[1], match, flight)
                return search._replace(match=match)
            query = self._finder.query(key, *split)
            search = search._replace(query=query)
            decision = None if must_run else self._decide(query)
        if search.query is None:
            return search
        if not (decision and decision.is_served):
            with self._never_failing(key):
                search = self._enlist(search, search.query, must_run)
            decision = (search.learned and search.learned.match) or decision
        if decision and decision.is_served and self._policy.shadow:
            return search._replace(shadow_match=decision)
        if decision:
            kind: Kind = "hit" if decision.is_served else "refusal"
            self._record(kind, key, query.probe.text, decision, flight)
        return search._replace(match=decision) if decision and decision.is_served else search

    def conclude(self, search: Search, ending: Ending) -> Ending:
        """After the body: what it teaches, and how its value is kept. It never raises."""
        if search.query and search.learned and self.learning:
            with self._never_failing(search.query.key):
                self.learning.learn(search.tenant, search.learned, search.flight, ending)
        if ending.kind:
            return ending
        if search.query and (match := search.shadow_match):
            with self._never_failing(search.query.key):
                answers = shown_answer(ending.value), shown_answer(match.value)
                key, text = search.query.key, search.query.probe.text
                self._record("shadow", key, text, match, search.flight, *answers)
            return ending._replace(ttl=0)
        if search.query and search.meaning:
            tags = form_tags(search.query.partition, search.query.probe.text)
            ending = ending._replace(meaning=search.meaning, late_tags=[*ending.late_tags, *tags])
        return for_text(search.text, ending)

    def explain(self, tenant: str | None, passed: Arguments, key: Key) -> Decision | str:
        """The decision that a leader would make now, or why it would have none to make."""
        try:
            query = self._query(tenant, passed, key)
        except EmbeddingError as error:
            return f"its text cannot be embedded here ({error})"
        if query is None:
            return f"{self._policy.argument!r} holds no text to match by meaning"
        recognized = self._finder.recognize(key, query.partition.scope, query.probe.text)
        decision = self._decide(query)
        if recognized and not (decision and decision.is_served):
            return recognized
        if self.learning is None or (decision and decision.is_served):
            return decision or _NOTHING_NEAR
        learned = self.learning.consult(query, None)
        why_not = f"; no learned hit, as {learned.choice.reason}"
        if decision is None:
            return learned.match or _NOTHING_NEAR + why_not
        return learned.match or decision._replace(reason=decision.reason + why_not)

    def invalidate(self, tenant: str | None, calls: list[tuple[Key, Arguments]]) -> int:
        """Drop what would answer these forms of one call by meaning.

        The scope's tag ends its running flights, and its learned hits from any earlier entry.
        """
        keys = {split: key for key, passed in calls if (split := self._split(tenant, passed))}
        dropped = 0
        for (scope, text), key in keys.items():
            dropped += upkeep.invalidate_tag(self.store, key.namespace, scope)
            proposed = partial(self.learning.proposed, key) if self.learning else None
            with self._charged(key):
                dropped += self._finder.forget(key.namespace, scope, text, proposed=proposed)
            if self.learning:
                forgetting.bar(self.store, key.namespace, key.task, key.call)
        return dropped

    def _decide(self, query: Query) -> Decision | None:
        with self._charged(query.key):
            return self._finder.decide(query)

    def _charged(self, key: Key) -> AbstractContextManager[None]:
        return charged_to_savings(key.task, self._host) if self._policy.verify else nullcontext()

    def _enlist(self, search: Search, query: Query, must_run: bool) -> Search:
        """Only the value of a flight that an invalidation could fence may be found by meaning."""
        if self.learning:
            learned = self.learning.consult(query, search.flight, must_run=must_run)
            search, is_enlisted = search._replace(learned=learned), learned.knowledge.is_enlisted
        else:
            args = {"serial": search.flight, "scope": query.partition.scope}
            [is_enlisted] = self.store.run(_ENLIST, query.key.namespace, args)
        return search._replace(
            meaning=query.partition.meaning(query.probe) if is_enlisted else None
        )

    def _record(
        self, kind: Kind, key: Key, text: str, decision: Decision, flight: str, *answers: str
    ) -> None:
        source, stored_text, similarity, _ = decision.candidate
        match = text, stored_text, similarity, decision.reason
        record = MatchRecord(kind, key.namespace, key.task, *match)
        if answers:
            record = record._replace(answer=answers[0], stored_answer=answers[1])
        keep_record(self.store, record, source, flight, key.owner)

    def _query(self, tenant: str | None, passed: Arguments, key: Key) -> Query | None:
        split = self._split(tenant, passed)
        return split and self._finder.query(key, *split)

    def _split(self, tenant: str | None, passed: Arguments) -> tuple[str, str] | None:
        """The call's scope and its text."""
        parameters, argument = self._parameters, self._policy.argument
        arguments = parameters.with_defaults(passed)
        prompt = split_prompt(arguments.pop(argument))
        keyed = {name: each for name, each in arguments.items() if name not in self._policy.ignore}
        names = [name for name, each in keyed.items() if each]
        names += keyed.get(parameters.extra_keywords or "", ())
        if prompt is None or self._is_exact or makes_text_literal([keyed, names]):
            return None
        rest = prompt.rest if self._policy.key else ["scope", prompt.rest]
        others = passed | {argument: rest}
        return self._digest(tenant, others)[:32], prompt.text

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
