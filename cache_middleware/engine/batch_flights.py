"""The flights of a batch's missing items: it leads some, runs its body once, and follows others.

A batch ends all the flights that it leads before it waits for any other, so two batches that
overlap cannot deadlock.
"""

import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cache_middleware.core import context, pauses
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.engine.admission import Admitted, own_audience
from cache_middleware.engine.drivers import Driver
from cache_middleware.engine.endings import decide
from cache_middleware.engine.items import Items, Name
from cache_middleware.engine.leader import dependency_after, report
from cache_middleware.engine.pipeline import Pipeline, lookup_args, would_block_loop
from cache_middleware.engine.results import Result
from cache_middleware.store.flights import Flight, Granted, Lookup, Ticket
from cache_middleware.store.leases import Ending, Lease, back_off, end_all
from cache_middleware.store.runs import Dependency, Run, running
from cache_middleware.store.store import new_token
from cache_middleware.store.values import Stored

_NOT_A_LIST = Uncached("bad_result", "`each` needs a list with one result for each item")
_HANDED_ON = Uncached("bad_result", "a task with `each` handed its items on to another")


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


class _Turn(NamedTuple):
    """What one round of lookups has left to do."""

    leases: dict[Name, Lease]
    alone: list[Name]  # to be computed without a flight
    followed: dict[Name, Flight]


class BatchFlights:
    """Of one call. Its methods that are not coroutines block."""

    def __init__(self, pipeline: Pipeline, items: Items) -> None:
        self._pipeline, self._plan, self._store = pipeline, pipeline.plan, pipeline.host.store
        self._items, self._call, self._id = items, items.call, new_token()
        self._looking, self._is_interrupted = threading.Lock(), False

    async def complete(self, driver: Driver) -> Result | None:
        """Go on until each item has a value, or one has an error. A result replaces them all."""
        max_wait = self._pipeline.host.settings.max_wait
        pending: dict[Name, Ticket | None] = dict.fromkeys(self._items.missing())
        deadline = time.monotonic() + (0 if would_block_loop(driver) else max_wait)
        while pending and not self._items.errors:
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
        return None

    async def _take_turn(
        self, pending: dict[Name, Ticket | None], is_late: bool, driver: Driver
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

    def _look(self, turn: _Turn, pending: dict[Name, Ticket | None], is_late: bool) -> None:
        """Hit, follow or lead, for every item in one round trip."""
        settings = self._pipeline.host.settings
        args = lookup_args(self._call, self._items.reader, settings) | {"batch": self._id}
        patience = self._call.caller.time_limit or settings.max_wait
        # In one order for all, so that equal batches do not split their items between them.
        admitted = {name: self._items.admitted(name) for name in sorted(pending)}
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
                self._items.take(name, result)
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

    def _park(self, flight: Flight) -> bool:
        """Only once, and only if starting again would lose nothing but the count of its hits."""
        caller, hits = self._call.caller, len(self._items.values)
        has_only_hits = set(self._items.outcomes.values()) <= {Outcome.HIT} and not self._call.mode
        if caller.ticket or not (self._plan.policy.ttl and has_only_hits and caller.park(flight)):
            return False
        if hits:
            self._store.counter.count(flight.key.namespace, flight.key.task, "hit", -hits)
        return True

    async def _compute(self, turn: _Turn, driver: Driver) -> Result | None:
        """Run the body once for the missing items. A result says that `each` does not fit it."""
        missing = {*turn.leases, *turn.alone}
        names = [name for name in self._items.by_name if name in missing]
        call, started = self._items.call_with(names), time.perf_counter()
        assert call.body  # a batch is never answered at the caller
        try:
            kind = Run if names == self._items.names else _RunOfPart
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
        if names != self._items.names:
            why = _NOT_A_LIST if error is None else _HANDED_ON
            return await self._pipeline.run_uncached(self._call, driver, why)
        await driver.work(self._pipeline.note_uncached, self._call, _NOT_A_LIST)
        dependency = Dependency(self._items.first.audience, veto=_NOT_A_LIST, is_shareable=False)
        return Result(Outcome.UNCACHED, values, None, _NOT_A_LIST, dependency=dependency)

    def _finish(
        self, turn: _Turn, names: list[Name], run: Run, values: Any, error: BaseException | None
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
                admitted, value = self._items.admitted(name), value_of.get(name)
                ending, problem, private = decide(plan, admitted, caller, own, run, value, error)
                # The error of a batch may be that of an item which a follower does not have.
                is_doubtful = error is not None and len(names) > 1 and ending.kind != "abandoned"
                endings[name] = Ending(kind="rerun") if private or is_doubtful else ending
                problems.add(problem)
        for problem in filter(None, problems):
            self._store.counter.note(self._items.first.key.namespace, plan.task, *problem)
        dependencies = self._end(turn, endings)
        unknown = Dependency(own, veto=Uncached("dependency", plan.task), is_shareable=False)
        for name in names:
            outcome = Outcome.MISS if name in turn.leases else Outcome.UNCACHED
            dependency = dependencies.get(name, unknown)
            self._items.take(
                name, Result(outcome, value_of.get(name), error, dependency=dependency)
            )

    def _end(self, turn: _Turn, endings: dict[Name, Ending], **args: Any) -> dict[Name, Dependency]:
        call, leases = self._call, [turn.leases[name] for name in endings]
        args |= {call.mode: True} if call.mode else {}
        with pauses.time_limit.get():
            ended = end_all(
                self._store, leases, [*endings.values()], place=call.caller.place, **args
            )
            report(call.caller, leases, ended)
        return {
            name: dependency_after(self._store, self._plan, self._items.first, ending, each)
            for (name, ending), each in zip(endings.items(), ended, strict=True)
        }
