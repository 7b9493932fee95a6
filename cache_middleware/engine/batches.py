"""`each=`: a call with a list, of which every item has an entry and a flight of its own.

A batch ends all the flights that it leads before it waits for any other, so two batches that
overlap cannot deadlock.
"""

import copy
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from inspect import BoundArguments
from typing import Any, NamedTuple

from cache_middleware.core import context, pauses
from cache_middleware.core.codec import DecodingError, EncodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.engine.admission import Admitted, own_audience
from cache_middleware.engine.callers import Call
from cache_middleware.engine.drivers import Driver
from cache_middleware.engine.endings import decide
from cache_middleware.engine.leader import dependency_after, report
from cache_middleware.engine.pipeline import Pipeline, PipelineHost, lookup_args, would_block_loop
from cache_middleware.engine.plan import OptionError, Plan
from cache_middleware.engine.results import Result, dependency_on
from cache_middleware.store import upkeep
from cache_middleware.store.flights import Flight, Granted, Lookup, Ticket, read_many
from cache_middleware.store.leases import Ending, Lease, back_off, end_all
from cache_middleware.store.runs import Dependency, Run, running
from cache_middleware.store.store import new_token
from cache_middleware.store.values import Source, Stored, load

_NOT_A_LIST = Uncached("bad_result", "`each` needs a list with one result for each item")
_HANDED_ON = Uncached("bad_result", "a task with `each` handed its items on to another")
# A batch has the first of these that any of its items has.
_OUTCOMES = (Outcome.UNCACHED, Outcome.MISS, Outcome.STALE, Outcome.SHARED, Outcome.HIT)


def pipeline_for(plan: Plan, host: PipelineHost) -> Pipeline:
    return (BatchPipeline if plan.policy.each else Pipeline)(plan, host)


class _RunOfPart(Run):
    """Of a body that has been given only some of its call's items."""


class _NeedsAllItems(BaseException):
    """No `except Exception` in the body may stop it."""


def require_all_items() -> None:
    """For a body that is about to hand its items to a task whose result will be its call's.

    If it has only some of them, it ends here, and runs again with all.
    """
    if isinstance(running.get(), _RunOfPart):
        raise _NeedsAllItems


class BatchPipeline(Pipeline):
    def items_of(self, call: Call) -> Sequence[Any] | None:
        """None where the argument is no list, or the call does not fit."""
        parameters = self.plan.parameters
        with suppress(TypeError):
            arguments = parameters.with_defaults(parameters.bind(call.args, call.kwargs))
            if type(items := arguments[self.plan.policy.each or ""]) in (list, tuple):
                return items  # type: ignore[no-any-return]
        return None

    def with_argument(self, call: Call, value: Any) -> Call:
        """The call with another list in its place, or with one item, as items are keyed."""
        parameters = self.plan.parameters
        passed = parameters.with_defaults(parameters.bind(call.args, call.kwargs))
        bound = BoundArguments(parameters.signature, passed | {self.plan.policy.each or "": value})
        return call._replace(args=bound.args, kwargs=bound.kwargs)

    def single_calls(self, call: Call) -> list[Call]:
        self.plan.parameters.bind(call.args, call.kwargs)
        return [self.with_argument(call, item) for item in self.items_of(call) or ()]

    async def _answer(self, call: Call, driver: Driver, marker: Source | None = None) -> Result:
        if self.host.settings.address is None:
            return await self.run_uncached(call, driver, Uncached("no_server"))
        if not (items := self.items_of(call)):
            why = Uncached("bad_argument", "`each` needs a list that is not empty")
            return await self.run_uncached(call, driver, why)
        batch = _Batch(self, call, items)
        with pauses.time_limit.get():
            obstacle = await driver.work(batch.begin)
        if obstacle:
            result = await self.run_uncached(call, driver, obstacle)
        else:
            result = await batch.answer(driver)
        if call.mode == "refresh" and result.outcome is Outcome.UNCACHED:
            await driver.work(batch.drop_soon)
        return result


class _Name(NamedTuple):
    """Equal items have one name."""

    call: str
    variant: str


class _Turn(NamedTuple):
    """What one round of lookups has left to do."""

    leases: dict[_Name, Lease]
    alone: list[_Name]  # to be computed without a flight
    followed: dict[_Name, Flight]


