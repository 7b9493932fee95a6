"""What each threshold or budget would serve, rightly and wrongly, on a team's own data."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cache_middleware.core.errors import CacheError
from cache_middleware.semantic.embedding.embedder import (
    Embedder,
    EmbeddingFunction,
    TextTooLongError,
    as_embedder,
)
from cache_middleware.semantic.labelled_pairs import Exchange, Pair
from cache_middleware.semantic.learning.replay import Result, Traffic
from cache_middleware.semantic.matching import Matcher, Verify
from cache_middleware.semantic.matching.matcher import VERIFIER_FAILED

THRESHOLDS = (0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 0.99, 1.0)
BUDGETS, COSINES = (0.01, 0.02, 0.05), (0.975, 0.95, 0.9, 0.85, 0.8)


class Score(NamedTuple):
    threshold: float
    right_hits: int
    wrong_hits: int
    cosine_right_hits: int
    cosine_wrong_hits: int


class Mistake(NamedTuple):
    pair: Pair
    similarity: float
    reason: str


class Calibration(NamedTuple):
    embedder: str
    threshold: float
    same: int
    different: int
    scores: list[Score]
    wrong_hits: list[Mistake]
    """At `threshold`, the most similar first; `missed` too."""
    missed: list[Mistake]


def calibrate(
    pairs: Iterable[Pair],
    *,
    threshold: float = 0.95,
    embedder: Embedder | EmbeddingFunction | None = None,
    verify: Verify | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
) -> Calibration:
    """Judge each pair as a lookup of `a` would, with `b` stored, at each threshold."""
    model = as_embedder(embedder)
    model.prepare()
    Matcher(threshold, verify).prepare()
    remembered = verify and functools.lru_cache(maxsize=4)(verify)
    matchers = {value: Matcher(value, remembered) for value in sorted({*thresholds, threshold})}
    judged: list[tuple[bool, float, set[float]]] = []
    mistakes = []
    for pair in pairs:
        similarity = float(model.embed_request(pair.a) @ model.embed_request(pair.b))
        bare = float(model.embed(pair.a) @ model.embed(pair.b)) if model.simplify else similarity
        verdicts = {t: matcher.judge(pair.a, pair.b, similarity) for t, matcher in matchers.items()}
        if any(verdict.reason == VERIFIER_FAILED for verdict in verdicts.values()):
            raise CacheError(f"The verifier failed on line {pair.line}; the warning names why.")
        judged.append((pair.same, bare, {t for t in verdicts if verdicts[t].served}))
        if verdicts[threshold].served != pair.same:
            mistakes.append(Mistake(pair, similarity, verdicts[threshold].reason))
    mistakes.sort(key=lambda mistake: -mistake.similarity)
    same = sum(label for label, _, _ in judged)
    return Calibration(
        model.name,
        threshold,
        same,
        len(judged) - same,
        [_score(value, judged) for value in matchers],
        [mistake for mistake in mistakes if not mistake.pair.same],
        [mistake for mistake in mistakes if mistake.pair.same],
    )


def replay(
    exchanges: Sequence[Exchange],
    *,
    budgets: Iterable[float] = BUDGETS,
    threshold: float = 0.95,
    embedder: Embedder | EmbeddingFunction | None = None,
    verify: Verify | None = None,
    progress: Callable[[int], None] = lambda steps: None,
) -> list[Result]:
    """Play the requests in order to the rules alone, to each budget, and to cosine alone.

    `progress` is told of two steps for each request.
    """
    model, matcher = as_embedder(embedder), Matcher(threshold, verify)
    model.prepare()
    matcher.prepare()
    texts, answers = zip(*exchanges, strict=True)
    embed, vectors = functools.cache(model.embed_request), []
    for number, text in enumerate(texts, 1):
        try:
            vectors.append(embed(text))
        except TextTooLongError:
            raise CacheError(
                f"Request {number:,}, which begins {text[:40]!r}, is too long to embed. Remove it."
            ) from None
        progress(1)
    traffic = Traffic(texts, np.array(vectors), matcher)
    return traffic.replay(answers, [None, *sorted(set(budgets))], COSINES, progress=progress)


def _score(threshold: float, judged: list[tuple[bool, float, set[float]]]) -> Score:
    hits = [same for same, _, served_at in judged if threshold in served_at]
    bare = [same for same, similarity, _ in judged if round(similarity, 5) >= threshold]
    return Score(threshold, sum(hits), hits.count(False), sum(bare), bare.count(False))
