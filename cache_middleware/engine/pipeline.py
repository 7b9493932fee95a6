"""The way of a call: single-flight, then exact, then semantic, then the body."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cache_middleware.core import context
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import CacheUnavailableError, NoTenantError
from cache_middleware.core.reasons import describe
from cache_middleware.engine.plan import OptionError, Plan, guarded
from cache_middleware.engine.sharing import note_uncached, share
from cache_middleware.keys.binding import Arguments
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store import upkeep
from cache_middleware.store.caller import Caller, Flight, Outcome
from cache_middleware.store.entries import inspect_call
from cache_middleware.store.keyspace import Key
from cache_middleware.store.lease import Product
from cache_middleware.store.lookup import Refusal
from cache_middleware.store.runs import Host, run_body
from cache_middleware.store.store import new_token

if TYPE_CHECKING:
    from cache_middleware.semantic.layer import SemanticLayer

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
        self._is_shadow = isinstance(plan.policy, Semantic) and plan.policy.shadow

    @cached_property
    def semantic(self) -> "SemanticLayer | None":
        """Made on first use: a process that only publishes calls has no need of it."""
        if not isinstance(self.plan.policy, Semantic):
            return None
        from cache_middleware.semantic.layer import SemanticLayer

        return SemanticLayer(self.plan, self.plan.policy, self.store)

    def call(self, call: Call, caller: Caller, body: Callable[[], Any], mode: str | None) -> Any:
        """Answer a call. `body` runs it for real."""
        try:
            passed = self.plan.parameters.bind(*call)
        except TypeError:
            passed = None
        bare_body = partial(run_body, self.plan.task, self._host, body)
        if passed is None:
            value = bare_body()  # raises Python's own error, unless a wrapper completes the call
            self._note_uncached(caller, Refusal("bad_signature"))
            return value
        key = self.admit(passed, mode)
        if isinstance(key, Refusal):
            self._note_uncached(caller, key)
            return bare_body()
        caller.refresh = mode == "refresh"
        produce = partial(self._produce, key, passed, body, caller.refresh)
        if self._is_shadow:  # under a variant of its own, it meets no entry and no flight
            key = key._replace(variant=f"{key.variant}.{new_token()}")
        return share(self.store, key, caller, bare_body, produce)

    def admit(self, passed: Arguments, mode: str | None = None) -> Key | Refusal:
        """The call's key, or why it must run uncached."""
        if mode == "bypass":
            return Refusal("bypass")
        if (tenant := self._host.tenant()) is None:
            return Refusal("no_tenant")
        try:
            if self.plan.task in self.store.fleet.view().disabled:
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
        tenant = self._tenant()
        calls: set[str] = set()
        keyable = []
        for args, kwargs in forms:
            with suppress(EncodingError):  # in this form it has never been cached
                calls |= self.plan.calls_to_invalidate(tenant, args, kwargs)
                keyable.append(self.plan.parameters.bind(args, kwargs))
        namespace = self.store.keyspace.of(tenant)
        dropped = sum(upkeep.invalidate_call(self.store, namespace, call) for call in calls)
        return dropped + (self.semantic.invalidate(tenant, keyable) if self.semantic else 0)

    def explain(self, call: Call) -> Explanation:
        mode = context.current.get().mode
        passed = self.plan.parameters.bind(*call)
        key = self.admit(passed, mode)
        try:
            if isinstance(key, Key):
                return self._explain_key(key, passed, mode)
        except CacheUnavailableError as error:
            key = Refusal("unavailable", str(error))
        return Explanation(Outcome.UNCACHED, describe(*key))

    def _explain_key(self, key: Key, passed: Arguments, mode: str | None) -> Explanation:
        seconds_left, followers, other_variants = inspect_call(self.store, key)
        if mode == "refresh":
            return Explanation(Outcome.MISS, "it is inside `with refresh()`", key.call)
        if self._is_shadow:
            return self._explain_meaning(key, passed, "in shadow mode the body always runs")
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
        return self._explain_meaning(key, passed, reason)

    def _explain_meaning(self, key: Key, passed: Arguments, why_not_exact: str) -> Explanation:
        if self.semantic is None:
            return Explanation(Outcome.MISS, why_not_exact, key.call)
        decision = self.semantic.explain(self._tenant(), passed, key)
        if isinstance(decision, str):
            return Explanation(Outcome.MISS, f"{why_not_exact}, and {decision}", key.call)
        if not decision.is_served:
            outcome, lead = Outcome.MISS, f"{why_not_exact}, and the nearest stored text is refused"
        elif self._is_shadow:
            outcome, lead = Outcome.MISS, f"{why_not_exact}, but a stored text matches"
        else:
            outcome, lead = Outcome.SEMANTIC_HIT, "a stored text matches"
        _, text, similarity = decision.candidate
        reason = f"{lead} at {similarity:.3f}: {decision.reason}"
        return Explanation(outcome, reason, key.call, similarity, text)

    def _note_uncached(self, caller: Caller, refusal: Refusal) -> None:
        namespace = self.store.keyspace.of(self._host.tenant())
        note_uncached(self.store, namespace, self.plan.task, caller, refusal)

    def _tenant(self) -> str:
        if (tenant := self._host.tenant()) is None:
            raise NoTenantError
        return tenant

    def _produce(
        self, key: Key, passed: Arguments, body: Callable[[], Any], refresh: bool, flight: Flight
    ) -> Product:
        run = partial(self._run, key, passed, body)
        if self.semantic is None:
            return run()
        return self.semantic.produce(self._tenant(), passed, key, flight.serial, run, refresh)

    def _run(self, key: Key, passed: Arguments, body: Callable[[], Any]) -> Product:
        credits: Counter[str] = Counter()
        started = time.perf_counter()
        value = run_body(self.plan.task, self._host, body, credits)
        credits["saved_micros"] = round((time.perf_counter() - started) * 1e6)
        policy = self.plan.policy
        try:
            # If what `vary` watches changed during the run, the value belongs to neither state.
            if policy.vary and self.plan.variant(passed) != key.variant:
                return Product(value, is_private=True)
            is_wanted = not policy.cache_if or guarded("cache_if", _holds, policy.cache_if, value)
        except (OptionError, EncodingError) as error:
            self.store.counter.note(key.namespace, self.plan.task, "bad_option", str(error))
            return Product(value, is_private=True)
        return Product(value, policy.ttl if is_wanted else 0, dict(credits))


def _holds(condition: Callable[[Any], object], value: Any) -> bool:
    return bool(condition(value))
