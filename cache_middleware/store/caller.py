"""Whoever asks for a value: how it waits as a follower, and what its errors mean as a leader."""

import time
from enum import StrEnum
from typing import NamedTuple

from cache_middleware.core.errors import is_interruption
from cache_middleware.store.keyspace import Key

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.05


class Outcome(StrEnum):
    HIT = "hit"
    SEMANTIC_HIT = "semantic_hit"
    SHARED = "shared"
    MISS = "miss"
    UNCACHED = "uncached"


class Flight(NamedTuple):
    key: Key
    serial: str
    is_backing_off: bool = False
    age: float = 0


class Caller:
    """One call. This kind blocks while it waits; a queued call gives its slot back instead."""

    place = "direct"  # where statistics say that the call was answered
    can_retry = False
    quiet = False  # keeps our own flights out of the users' statistics
    counts_misses = False  # for a caller that never leads, and so never finishes a flight
    id: str | None = None  # the same for every attempt of a queued call
    attempt = 0
    waited: str | None = None  # the serial of the flight that it follows
    refresh = False
    outcome: Outcome | None = None
    _deadline: float | None = None

    def __init__(self, lease: float, max_wait: float) -> None:
        self.lease = lease
        self._max_wait = max_wait

    def wait(self, flight: Flight) -> bool:
        """Return True to look again, or False to run the body after all."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self._max_wait
        # A leader in back-off needs a slot to retry in, and this call may hold the last one.
        if flight.is_backing_off or now >= self._deadline:
            return False
        time.sleep(min(max(flight.age / 20, _SHORTEST_POLL), _LONGEST_POLL))
        return True

    def lead(self, flight: Flight) -> None:
        """Called before this call runs as the leader. What it raises is the run's error."""

    def retry_delay(self, error: BaseException | None) -> float | None:
        """Seconds until the leader's next attempt, if its body has arranged one."""
        return None

    def is_own_fate(self, error: BaseException | None) -> bool:
        """Whether a run ended as it did for this call alone, so that a follower must take over."""
        link, seen = error, set()
        while link is not None and id(link) not in seen:
            if is_interruption(link):
                return True
            seen.add(id(link))
            link = link.__cause__ or link.__context__
        return False

    def wake(self, flight: Flight) -> None:
        """Tell followers that do not poll that the flight is over."""
