"""From a task's checked proposals: how likely the next is to be wrong, and which may be served.

risk = noise + (1 - noise) * logistic(features). `noise` is what no feature can foresee, such as a
body that disagrees with itself.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache_middleware.semantic.embedding.embedder import Vector
from cache_middleware.semantic.learning.examples import EXPECTED_EFFECTS

MAX_EVIDENCE = 4096
REFIT_EVERY = 25
TOO_FEW_CHECKS = "too few proposals have been checked"
NOT_YET = f"{TOO_FEW_CHECKS}; only answers that recur are proposed, so free text needs same_answer"

# `calls` is how many a check stands for. It comes last, for learning_add.lua to set it to 0.
_EVIDENCE = np.dtype([("features", "<f4", len(EXPECTED_EFFECTS)), ("wrong", "?"), ("calls", "u1")])
_EXPECTED = 0.7 * np.array([0, *EXPECTED_EFFECTS.values()])
_PULL, _STEPS = 1.5, 10  # towards the expected effects; steps of Newton's method
# Before any evidence, the noise is thought to be near 0.4%, or else anything above 1%.
_NOISES = np.geomspace(0.0002, 0.5, 48)
_NOISE_PRIOR = np.log(np.exp(-((np.log(_NOISES / 0.004) / 0.6) ** 2) / 2) + 0.3 * (_NOISES > 0.01))
# What is kept back for chance and for the model's own error: a share of the budget, and at least.
_SPARE_SHARE, _LEAST_SPARE = 0.2, 0.0045
_MOST_DOUBT = 2
# Safe hits never pay for a reckless one: no risk may be this many budgets, or this far over one.
_MOST_TIMES, _MOST_OVER = 4, 0.06
# A smaller budget needs more evidence: these many checks, divided by the budget.
_CHECKS_IN_ALL, _CHECKS_WITHIN_CUT = 5, 1.5
_FEWEST_CHECKS = 100

Floats = NDArray[np.float64]


class Model(NamedTuple):
    max_error: float
    reason: str  # why it serves, or holds back
    cut: float = 0  # the greatest risk that is served
    noise: float = 0
    bias: float = 0
    weights: list[float] | None = None

    def risk(self, features: Vector) -> float:
        score = self.bias + sum(map(operator.mul, self.weights or (), features.tolist()))
        return self.noise + (1 - self.noise) * (1 + math.tanh(score / 2)) / 2


def pack_evidence(features: Vector, *, is_wrong: bool, calls: int) -> bytes:
    return np.array((features, is_wrong, calls), _EVIDENCE).tobytes()


def fit(packed: list[bytes], max_error: float) -> Model | None:
    """None while there are too few checks."""
    whole = [each for each in packed if len(each) == _EVIDENCE.itemsize]
    if len(whole) < max(_FEWEST_CHECKS, _CHECKS_IN_ALL / max_error):
        return None
    evidence = np.frombuffer(b"".join(whole), _EVIDENCE)
    features, wrong = evidence["features"].astype(np.float64), evidence["wrong"]
    mean, spread = features.mean(axis=0), features.std(axis=0) + 0.01
    inputs = np.column_stack([np.ones(len(features)), (features - mean) / spread])
    weights, covariance, noise = _regress(inputs, wrong)
    # Doubt about a score raises the risk that it stands for by about half its variance.
    # That overstates it where no proposal has been wrong, so it has a limit.
    scores = inputs @ weights
    doubts = np.minimum(np.vecdot(inputs @ covariance, inputs) / 2, _MOST_DOUBT)
    order = scores.argsort()
    risks, costs = noise + (1 - noise) * _logistic(np.array([scores, scores + doubts])[:, order])
    cut, reason = _cut(risks, costs, evidence[order], max_error)
    bias = float(weights[0] - weights[1:] @ (mean / spread))
    return Model(max_error, reason, cut, noise, bias, (weights[1:] / spread).tolist())


def _regress(inputs: Floats, wrong: NDArray[np.bool_]) -> tuple[Floats, Floats, float]:
    """The weights, their covariance and the noise. Each step shares out the wrong proposals."""
    pull = np.diag([0.01] + [_PULL] * len(EXPECTED_EFFECTS))
    weights, noise = np.zeros(len(pull)), 0.0
    chances = _logistic(inputs @ weights)
    for _ in range(_STEPS):
        foreseeable = wrong * chances / (chances + noise * (1 - chances))
        slope = inputs.T @ (chances - foreseeable) + pull @ (weights - _EXPECTED)
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + pull
        weights -= np.linalg.solve(curvature, slope)
        chances = _logistic(inputs @ weights)
        noise = _median_noise(chances[wrong], len(wrong))
    return weights, np.linalg.inv(curvature).astype(np.float64), noise


def _median_noise(chances_of_wrong: Floats, checks: int) -> float:
    of_wrong = np.log(chances_of_wrong + _NOISES[:, None] * (1 - chances_of_wrong)).sum(axis=1)
    belief = _NOISE_PRIOR + of_wrong + (checks - len(chances_of_wrong)) * np.log1p(-_NOISES)
    shares = np.exp(belief - belief.max())
    return float(np.interp(shares.sum() / 2, shares.cumsum() - shares / 2, _NOISES))


def _cut(
    risks: Floats, costs: Floats, evidence: NDArray[Any], max_error: float
) -> tuple[float, str]:
    """The greatest of the rising `risks` up to which all can be served, or 0; and the reason.

    `costs` are what serving each takes from the budget.
    """
    calls, checks = evidence["calls"].astype(np.float64), np.arange(1, len(risks) + 1)
    if not calls.any():
        return 0, "the answers that it proposes have expired or been invalidated by then"
    hits, expected = calls.cumsum(), (calls * costs).cumsum()
    seen, allowed = evidence["wrong"].cumsum(), max_error * checks
    fits = (
        (expected < hits * (max_error - max(_SPARE_SHARE * max_error, _LEAST_SPARE)))
        & (risks <= min(_MOST_TIMES * max_error, max_error + _MOST_OVER))
        & (allowed >= _CHECKS_WITHIN_CUT)
        & (seen <= allowed + np.sqrt(allowed) / 2)  # whatever the model says
    )
    if fits.any():
        last = fits.nonzero()[0][-1]
        return float(risks[last]), f"it expects {expected[last] / hits[last]:.1%} to be wrong"
    surest = max(_FEWEST_CHECKS, len(risks) // 4)
    found = f"{seen[surest - 1]:,} of its {surest:,} surest proposals were wrong"
    if seen[surest - 1] > max_error * surest:
        return 0, f"{found}: the body disagrees with itself, or like requests get unlike answers"
    return 0, f"{found}, which does not yet show that it can keep to {100 * max_error:g}%"


def _logistic(scores: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-scores.clip(-30, 30)))
    return chances
