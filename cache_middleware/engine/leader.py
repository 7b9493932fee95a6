"""What a call does once it leads a flight: look by meaning, run its body, and end the flight."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cache_middleware.core import context, pauses
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.engine.admission import Admitted, admit, own_audience
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.drivers import Driver
from cache_middleware.engine.emitting import Output, OutputHost
from cache_middleware.engine.endings import decide
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.results import Result, dependency_on, veto_of
from cache_middleware.engine.sampling import sample
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.chunks import Stream
from cache_middleware.store.leases import Ended, Ending, Lease, back_off, put
from cache_middleware.store.runs import Dependency, Run
from cache_middleware.store.store import Store
from cache_middleware.store.values import Source
from cache_middleware.store.watcher import watcher

if TYPE_CHECKING:
    from cache_middleware.semantic.layer import Search, SemanticLayer


class Leader:
    """Every way out of `lead` ends the flight or lets its lease lapse.

    `semantic` gives the semantic layer, whose first use imports too much for an event loop.
    """

    def __init__(
        self,
        plan: Plan,
        host: OutputHost,
        semantic: "Callable[[], SemanticLayer | None]",
        call: Call,
        admitted: Admitted,
        lease: Lease,
    ) -> None:
        self._plan, self._host, self._semantic = plan, host, semantic
        self._call, self._admitted, self._lease = call, admitted, lease
        self._search: Search | None = None

    async def lead(self, driver: Driver) -> Result:
        try:
            if isinstance(self._plan.policy, Semantic):
                with pauses.time_limit.get():
                    if match := await driver.work(self._match):
                        return match
            if self._lease.wants_sample and self._plan.policy.ttl and not self._plan.is_shadow:
                with pauses.time_limit.get():
                    await driver.work(sample, self._host.store, self._plan, self._admitted)
            started = time.perf_counter()
            output = Output(self._plan.task, self._host, self._call, (self._admitted, self._lease))
            run = Run(self._plan.task, self._host, is_cached=True, output=output)
            # A serial is unique only within its namespace.
            flight = self._lease.key.namespace.prefix + self._lease.serial
            with output, context.leading(flight), run:
                value, error = await driver.run(self._run_body)
                if self._call.caller.retry_delay(error) is not None:
                    output.let_go()
            assert run.credits is not None  # the run is cached
            run.credits["saved_micros"] = round((time.perf_counter() - started) * 1e6)
        except GeneratorExit:  # nothing more may be awaited
            self._lease.let_lapse()
            raise
        except BaseException as interruption:
            await driver.work(self._give_up, interruption)
            raise
        return await driver.work(self._finish, run, value, error, output.stream)

    def _run_body(self) -> Any:
        call = self._call
        assert call.body  # or it could not lead
        call.caller.before_run(self._lease.flight)
        return call.body(*call.args, **call.kwargs)

    def _match(self) -> Result | None:
        """A match is never stored again: it would drift, and outlive its source."""
        key, passed, _, audience, _ = self._admitted
        must_run, semantic = self._call.mode is not None, self._semantic()
        assert semantic  # the policy is Semantic
        self._search = semantic.search(audience.tenant, passed, key, self._lease.serial, must_run)
        if (match := self._search.match) is None or match.stored is None:
            return None
        dependency = dependency_on(match.stored, self._host.store, self._admitted, self._plan)
        ending = Ending(match.value, source=match.stored.serial, sources=dependency.sources)
        self._end(ending._replace(stream=Stream.of(match.stored)))
        return Result(
            Outcome.SEMANTIC_HIT, match.value, key=key, dependency=dependency, stored=match.stored
        )

    def _finish(
        self, run: Run, value: Any, error: BaseException | None, stream: Stream | None
    ) -> Result:
        plan, admitted, caller = self._plan, self._admitted, self._call.caller
        key, own = admitted.key, own_audience(self._host, self._call)
        try:
            if (delay := caller.retry_delay(error)) is not None:
                with pauses.time_limit.get():
                    back_off(self._host.store, [self._lease], delay)
                return Result(Outcome.MISS, value, error, key=key)
            ending, problem, private = decide(plan, admitted, caller, own, run, value, error)
            with pauses.time_limit.get():  # the options' own functions have run under it
                if self._search and (semantic := self._semantic()):
                    ending = semantic.conclude(self._search, ending)
                ended = self._end(ending._replace(stream=stream) if stream else ending)
        except BaseException as interruption:  # a time limit can strike while a value is encoded
            self._give_up(interruption)
            raise
        if problem:
            with pauses.time_limit.get():
                self._host.store.counter.note(key.namespace, key.task, *problem)
        uncached, store = ended.uncached, self._host.store
        if private and ended.serial:
            marker = Source.of(store, key, ended.serial)
            ending = private._replace(sources=[marker, *private.sources], stream=stream)
            admitted, ended = self._store_privately(marker, ending)
        dependency = dependency_after(store, plan, admitted, ending, ended)
        outcome = Outcome.UNCACHED if uncached else Outcome.MISS
        return Result(outcome, value, error, uncached, key, dependency, emitted=stream)

    def _store_privately(self, marker: Source, ending: Ending) -> tuple[Admitted, Ended]:
        again = admit(self._plan, self._host, self._call)
        admitted = admit(self._plan, self._host, self._call, marker)
        # A body that has changed its arguments would be stored as another call.
        is_same_call = isinstance(again, Admitted) and again.key == self._admitted.key
        if isinstance(admitted, Uncached) or not is_same_call:
            return self._admitted, Ended()
        with pauses.time_limit.get():
            return admitted, put(self._host.store, admitted.key, ending)

    def _give_up(self, interruption: BaseException) -> None:
        self._lease.let_lapse()  # first, in case the rest is interrupted too
        self._end(Ending(kind=self._call.caller.own_fate(interruption) or "abandoned"))

    def _end(self, ending: Ending) -> Ended:
        call = self._call
        mode = {call.mode: True} if call.mode else {}
        ended = self._lease.end(ending, place=call.caller.place, **mode)
        report(call.caller, [self._lease], [ended])
        return ended


def report(caller: Caller, leases: Sequence[Lease], ended: Sequence[Ended]) -> None:
    """Wake the followers of flights that have ended together, and say what was not kept."""
    pairs = list(zip(leases, ended, strict=True))
    if followed := next((lease for lease, each in pairs if each.followers), None):
        watcher.look_now()
        caller.wake(followed.flight)  # those that are parked on the others are found by polling
    for lease, each in pairs:
        if each.uncached:
            key = lease.key
            warn_uncached(key.task, *each.uncached)
            if each.uncached.reason == "unavailable":  # the script counts the other reasons
                lease.store.counter.count(key.namespace, key.task, "uncached", reason="unavailable")


def dependency_after(
    store: Store, plan: Plan, admitted: Admitted, ending: Ending, ended: Ended
) -> Dependency:
    """What a run's own value means for the body that has made the call."""
    own = [Source.of(store, admitted.key, ended.serial)] if ended.serial else []
    return Dependency(
        admitted.audience,
        [*ending.sources, *own],
        veto_of(plan, is_fresh=ended.is_entry),
        is_shareable=bool(own) and ending.kind != "rerun",
        is_entry=ended.is_entry and ending.kind is None,
    )
