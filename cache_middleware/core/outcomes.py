"""How a call was answered."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    HIT = "hit"
    SEMANTIC_HIT = "semantic_hit"
    SHARED = "shared"
    STALE = "stale"
    MISS = "miss"
    UNCACHED = "uncached"


class Uncached(NamedTuple):
    """Why the cache could not help. `reason` is a key of `reasons.REASONS`."""

    reason: str
    detail: str = ""
