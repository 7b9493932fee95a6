"""What to do with a proposal, and what a run of the body then teaches."""

import math
from typing import Literal, NamedTuple

from cache_middleware.semantic.learning.examples import Answer, Proposal, Request, pack_example
from cache_middleware.semantic.learning.model import TOO_FEW_CHECKS, Model, pack_evidence

# Suspicion is a CUSUM: the log of the odds that this share of the answers has changed.
_CHANGED_SHARE = 0.15
_SUSPICIOUS, ALARM = 3, 12  # at the alarm, all that was learned is dropped
_AUDIT_ONE_IN, _WHEN_SUSPICIOUS = 20, 2
_SURE = 0.1  # the risk below which a wrong proposal is a surprise
_LEAST_RISK = 0.01  # so that no single surprise comes near the alarm


class Choice(NamedTuple):
    action: Literal["serve", "audit", "run"]
    reason: str
    proposal: Proposal | None = None
    risk: float = 1
    calls: int = 1  # for how many this one stands, if it runs


class Lesson(NamedTuple):
    example: bytes = b""
    evidence: bytes = b""
    surprise: float = 0  # to add to the suspicion, which stays at 0 or more


def choose(
    proposal: Proposal | None, model: Model | None, suspicion: float, chance: float
) -> Choice:
    """`chance` is a random number from 0 to 1."""
    if proposal is None:
        return Choice("run", "there are no examples yet")
    votes = f"{proposal.agreeing} of the {proposal.neighbours} nearest examples had the answer"
    if proposal.features is None:
        return Choice("run", f"{votes}: too few, or all with other numbers", proposal)
    if model is None:
        return Choice("run", f"{votes}, but {TOO_FEW_CHECKS}", proposal)
    risk = model.risk(proposal.features)
    evidence = f"{votes}, and its risk of being wrong is {risk:.1%}"
    if not model.cut:
        return Choice("run", f"it holds back: {model.reason}", proposal, risk)
    if risk > model.cut:
        return Choice("run", f"{evidence}, over the {model.cut:.1%} allowed", proposal, risk)
    if proposal.is_on_probation:
        return Choice("run", f"{votes}, but it was lately in doubt", proposal, risk)
    one_in = _WHEN_SUSPICIOUS if suspicion > _SUSPICIOUS else _AUDIT_ONE_IN
    return Choice("audit" if chance * one_in < 1 else "serve", evidence, proposal, risk, one_in)


def lesson(request: Request, choice: Choice, answer: Answer) -> Lesson:
    """What it teaches that the body gave this answer."""
    proposal = choice.proposal
    if proposal is None or proposal.features is None:
        return Lesson(pack_example(request, answer, doubts=0, confirms=False))
    is_wrong = answer.id != proposal.answer.id
    is_sure = choice.risk < _SURE or choice.action != "run"
    doubts = proposal.answer.id if is_wrong and is_sure else 0
    risk = max(choice.risk, _LEAST_RISK)
    odds = 1 + _CHANGED_SHARE * (1 - risk) / risk if is_wrong else 1 - _CHANGED_SHARE
    return Lesson(
        pack_example(request, answer, doubts=doubts, confirms=not is_wrong),
        pack_evidence(proposal.features, is_wrong=is_wrong, calls=choice.calls),
        math.log(odds) if is_sure else 0,
    )


def unchecked_lesson(request: Request, choice: Choice, answer: Answer) -> Lesson:
    """Where `same_answer` is failing, or the proposed answer has expired and cannot be compared.

    An equal answer is then no evidence: it would be counted, while an unequal one could not be.
    A sure proposal is taken on trust, and put on probation until the new entry has proved it.
    """
    if choice.proposal is None or choice.proposal.names(answer.id):
        return Lesson(lesson(request, choice, answer).example)
    if choice.risk < _SURE:
        answer = answer._replace(id=choice.proposal.answer.id)
    return Lesson(pack_example(request, answer, doubts=answer.id, confirms=False))
