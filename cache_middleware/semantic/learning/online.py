"""Learning's part in a call: a learned hit before the body, and a lesson after it."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cache_middleware.core import codec, context
from cache_middleware.core.codec import EncodingError
from cache_middleware.keys.digests import digest
from cache_middleware.semantic.charging import charged_to_savings
from cache_middleware.semantic.finder import Decision, Query
from cache_middleware.semantic.index.codes import Probe
from cache_middleware.semantic.index.search import Partition
from cache_middleware.semantic.learning import learner
from cache_middleware.semantic.learning.examples import Answer
from cache_middleware.semantic.learning.judging import Background, Judge
from cache_middleware.semantic.learning.learner import Choice, Lesson
from cache_middleware.semantic.learning.shared import Knowledge, SharedLearning
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.keyspace import Key
from cache_middleware.store.leases import Ending
from cache_middleware.store.runs import Host

# Apart from the application's generator, which it may seed; a forked worker gets its own numbers.
draw = random.SystemRandom().random


class Consultation(NamedTuple):
    shared: SharedLearning
    knowledge: Knowledge
    choice: Choice
    match: Decision | None = None  # the learned hit


class Learning:
    """Of one task. Methods raise CacheUnavailableError."""

    def __init__(self, policy: Semantic, host: Host, version: Callable[[], str]) -> None:
        self._policy, self._host = policy, host
        self._shared = partial(SharedLearning, host.store, policy, version)
        self.background = Background()

    def consult(self, query: Query, flight: str | None, *, must_run: bool = False) -> Consultation:
        """It enlists the flight. Without one it changes nothing, and draws no audit."""
        shared = self._shared(query)
        knowledge = shared.consult(flight)
        proposal, chance = knowledge.proposal, draw() if flight else 1
        choice = learner.choose(proposal, knowledge.model, knowledge.suspicion, chance)
        if obstacle := "it must run" if must_run else self._obstacle(knowledge):
            choice = choice._replace(action="run", reason=obstacle, calls=0)
        if choice.action != "serve" or proposal is None:
            return Consultation(shared, knowledge, choice)
        counter = "learned_shadow_hit" if self._policy.shadow else "learned_hit"
        match = shared.fetch(proposal.answer.entry, f"learned: {choice.reason}", flight and counter)
        if match is None:
            reason = f"{choice.reason}, but no entry that is fresh enough holds it"
            choice = choice._replace(action="run", reason=reason, calls=0)
        return Consultation(shared, knowledge, choice, match)

    def proposed(self, key: Key, partition: Partition, probe: Probe) -> list[str]:
        """The serial of the entry that might give a learned hit, now or with more evidence."""
        proposal = self._shared(Query(key, partition, probe)).consult().proposal
        return [str(proposal.answer.entry)] if proposal and proposal.features is not None else []

    def learn(self, tenant: str | None, asked: Consultation, flight: str, ending: Ending) -> None:
        """From the body's ending, before its flight ends."""
        if ending.kind and not ending.ttl:
            return  # a passing error says nothing about the request
        if (packed := _packed(ending)) is None:
            self._add(asked, flight, Answer(int(flight), int(flight)))  # an answer of its own
        elif self._policy.same_answer is None:
            self._add(asked, flight, Answer(_identity(ending.value), int(flight)))
        elif self._may_judge(asked.knowledge):
            # As bytes, because the caller may change its value meanwhile.
            self.background.submit(partial(self._judge, tenant, asked, flight, packed))
        else:
            self._keep(asked, flight, Lesson())  # for the dashboards to say why

    def _obstacle(self, knowledge: Knowledge) -> str | None:
        if knowledge.is_barred:
            return "the call has not run since it was invalidated"
        return self._judging_obstacle(knowledge)

    def _judging_obstacle(self, knowledge: Knowledge) -> str | None:
        """Nothing is served that could not be audited."""
        if self._policy.same_answer is None:
            return None
        if not self._may_judge(knowledge):
            return "today's max_judgements are spent"
        if self.background.has_failed or self.background.is_full:
            return "same_answer has failed, or has fallen behind"
        return None

    def _may_judge(self, knowledge: Knowledge) -> bool:
        return knowledge.judged_today < self._policy.max_judgements

    def _judge(self, tenant: str | None, asked: Consultation, flight: str, packed: bytes) -> None:
        assert self._policy.same_answer
        shared, _, choice, _ = asked
        judge = Judge(self._policy.same_answer, shared.take_judgement)
        try:
            with (
                context.changed(tenant=tenant),
                charged_to_savings(shared.query.key.task, self._host),
            ):
                id, is_checked = _identify(asked, codec.decode(packed), judge)
        except Exception:
            self._keep(asked, flight, Lesson(), **judge.spent)
            raise
        if judge.calls:
            self.background.has_failed = False
        answer = Answer(id, int(flight))
        if is_checked and not self.background.has_failed:
            self._add(asked, flight, answer, **judge.spent)
        else:
            self._keep(asked, flight, learner.unchecked_lesson(shared.request, choice, answer))

    def _add(self, asked: Consultation, flight: str, answer: Answer, **spent: Any) -> None:
        shared, _, choice, _ = asked
        # In shadow mode every would-be hit is an audit, but teaches no more than a hit would.
        is_hit = choice.action == "serve"
        lesson = Lesson() if is_hit else learner.lesson(shared.request, choice, answer)
        is_wrong = choice.proposal and choice.proposal.answer.id != answer.id
        audit = {"is_audit": choice.action != "run", "is_wrong": is_wrong}
        self._keep(asked, flight, lesson, **audit, **spent)

    def _keep(self, asked: Consultation, flight: str, lesson: Lesson, **counts: Any) -> None:
        obstacle = self._judging_obstacle(asked.knowledge)
        asked.shared.add(lesson, asked.knowledge, flight, obstacle, **counts)


def _packed(ending: Ending) -> bytes | None:
    """None for what no other call may get: an error, a private value, or one that is not data."""
    try:
        return None if ending.kind else codec.encode(ending.value)
    except EncodingError:
        return None


def _identity(value: Any) -> int:
    return int(digest(value, sort_keys=True)[:16], 16)


def _identify(asked: Consultation, value: Any, judge: Judge) -> tuple[int, bool]:
    """The id of a value's answer, and whether the proposed one was there to compare it with."""
    own, proposal = _identity(value), asked.choice.proposal
    if proposal is None:
        return own, True
    held = asked.shared.fetch(proposal.answer.entry)
    if held is None or proposal.names(own):
        return own, held is not None

    def agrees(other: Decision | None) -> bool:
        return other is not None and (_identity(other.value) == own or judge(other.value, value))

    if agrees(held):
        return proposal.answer.id, True
    rival = proposal.rival if asked.choice.action == "run" else None
    return (rival.id if rival and agrees(asked.shared.fetch(rival.entry)) else own), True
