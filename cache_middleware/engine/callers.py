"""Whoever makes a call: what it may do, how it waits, and what its errors mean to others."""

from asyncio import CancelledError
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cache_middleware.core.context import Mode
from cache_middleware.core.errors import is_interruption
from cache_middleware.store.flights import Flight, PreparedResult, Ticket

Fate = Literal["rerun", "abandoned"] | None


class Caller:
    """This kind waits in its own thread or asyncio task. The engine never changes a caller."""

    place = "direct"  # where statistics say that the call was answered
    may_follow = True
    may_lead = True  # one that may not is only told of a miss
    counts_misses = False  # for one that may not lead, and that nobody leads for
    fence_digits: int | None = None  # for one that stores values itself: see store/lua/fences.lua
    can_retry = False
    holds_up_loop = False  # an event loop in another thread stands still until it is answered
    id: str | None = None  # the same for every attempt of a queued call
    attempt = 0
    ticket: Ticket | None = None  # of a call that has been parked before
    time_limit: float | None = None  # how long its run can take

    def park(self, flight: Flight) -> bool:
        """Send the call away, to be made again with the flight's ticket. Whether that worked."""
        return False

    def before_run(self, flight: Flight) -> None:
        """Called before this call runs as the leader. What it raises is the run's error."""

    def retry_delay(self, error: BaseException | None) -> float | None:
        """Seconds until the leader's next attempt, if its body has arranged one."""
        return None

    def own_fate(self, error: BaseException | None) -> Fate:
        """What followers do if a run ended as it did for this call alone. See `leases.Kind`."""
        link, seen = error, set()
        while link is not None and id(link) not in seen:
            # A timeout inside the body begins as a cancellation, but is an ordinary error.
            is_timeout = link is not error and isinstance(link, CancelledError)
            if is_interruption(link) and not is_timeout:
                # A time limit would strike each successor in turn.
                return "rerun" if isinstance(link, Exception) else "abandoned"
            seen.add(id(link))
            link = link.__cause__ or link.__context__
        return None

    def has_failed(self, error: BaseException) -> bool:
        """Whether the error is the call's final one, so that a stale value may stand in."""
        return isinstance(error, Exception)

    def renew_elsewhere(self, call: "Call") -> bool:
        """Have another process renew the call's stale entry. If False, this one does."""
        return False

    def wake(self, flight: Flight) -> None:
        """Tell parked followers that the flight is over."""


class Call(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    caller: Caller
    body: Callable[..., Any] | None = None  # takes the arguments; None if the caller may not lead
    mode: Mode | None = None
    arrivals: Mapping[str, Any] = {}  # what reaches the body besides its arguments
    tenant: str | None = None  # in place of the current one
    # Asked with the call's key, for what to store if the entry is the one that it remembers.
    prepare: Callable[[str], PreparedResult | None] | None = None
    version: str | None = None  # that of the workers who would run it, in place of this process's
    result_id: str | None = None  # the task id under which its state and chunks can be read
    may_emit: bool = False
