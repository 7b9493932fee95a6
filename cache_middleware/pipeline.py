"""The way of a call: single-flight, then exact, then semantic, then the body."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cache_middleware import context
from cache_middleware.codec import EncodingError
from cache_middleware.errors import CacheUnavailableError, NoTenantError
from cache_middleware.exact.entries import inspect_call
from cache_middleware.flight.caller import Caller, Flight, Outcome
from cache_middleware.flight.lease import Product
from cache_middleware.flight.lookup import Refusal
from cache_middleware.flight.sharing import note_uncached, share
from cache_middleware.keys import Arguments
from cache_middleware.plan import OptionError, Plan, guarded
from cache_middleware.reasons import describe
from cache_middleware.runs import Host, run_body
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Key

Call = tuple[Sequence[Any], Mapping[str, Any]]


class Explanation(NamedTuple):
    """What a call would get now, and why."""

    outcome: Outcome
    reason: str
    key: str | None = None
    similarity: float | None = None  # to the nearest stored text, for a semantic task
    text: str | None = None  # that text

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


class Pipeline:
    """The three layers in front of one task."""

    def __init__(self, plan: Plan, host: Host) -> None:
        self.plan, self.store, self._host = plan, host.store, host

    def call(self, call: Call, caller: Caller, body: Callable[[], Any], mode: str | None) -> Any:
        """Answer a call. `body` runs it for real."""
        try:
            passed = self.plan.parameters.bind(*call)
        except TypeError:
            passed = None
        if passed is None:
            return body()  # raises Python's own error for such a call
        key = self.admit(passed, mode)
        bare_body = partial(run_body, self.plan.task, self._host, body)
        if isinstance(key, Refusal):
            space = self.store.keyspace.of(self._host.tenant())
            note_uncached(self.store, space, self.plan.task, caller, key)
            return bare_body()
        caller.refresh = mode == "refresh"
        return share(self.store, key, caller, bare_body, partial(self._produce, passed, body))

    def admit(self, passed: Arguments, mode: str | None = None) -> Key | Refusal:
        """The call's key, or why it must run uncached."""
        if mode == "bypass":
            return Refusal("bypass")
        if (tenant := self._host.tenant()) is None:
            return Refusal("no_tenant")
        try:
            if self.plan.task in self.store.roster.view().disabled:
                return Refusal("disabled")
            return self.plan.key(self.store.keyspace.of(tenant), tenant, passed)
        except EncodingError as error:
            return Refusal("bad_argument", str(error))
        except OptionError as error:
            return Refusal("bad_option", str(error))
        except CacheUnavailableError as error:
            return Refusal("unavailable", str(error))

    def invalidate(self, forms: Iterable[Call]) -> int:
        """Drop what would answer a call, given in each form that a body could receive it."""
        if (tenant := self._host.tenant()) is None:
            raise NoTenantError
        calls: set[str] = set()
        for args, kwargs in forms:
            with suppress(EncodingError):  # in this form it has never been cached
                calls |= self.plan.calls_to_invalidate(tenant, args, kwargs)
        space = self.store.keyspace.of(tenant)
        return sum(upkeep.invalidate_call(self.store, space, call) for call in calls)

    def explain(self, call: Call) -> Explanation:
        mode = context.current.get().mode
        key = self.admit(self.plan.parameters.bind(*call), mode)
        try:
            if isinstance(key, Key):
                return self._explain_key(key, mode)
        except CacheUnavailableError as error:
            key = Refusal("unavailable", str(error))
        return Explanation(Outcome.UNCACHED, describe(*key))

    def _explain_key(self, key: Key, mode: str | None) -> Explanation:
        seconds_left, followers, other_variants = inspect_call(self.store, key)
        if mode == "refresh":
            return Explanation(Outcome.MISS, "it is inside `with refresh()`", key.call)
        if seconds_left is not None:
            return Explanation(Outcome.HIT, f"its entry has {seconds_left:.0f} s left", key.call)
        if followers is not None:
            reason = f"an equal call is running, with {followers} waiting"
            return Explanation(Outcome.SHARED, reason, key.call)
        if not self.plan.policy.ttl:
            reason = "no equal call is running, and SingleFlight stores nothing"
        elif other_variants:
            reason = "it is stored only under another version of the code or value of `vary`"
        else:
            reason = "no equal call is stored or running"
        return Explanation(Outcome.MISS, reason, key.call)

    def _produce(self, passed: Arguments, body: Callable[[], Any], flight: Flight) -> Product:
        credits: Counter[str] = Counter()
        started = time.perf_counter()
        value = run_body(self.plan.task, self._host, body, credits)
        credits["saved_micros"] = round((time.perf_counter() - started) * 1e6)
        policy = self.plan.policy
        try:
            # If what `vary` watches changed during the run, the value belongs to neither state.
            if policy.vary and self.plan.variant(passed) != flight.key.variant:
                return Product(value, is_private=True)
            is_wanted = not policy.cache_if or guarded("cache_if", _holds, policy.cache_if, value)
        except (OptionError, EncodingError) as error:
            self.store.counter.note(flight.key.space, self.plan.task, "bad_option", str(error))
            return Product(value, is_private=True)
        return Product(value, policy.ttl if is_wanted else 0, dict(credits))


def _holds(condition: Callable[[Any], object], value: Any) -> bool:
    return bool(condition(value))
