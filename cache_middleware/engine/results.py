"""What the engine returns for a call, and whom it tells."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.callers import Call
from cache_middleware.engine.plan import Plan
from cache_middleware.store.chunks import Stream
from cache_middleware.store.flights import Flight
from cache_middleware.store.keyspace import Key
from cache_middleware.store.runs import Dependency
from cache_middleware.store.store import Store
from cache_middleware.store.values import Stored


class Result(NamedTuple):
    outcome: Outcome | None  # None: not answered here, because it is parked or may not lead
    value: Any = None
    error: BaseException | None = None
    uncached: Uncached | None = None
    key: Key | None = None
    dependency: Dependency | None = None  # for a cached body that reads the value
    stored: Stored | None = None  # the record that answered; None for a prepared result
    size: int = 0  # of that record's value
    parked_on: Flight | None = None
    spans: Sequence[str | None] = ()  # of the runs that made the value, where `stored` cannot say
    emitted: Stream | None = None  # by the call's own run
    mark: bytes | None = None  # of a miss, for a caller that stores the value itself

    @property
    def stream(self) -> Stream | None:
        return Stream.of(self.stored) if self.stored else self.emitted

    def unwrap(self) -> Any:
        """Return or raise as the body would."""
        if self.error is not None:
            raise self.error
        return self.value


# Called with the task's name as a call begins. What it returns is called as the call ends, in the
# same context, with the result, or with None if the call was interrupted outside its body.
Observer = Callable[[str, Call], Callable[[Result | None], None] | None]


def dependency_on(stored: Stored, store: Store, admitted: Admitted, plan: Plan) -> Dependency:
    veto = veto_of(plan, is_fresh=not stored.is_outcome)
    sources, is_entry = stored.sources(store, admitted.key), not stored.is_error
    return Dependency(admitted.audience, sources, veto, is_entry=is_entry)


def veto_of(plan: Plan, *, is_fresh: bool) -> Uncached | None:
    """Why a value made from a call of this plan cannot be stored, if it cannot."""
    if plan.policy.vary:
        return Uncached("dependency", f"{plan.task} has `vary`, which a hit could not check")
    return None if is_fresh else Uncached("dependency", f"{plan.task} had no fresh entry")
