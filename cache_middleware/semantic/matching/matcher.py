"""The decision: which candidate to serve, or why none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption, warn_once
from cache_middleware.semantic.matching import findings
from cache_middleware.semantic.matching.comparison import compare, evened
from cache_middleware.semantic.matching.findings import Distance, Finding
from cache_middleware.semantic.matching.foreign import plain_form
from cache_middleware.semantic.matching.lexicon import rules_version
from cache_middleware.semantic.matching.passages import SHORT_TEXT, differing_passages
from cache_middleware.semantic.matching.present import is_about_now
from cache_middleware.semantic.matching.questions import differ_by_a_question_mark
from cache_middleware.semantic.matching.reading import Reading, read_request
from cache_middleware.semantic.matching.tokens import tidy
from cache_middleware.semantic.matching.vetoes import veto

RULES_VERSION = rules_version()
VERIFIER_FAILED = "the verifier failed"

_FLOOR = 0.7  # politeness or a typo can pull the cosine of one request down this far
_CLOSE_REACH = 3  # an everyday synonym may lie this many times as far off as the threshold allows
# How far below the threshold a verifier is asked. Among many near texts, fine distinctions matter
# that it does not see; it may reach further for a text that stands alone, or a known rewording.
_VERIFIER_REACH, _LONG_REACH = 0.1, 0.15
_VERIFIER_CALLS = 3

Verify = Callable[[str, str], bool]


class Verdict(NamedTuple):
    index: int  # type: ignore[assignment]
    """The candidate served, or the nearest one refused; -1 if there was none."""
    served: bool
    reason: str
    """Names the kind of difference, never a word of either text."""


class Matcher:
    """Serves a candidate only if every difference is harmless, or `verify` vouches for it."""

    def __init__(self, threshold: float = 0.95, verify: Verify | None = None) -> None:
        is_number = isinstance(threshold, int | float) and not isinstance(threshold, bool)
        if not is_number or not 0 < threshold <= 1:
            raise ConfigurationError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
        if verify is not None and not callable(verify):
            raise ConfigurationError("verify must be a function of two texts that returns a bool.")
        self.threshold = threshold
        self.floor = min(threshold, _FLOOR)
        self.candidates = 4 if verify is None else 8
        self._verify = verify

    def prepare(self) -> None:
        """Block until the verifier's files are there, if it has any, without loading them."""
        if prepare := getattr(self._verify, "prepare", None):
            prepare()

    def choose(self, text: str, candidates: Sequence[tuple[str, float]]) -> Verdict:
        """Decide over (stored text, cosine) pairs, nearest first."""
        if not candidates:
            return Verdict(-1, False, "no stored text is near")
        asked = tidy(text)
        reading = read_request(asked) if len(asked) <= SHORT_TEXT else None
        refusals, doubts = {}, []
        for index, (stored, similarity) in enumerate(candidates):
            is_short = reading is not None and len(stored) <= SHORT_TEXT
            finding, pairs = self._examine(asked, reading, tidy(stored), similarity)
            if finding.distance < Distance.DIFFERENT and _may_be_too_old(asked, stored):
                finding = findings.NOW
            if finding.distance <= Distance.REWORDED:
                return Verdict(index, True, finding.reason)
            refusals[index] = finding.reason
            is_likely = len(candidates) == 1 or finding is findings.BELOW_THRESHOLD
            reach = _LONG_REACH if is_likely else _VERIFIER_REACH
            if finding.distance is Distance.UNKNOWN and self._verifies(similarity, reach):
                doubts.append((index, pairs, is_short and similarity >= self.threshold))
        calls_left = _VERIFIER_CALLS
        for index, pairs, is_near in doubts:
            if len(pairs) > calls_left:
                break
            refusal = next(filter(None, (veto(a, b, is_near=is_near) for a, b in pairs)), None)
            if refusal is None:
                calls_left -= len(pairs)
                refusal = next(filter(None, (self._ask(a.text, b.text) for a, b in pairs)), None)
            if refusal is None:
                return Verdict(index, True, "the verifier vouches for it")
            refusals[index] = refusal
        return Verdict(0, False, refusals[0])

    def judge(self, a: str, b: str, similarity: float) -> Verdict:
        """Decide whether the stored text `b` may answer `a`."""
        return self.choose(a, [(b, similarity)])

    def _verifies(self, similarity: float, reach: float) -> bool:
        return self._verify is not None and similarity >= self.threshold - reach

    def _examine(
        self, text: str, reading: Reading | None, stored: str, similarity: float
    ) -> tuple[Finding, list[tuple[Reading, Reading]]]:
        """What the rules find, and the passages that a verifier would have to vouch for."""
        if text == stored:
            return findings.EQUAL, []
        if not similarity >= self.floor:
            return findings.FAR, []
        if self.threshold == 1 and text.lower().split() != stored.lower().split():
            return findings.STRICT, []
        if reading is None or len(stored) > SHORT_TEXT:
            return _examine_long(text, stored)
        if not reading.text:  # nothing but a greeting or thanks
            return findings.HARMLESS if _is_same_courtesy(text, stored) else findings.COURTESIES, []
        pair = evened(reading, read_request(stored))
        finding = compare(*pair)
        reach = {Distance.CLOSE: _CLOSE_REACH, Distance.REWORDED: 1}.get(finding.distance)
        is_too_far = reach and similarity < 1 - reach * (1 - self.threshold)
        return findings.BELOW_THRESHOLD if is_too_far else finding, [pair]

    def _ask(self, a: str, b: str) -> str | None:
        """The verifier's objection, if it has one. Only True is consent: a score is not."""
        try:
            answer: object = self._verify and self._verify(a, b)
        except Exception as error:
            if is_interruption(error):
                raise
            cause = str(error) if isinstance(error, CacheError) else type(error).__name__
            warn_once(f"The verifier failed, so the matches put to it are refused: {cause}")
            return VERIFIER_FAILED
        if not isinstance(answer, bool | np.bool_):
            warn_once(f"verify must return True or False, not {type(answer).__name__}.")
            return VERIFIER_FAILED
        return None if answer else "the verifier does not vouch for it"


def _examine_long(text: str, stored: str) -> tuple[Finding, list[tuple[Reading, Reading]]]:
    """A shared body lifts the cosine whatever is asked, so here the cosine vouches for nothing."""
    if (passages := differing_passages(text, stored)) is None:
        return findings.BODY, []
    pairs = []
    for a, b in passages:
        x, y = read_request(a), read_request(b)
        if x.text or y.text:
            pairs.append(evened(x, y))
        elif a and b and not _is_same_courtesy(a, b):  # "Okay" and "Sorry" are two replies
            return findings.COURTESIES, []
    finding = max((compare(*pair) for pair in pairs), default=findings.HARMLESS)
    return findings.UNMEASURED if finding is findings.REWORDED else finding, pairs


def _is_same_courtesy(a: str, b: str) -> bool:
    return plain_form(a) == plain_form(b) and not differ_by_a_question_mark(a, b)


def _may_be_too_old(text: str, stored: str) -> bool:
    """Only an entry that is itself about the present moment is kept briefly."""
    return is_about_now(text) and not is_about_now(stored)
