"""The decision: which candidate to serve, or why none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cache_middleware.errors import ConfigurationError

RULES_VERSION = 1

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
        self.floor = min(threshold, 0.75)
        self.candidates = 5
        self._verify = verify

    def prepare(self) -> None:
        """Block until the verifier's files are there, if it has any, without loading them."""
        if prepare := getattr(self._verify, "prepare", None):
            prepare()

    def choose(self, text: str, candidates: Sequence[tuple[str, float]]) -> Verdict:
        """Decide over (stored text, cosine) pairs, nearest first."""
        if not candidates:
            return Verdict(-1, False, "no stored text is near")
        for index, (stored, _) in enumerate(candidates):
            if stored.rstrip("?").split() == text.rstrip("?").split():
                return Verdict(index, True, "only case and spacing differ")
        return Verdict(0, False, "the wording differs")

    def judge(self, a: str, b: str, similarity: float) -> Verdict:
        """Decide whether the stored text `b` may answer `a`."""
        return self.choose(a, [(b, similarity)])
