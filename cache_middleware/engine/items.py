"""The items of a call with `each=`: their names, and what has answered each of them."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from inspect import BoundArguments
from typing import Any

from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.callers import Call
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.results import Result
from cache_middleware.store.keyspace import Key
from cache_middleware.store.runs import running

# The call and the variant of an item's key. Equal items have one name.
Name = tuple[str, str]

# A batch has the first of these that any of its items has.
_OUTCOMES = (Outcome.UNCACHED, Outcome.MISS, Outcome.STALE, Outcome.SHARED, Outcome.HIT)


def items_of(plan: Plan, call: Call) -> Sequence[Any]:
    """Empty where the argument is no list, or the call does not fit."""
    with suppress(TypeError):
        arguments = plan.parameters.with_defaults(plan.parameters.bind(call.args, call.kwargs))
        if type(items := arguments[plan.policy.each or ""]) in (list, tuple):
            return items  # type: ignore[no-any-return]
    return ()


def with_argument(plan: Plan, call: Call, value: Any) -> Call:
    """The call with another list in its place, or with one item, as items are keyed."""
    parameters = plan.parameters
    passed = parameters.with_defaults(parameters.bind(call.args, call.kwargs))
    bound = BoundArguments(parameters.signature, passed | {plan.policy.each or "": value})
    return call._replace(args=bound.args, kwargs=bound.kwargs)


class Items:
    """`first` is the call with its first item alone. Raises EncodingError or OptionError."""

    def __init__(self, plan: Plan, call: Call, first: Admitted) -> None:
        self.call, self.first, self.reader = call, first, running.get()
        self._plan, self._argument, self._given = plan, plan.policy.each or "", items_of(plan, call)
        self.names = [self._name(item) for item in self._given]
        self.by_name = dict(zip(self.names, self._given, strict=True))
        self.values: dict[Name, Any] = {}
        self.errors: dict[Name, BaseException] = {}
        self.outcomes: dict[Name, Outcome | None] = {}
        self.stale: list[Name] = []  # those that this call is to renew
        self.spans: list[str | None] = []  # of the runs that made them

    def missing(self) -> set[Name]:
        return self.by_name.keys() - self.values

    def key(self, name: Name) -> Key:
        """Enough to read or drop an item's entry. Its tags are those of the first."""
        namespace, task, _, _, *rest = self.first.key
        return Key(namespace, task, *name, *rest)  # type: ignore[arg-type]

    def admitted(self, name: Name) -> Admitted:
        passed = self.first.passed | {self._argument: self.by_name[name]}
        key = self.key(name)._replace(tags=self._plan.tags(passed))
        return self.first._replace(key=key, passed=passed)

    def call_with(self, names: Sequence[Name]) -> Call:
        items = type(self._given)(map(self.by_name.get, names))  # type: ignore[call-arg]
        return with_argument(self._plan, self.call, items)

    def take(self, name: Name, result: Result) -> None:
        self.outcomes[name] = result.outcome
        self.spans.append(result.stored and result.stored.span)
        if result.error is None:
            self.values[name] = result.value
        else:
            self.errors[name] = result.error
        if result.stored and result.stored.should_renew:
            self.stale.append(name)
        if self.reader and result.dependency:
            self.reader.read(result.dependency)

    def result(self) -> Result:
        outcomes = set(self.outcomes.values())
        outcome = next((each for each in _OUTCOMES if each in outcomes), None)
        if self.errors:
            return Result(outcome, error=next(iter(self.errors.values())))
        if self.call.mode == "renew":
            return Result(outcome)
        values, seen = [], set()
        for name in self.names:  # a repeated item gets an object of its own, as from the body
            values.append(_copy_of(self.values[name]) if name in seen else self.values[name])
            seen.add(name)
        return Result(outcome, values, spans=self.spans)

    def _name(self, item: Any) -> Name:
        plan, first = self._plan, self.first
        passed = first.passed | {self._argument: item}
        if plan.policy.tags:
            plan.tags(passed)  # a template that fails must do so before any item leads
        variant = plan.variant(passed, first.arrivals) if plan.policy.vary else first.key.variant
        return plan.digest(first.audience.tenant, passed), variant


def _copy_of(value: Any) -> Any:
    with suppress(TypeError, copy.Error):
        return copy.deepcopy(value)
    return value