class _Batch:
    """One call. Its methods that are not coroutines block."""

    def __init__(self, pipeline: BatchPipeline, call: Call, items: Sequence[Any]) -> None:
        self._pipeline, self._plan, self._store = pipeline, pipeline.plan, pipeline.host.store
        self._call, self._items, self._id = call, items, new_token()
        self._reader = running.get()
        self._names: list[_Name] = []
        self._item_of: dict[_Name, Any] = {}
        self._values: dict[_Name, Any] = {}
        self._errors: dict[_Name, BaseException] = {}
        self._outcomes: dict[_Name, Outcome | None] = {}
        self._stale: list[_Name] = []  # those that this call is to renew
        self._spans: list[str | None] = []  # of the runs that made its items
        self._looking, self._is_interrupted = threading.Lock(), False

    def begin(self) -> Uncached | None:
        """Name the items, and read those that are simply stored."""
        pipeline, plan, policy = self._pipeline, self._plan, self._plan.policy
        first = pipeline.admit(pipeline.with_argument(self._call, self._items[0]))
        if isinstance(first, Uncached):
            return first
        self._first, variant = first, first.key.variant
        try:
            for item in self._items:
                passed = first.passed | {policy.each or "": item}
                variant = plan.variant(passed, first.arrivals) if policy.vary else variant
                self._names.append(_Name(plan.digest(first.audience.tenant, passed), variant))
                if policy.tags:
                    plan.tags(passed)
            self._item_of = dict(zip(self._names, self._items, strict=True))
            if (obstacle := pipeline.obstacle()) is None:
                self._read_stored()
            return obstacle
        except EncodingError as error:
            return Uncached("bad_argument", str(error))
        except OptionError as error:
            return Uncached("bad_option", str(error))
        except CacheUnavailableError as error:
            return Uncached("unavailable", str(error))

    async def answer(self, driver: Driver) -> Result:
        max_wait = self._pipeline.host.settings.max_wait
        pending: dict[_Name, Ticket | None] = dict.fromkeys(self._item_of.keys() - self._values)
        deadline = time.monotonic() + (0 if would_block_loop(driver) else max_wait)
        while pending and not self._errors:
            turn = await self._take_turn(pending, time.monotonic() >= deadline, driver)
            pending = {name: flight.ticket for name, flight in turn.followed.items()}
            if turn.leases or turn.alone:
                if instead := await self._compute(turn, driver):
                    return instead
            elif turn.followed:
                flight = next(iter(turn.followed.values()))
                if await driver.work(self._park, flight):
                    return Result(None, parked_on=flight)
                with pauses.time_limit.get():
                    await driver.wait(self._store, flight, deadline - time.monotonic())
        if self._stale:
            await self._pipeline.renew(self._with_items(self._stale), driver)
        if self._errors and self._plan.policy.stale_if_error and not self._call.mode:
            await driver.work(self._fall_back)
        return await driver.work(self._result)

    def drop_soon(self) -> None:
        for name in self._item_of:
            upkeep.drop_soon(self._store, self._first.key._replace(call=name.call))

    def _read_stored(self) -> None:
        if self._call.mode or not self._plan.policy.ttl:
            return
        names, first = list(self._item_of), self._first
        found = read_many(self._store, first.key, names, self._call.caller.place)
        for name, stored in zip(names, found, strict=True):
            if stored:
                key = first.key._replace(call=name.call, variant=name.variant)
                try:
                    loaded = load(self._store, key, stored)
                except DecodingError:  # the next step drops it
                    self._store.counter.count(key.namespace, key.task, "hit", -1)
                    continue
                assert loaded  # it has no sources, and came with the reply
                self._values[name], self._outcomes[name] = loaded.value, Outcome.HIT
                self._spans.append(stored.span)
                if self._reader:
                    self._reader.read(dependency_on(stored, self._store, first, self._plan))

    def _admitted(self, name: _Name) -> Admitted:
        first = self._first
        passed = first.passed | {self._plan.policy.each or "": self._item_of[name]}
        key = first.key._replace(call=name.call, variant=name.variant, tags=self._plan.tags(passed))
        return first._replace(key=key, passed=passed)

    async def _take_turn(
        self, pending: dict[_Name, Ticket | None], is_late: bool, driver: Driver
    ) -> _Turn:
        """A lookup goes on when its call is cancelled, and the leases that it gets must end."""
        turn = _Turn({}, [], {})

        def look() -> None:
            with self._looking:
                if not self._is_interrupted:
                    self._look(turn, pending, is_late)

        def resign() -> None:
            with self._looking:
                self._is_interrupted = True
            self._end(turn, dict.fromkeys(turn.leases, Ending(kind="abandoned")), quiet=True)

        try:
            with pauses.time_limit.get():
                await driver.work(look)
        except GeneratorExit:  # nothing more may be awaited
            raise
        except BaseException:
            await driver.work(resign)
            raise
        return turn

    def _look(self, turn: _Turn, pending: dict[_Name, Ticket | None], is_late: bool) -> None:
        """Hit, follow or lead, for every item in one round trip."""
        settings = self._pipeline.host.settings
        args = lookup_args(self._call, self._reader, settings) | {"batch": self._id}
        patience = self._call.caller.time_limit or settings.max_wait
        # In one order for all, so that equal batches do not split their items between them.
        admitted = {name: self._admitted(name) for name in sorted(pending)}
        lookups = {
            name: Lookup(each.key, args, pending[name], settings.lease, patience)
            for name, each in admitted.items()
        }
        try:
            replies = self._store.run_many([lookup.request for lookup in lookups.values()])
        except CacheUnavailableError as error:
            self._pipeline.note_uncached(self._call, Uncached("unavailable", str(error)))
            turn.alone.extend(pending)
            return
        for (name, lookup), reply in zip(lookups.items(), replies, strict=True):
            found = lookup.read(reply)
            if isinstance(found, Granted):
                turn.leases[name] = Lease(self._store, lookup.key, found, settings.lease)
            elif isinstance(found, Flight) and not (is_late or found.is_backing_off):
                turn.followed[name] = found
            elif isinstance(found, Stored) and (result := self._open(admitted[name], found)):
                self._take(name, result)
            elif self._call.mode != "renew":
                turn.alone.append(name)
        if turn.alone:
            self._pipeline.note_uncached(self._call, Uncached("unshared"))

    def _open(self, admitted: Admitted, stored: Stored) -> Result | None:
        with suppress(CacheUnavailableError):
            if stored.kind != "private":
                opened = self._pipeline.open(self._call, admitted, stored)
                return opened if isinstance(opened, Result) else None
        return None

    def _take(self, name: _Name, result: Result) -> None:
        self._outcomes[name] = result.outcome
        self._spans.append(result.stored and result.stored.span)
        if result.error is None:
            self._values[name] = result.value
        else:
            self._errors[name] = result.error
        if result.stored and result.stored.should_renew:
            self._stale.append(name)
        if self._reader and result.dependency:
            self._reader.read(result.dependency)

    def _park(self, flight: Flight) -> bool:
        """Only once, and only if starting again would lose nothing but the count of its hits."""
        caller, hits = self._call.caller, len(self._values)
        has_only_hits = set(self._outcomes.values()) <= {Outcome.HIT} and not self._call.mode
        if caller.ticket or not (self._plan.policy.ttl and has_only_hits and caller.park(flight)):
            return False
        if hits:
            self._store.counter.count(flight.key.namespace, flight.key.task, "hit", -hits)
        return True

    def _with_items(self, names: Sequence[_Name]) -> Call:
        items = (self._item_of[name] for name in names)
        return self._pipeline.with_argument(self._call, type(self._items)(items))  # type: ignore[call-arg]

    async def _compute(self, turn: _Turn, driver: Driver) -> Result | None:
        """Run the body once for the missing items. A result says that `each` does not fit it."""
        missing = {*turn.leases, *turn.alone}
        names = [name for name in self._item_of if name in missing]
        call, started = self._with_items(names), time.perf_counter()
        assert call.body  # a batch is never answered at the caller
        try:
            kind = Run if names == self._names else _RunOfPart
            run = kind(self._plan.task, self._pipeline.host, is_cached=True)
            with context.leading(self._id), run:
                values, error = await driver.run(partial(call.body, *call.args, **call.kwargs))
            assert run.credits is not None  # the run is cached
            run.credits["saved_micros"] = round((time.perf_counter() - started) * 1e6)
            fits = error is not None or (type(values) is list and len(values) == len(names))
            if fits and not isinstance(error, _NeedsAllItems):
                await driver.work(self._finish, turn, names, run, values, error)
                return None
            await driver.work(self._end, turn, dict.fromkeys(turn.leases, Ending(kind="rerun")))
        finally:
            for lease in turn.leases.values():
                lease.let_lapse()
        if names != self._names:
            why = _NOT_A_LIST if error is None else _HANDED_ON
            return await self._pipeline.run_uncached(self._call, driver, why)
        await driver.work(self._pipeline.note_uncached, self._call, _NOT_A_LIST)
        dependency = Dependency(self._first.audience, veto=_NOT_A_LIST, is_shareable=False)
        return Result(Outcome.UNCACHED, values, None, _NOT_A_LIST, dependency=dependency)

    def _finish(
        self, turn: _Turn, names: list[_Name], run: Run, values: Any, error: BaseException | None
    ) -> None:
        plan, caller = self._plan, self._call.caller
        value_of = dict(zip(names, values, strict=True)) if error is None else {}
        own = own_audience(self._pipeline.host, self._call)
        run.credits = Counter({name: n // len(names) for name, n in (run.credits or {}).items()})
        endings, problems = {}, set()
        if (delay := caller.retry_delay(error)) is not None:
            back_off(self._store, list(turn.leases.values()), delay)
        else:
            for name in turn.leases:
                admitted, value = self._admitted(name), value_of.get(name)
                ending, problem, private = decide(plan, admitted, caller, own, run, value, error)
                # The error of a batch may be that of an item which a follower does not have.
                is_doubtful = error is not None and len(names) > 1 and ending.kind != "abandoned"
                endings[name] = Ending(kind="rerun") if private or is_doubtful else ending
                problems.add(problem)
        for problem in filter(None, problems):
            self._store.counter.note(self._first.key.namespace, plan.task, *problem)
        dependencies = self._end(turn, endings)
        unknown = Dependency(own, veto=Uncached("dependency", plan.task), is_shareable=False)
        for name in names:
            outcome = Outcome.MISS if name in turn.leases else Outcome.UNCACHED
            dependency = dependencies.get(name, unknown)
            self._take(name, Result(outcome, value_of.get(name), error, dependency=dependency))

    def _end(
        self, turn: _Turn, endings: dict[_Name, Ending], **args: Any
    ) -> dict[_Name, Dependency]:
        call, leases = self._call, [turn.leases[name] for name in endings]
        args |= {call.mode: True} if call.mode else {}
        with pauses.time_limit.get():
            ended = end_all(
                self._store, leases, [*endings.values()], place=call.caller.place, **args
            )
            report(call.caller, leases, ended)
        return {
            name: dependency_after(self._store, self._plan, self._first, ending, each)
            for (name, ending), each in zip(endings.items(), ended, strict=True)
        }

    def _fall_back(self) -> None:
        """The batch is answered if every item that it lacks has an old value."""
        error = next(iter(self._errors.values()))
        if not self._call.caller.has_failed(error):
            return
        old = {}
        for name in self._item_of.keys() - self._values:
            failed = Result(self._outcomes.get(name), error=error)
            old[name] = self._pipeline.fall_back(self._call, self._admitted(name), failed)
            if old[name].error is not None:
                return
        self._errors.clear()
        for name, result in old.items():
            self._take(name, result)

    def _result(self) -> Result:
        outcomes = set(self._outcomes.values())
        outcome = next((each for each in _OUTCOMES if each in outcomes), None)
        if self._errors:
            return Result(outcome, error=next(iter(self._errors.values())))
        if self._call.mode == "renew":
            return Result(outcome)
        values, seen = [], set()
        for name in self._names:  # a repeated item gets an object of its own, as from the body
            values.append(_copy_of(self._values[name]) if name in seen else self._values[name])
            seen.add(name)
        return Result(outcome, values, spans=self._spans)


def _copy_of(value: Any) -> Any:
    with suppress(TypeError, copy.Error):
        return copy.deepcopy(value)
    return value
