"""Plays a list of requests and their true answers to several caches in memory, with no expiry."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cache_middleware.core.errors import CacheError
from cache_middleware.semantic.embedding.embedder import Vector
from cache_middleware.semantic.index.codes import Probe
from cache_middleware.semantic.learning import learner, model
from cache_middleware.semantic.learning.examples import Answer, Examples, Request
from cache_middleware.semantic.matching import Matcher
from cache_middleware.semantic.matching.matcher import VERIFIER_FAILED

_BLOCK = 256

Near = list[tuple[int, float]]  # stored rows with their cosines, nearest first


@dataclass
class Result:
    """`max_error` is None for the rules alone; `threshold` is set for cosine alone."""

    max_error: float | None = None
    threshold: float | None = None
    calls: int = 0
    hits: int = 0
    wrong: int = 0
    learned: dict[int, bool] = field(default_factory=dict)  # whether wrong, by place in the order
    is_serving: bool = False  # the learner, at the end
    reason: str = ""  # ... and why

    @property
    def name(self) -> str:
        if self.threshold is not None:
            return f"cosine {self.threshold:g}"
        return f"max_error={self.max_error:g}" if self.max_error else "rules alone"

    @property
    def learned_wrong(self) -> int:
        return sum(self.learned.values())


class MemoryLearner:
    """Keeps in memory what shared.py keeps in Redis."""

    def __init__(self, max_error: float, width: int, seed: int) -> None:
        self._max_error, self._width, self._random = max_error, width, random.Random(seed)
        self._start_anew()

    def _start_anew(self) -> None:
        self.model: model.Model | None = None
        self._examples = Examples(self._width)
        self._evidence: deque[bytes] = deque(maxlen=model.MAX_EVIDENCE)
        self._checks, self._suspicion = 0, 0.0

    def choose(self, request: Request) -> learner.Choice:
        proposal = self._examples.propose(request)
        return learner.choose(proposal, self.model, self._suspicion, self._random.random())

    def learn(self, lesson: learner.Lesson) -> None:
        self._suspicion = max(0, self._suspicion + lesson.surprise)
        if self._suspicion > learner.ALARM:
            self._start_anew()
            lesson = learner.Lesson(lesson.example)
        self._examples.extend([lesson.example])
        if lesson.evidence:
            self._evidence.append(lesson.evidence)
            self._checks += 1
            if self._checks % model.REFIT_EVERY == 0:
                self.model = model.fit(list(self._evidence), self._max_error)


class Traffic:
    """Texts with their vectors. It remembers the rules' verdicts from one replay to the next."""

    def __init__(self, texts: Sequence[str], vectors: Vector, matcher: Matcher) -> None:
        self.texts, self.vectors, self.matcher = texts, vectors, matcher
        self.requests = [Request.of(Probe(*pair)) for pair in zip(texts, vectors, strict=True)]
        self._verdicts: dict[tuple[int, int], bool] = {}

    def replay(
        self,
        answers: Sequence[str],
        budgets: Iterable[float | None],
        thresholds: Iterable[float] = (),
        *,
        order: Sequence[int] | None = None,
        seed: int = 0,
        progress: Callable[[int], None] = lambda calls: None,
    ) -> list[Result]:
        """A result for each budget, then for each threshold. `seed` picks the audits."""
        rows = np.arange(len(answers)) if order is None else np.array(order)
        numbers = {answer: number for number, answer in enumerate(dict.fromkeys(answers), 1)}
        ids = [numbers[answer] for answer in answers]
        results = [Result(budget) for budget in budgets] + [Result(None, t) for t in thresholds]
        caches = [_Cache(self, ids, result, seed) for result in results]
        floor = min([self.matcher.floor, *(result.threshold or 1 for result in results)])
        vectors = self.vectors[rows]
        for start in range(0, len(rows), _BLOCK):
            block = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T
            for at, cosines in enumerate(block, start):
                near = (cosines[:at] >= floor).nonzero()[0]
                near = near[cosines[near].argsort()[::-1]]
                for cache in caches:
                    cache.call(int(rows[at]), rows[near], cosines[near])
            progress(len(block))
        return results

    def match(self, row: int, near: Near) -> int | None:
        """The stored row that the rules would serve."""
        return next((other for other, cosine in near if self._serves(row, other, cosine)), None)

    def _serves(self, row: int, other: int, cosine: float) -> bool:
        if (row, other) not in self._verdicts:
            verdict = self.matcher.judge(self.texts[row], self.texts[other], cosine)
            if verdict.reason == VERIFIER_FAILED:
                raise CacheError("The verifier failed; the warning names why.")
            self._verdicts[row, other] = verdict.served
        return self._verdicts[row, other]


class _Cache:
    def __init__(self, traffic: Traffic, answers: list[int], result: Result, seed: int) -> None:
        self._traffic, self._answers, self._result = traffic, answers, result
        self._is_stored = np.zeros(len(answers), np.bool_)
        self._rows_by_text: dict[str, int] = {}
        self._learner = None
        if result.max_error:
            self._learner = MemoryLearner(result.max_error, traffic.vectors.shape[1], seed)

    def call(self, row: int, near: NDArray[np.intp], cosines: Vector) -> None:
        result, answer, request = self._result, self._answers[row], self._traffic.requests[row]
        result.calls += 1
        source = self._rows_by_text.get(self._traffic.texts[row])
        if source is None:
            source = self._match(row, near, cosines)
        if source is None and self._learner:
            choice = self._learner.choose(request)
            if choice.proposal and choice.action == "serve":
                source = choice.proposal.answer.entry
                result.learned[result.calls - 1] = self._answers[source] != answer
            else:
                self._learner.learn(learner.lesson(request, choice, Answer(answer, row)))
                fitted = self._learner.model
                result.is_serving = bool(fitted and fitted.cut)
                result.reason = fitted.reason if fitted else model.NOT_YET
        if source is None:
            self._is_stored[row], self._rows_by_text[self._traffic.texts[row]] = True, row
        else:
            result.hits += 1
            result.wrong += self._answers[source] != answer

    def _match(self, row: int, near: NDArray[np.intp], cosines: Vector) -> int | None:
        matcher, threshold = self._traffic.matcher, self._result.threshold
        held = self._is_stored[near].nonzero()[0][: matcher.candidates]
        stored = list(zip(near[held].tolist(), cosines[held].tolist(), strict=True))
        if threshold is None:
            return self._traffic.match(row, stored)
        return stored[0][0] if stored and stored[0][1] >= threshold else None
