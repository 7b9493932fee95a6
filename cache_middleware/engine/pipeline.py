"""The way of a call: its key, then an entry or a flight, then its meaning, then its body."""

import asyncio
import copy
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from cache_middleware.core import context, pauses
from cache_middleware.core.codec import DecodingError
from cache_middleware.core.errors import CacheUnavailableError, warn_once
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.engine.admission import Admitted, admit, is_quick_to_admit, own_audience
from cache_middleware.engine.callers import Call
from cache_middleware.engine.drivers import BLOCKING, Driver
from cache_middleware.engine.emitting import Output
from cache_middleware.engine.leader import Leader
from cache_middleware.engine.plan import Plan
from cache_middleware.engine.results import Observer, Result, dependency_on
from cache_middleware.engine.settings import Settings
from cache_middleware.engine.turns import take_turn
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store import upkeep, values
from cache_middleware.store.encryption import DecryptionError
from cache_middleware.store.fleet import View
from cache_middleware.store.flights import (
    Flight,
    Granted,
    Lookup,
    Missed,
    PreparedResult,
    fall_back,
)
from cache_middleware.store.known import known
from cache_middleware.store.leases import Ending, Lease
from cache_middleware.store.runs import Dependency, Host, Run, running
from cache_middleware.store.store import new_token, to_ms
from cache_middleware.store.values import Loaded, Source, Stored

if TYPE_CHECKING:
    from cache_middleware.semantic.layer import SemanticLayer


class PipelineHost(Host, Protocol):
    observers: list[Observer]

    @property
    def settings(self) -> Settings: ...


class Pipeline:
    """The three layers in front of one task or function."""

    def __init__(self, plan: Plan, host: PipelineHost) -> None:
        self.plan, self.host = plan, host
        self._semantic: SemanticLayer | None = None

    @property
    def semantic(self) -> "SemanticLayer | None":
        """Made on first use: a process that only publishes calls has no need of it."""
        plan, store = self.plan, self.host.store
        if isinstance(plan.policy, Semantic) and getattr(self._semantic, "store", None) != store:
            from cache_middleware.semantic.layer import SemanticLayer

            self._semantic = SemanticLayer(
                plan.policy,
                plan.function,
                plan.parameters,
                plan.digest,
                lambda: plan.version,
                self.host,
            )
        return self._semantic

    async def call(self, call: Call, driver: Driver) -> Result:
        """Answer a call. The body's error is in the result; only an interruption is raised."""
        if not driver.may_block:
            await take_turn()
        reports = [observer(self.plan.task, call) for observer in self.host.observers]
        result = None
        if reader := running.get():
            reader.step.begin_call(id(call))
        try:
            result = await self._answer(call, driver)
        finally:
            for report in reports:
                if report:
                    report(result)
            if reader:
                reader.step.end_call(id(call))
            if reader and result is None:
                reader.refuse_storing(Uncached("dependency", f"{self.plan.task} was interrupted"))
        if reader and result.dependency:
            reader.read(result.dependency)
        return result

    def admit(self, call: Call, marker: Source | None = None) -> Admitted | Uncached:
        return admit(self.plan, self.host, call, marker)

    def single_calls(self, call: Call) -> list[Call]:
        """Those that have a key each, and together make up the call."""
        return [call]

    def obstacle(self, view: View | None = None) -> Uncached | None:
        """Why no call may use the cache now. It asks the server once a second."""
        store = self.host.store
        if store.owed.pending:
            return Uncached("unavailable", "an invalidation is waiting for it")
        try:
            view = view or store.fleet.view()
        except CacheUnavailableError as error:
            return Uncached("unavailable", str(error))
        if view.is_just_back:
            return Uncached("unavailable", "other processes may still owe it invalidations")
        if self.plan.task in view.disabled:
            return Uncached("disabled")
        return None if view.has_key else Uncached("wrong_key")

    async def _answer(self, call: Call, driver: Driver, marker: Source | None = None) -> Result:
        if self.host.settings.address is None:
            return await self.run_uncached(call, driver, Uncached("no_server"))
        if driver.may_block or is_quick_to_admit(self.plan, call):
            admitted = self.admit(call, marker)
        else:
            admitted = await driver.work(self.admit, call, marker)
        if isinstance(admitted, Uncached):
            return await self.run_uncached(call, driver, admitted)

        try:
            with pauses.time_limit.get():
                found = await self._find(call, driver, admitted)
        except CacheUnavailableError as error:
            found = Uncached("unavailable", str(error))
        match found:
            case Result():
                result = found
            case Lease():
                leader = Leader(self.plan, self.host, lambda: self.semantic, call, admitted, found)
                result = await leader.lead(driver)
            case Source() if marker is None:
                return await self._answer(call, driver, marker=found)
            case Source():  # a private key holds no marker
                result = await self.run_uncached(call, driver, Uncached("corrupt"))
            case Uncached():
                result = await self.run_uncached(call, driver, found)

        if call.mode == "refresh" and result.outcome is Outcome.UNCACHED:
            await driver.work(upkeep.drop_soon, self.host.store, admitted.key)
        elif result.error is not None and self.plan.policy.stale_if_error and not call.mode:
            if call.caller.has_failed(result.error):
                return await driver.work(self.fall_back, call, admitted, result)
        elif result.stored and result.stored.should_renew:
            await self.renew(call, driver)
        return result

    async def _find(
        self, call: Call, driver: Driver, admitted: Admitted
    ) -> Result | Lease | Source | Uncached:
        """An answer, the lead, a marker that says to use a private key, or why to do without."""
        store, settings, caller = self.host.store, self.host.settings, call.caller
        view = store.fleet.fresh_view or await driver.share(store.fleet.view)
        if obstacle := self.obstacle(view):
            return obstacle
        key, ticket, deadline = admitted.key, caller.ticket, None
        if self.plan.is_shadow:  # under a variant of its own, it meets no entry and no flight
            key = key._replace(variant=f"{key.variant}.{new_token()}")
        # A worker's hit costs Redis a message and a result anyway, so it is counted at once.
        hits = None if call.mode or ticket or caller.place == "worker" else store.hits
        may_know = hits and driver is BLOCKING and not call.prepare  # it takes its own round trip
        if may_know and (hit := known.hit(store, key, caller.place)):
            return self._result(admitted, *hit)
        reader = running.get()
        args = lookup_args(call, reader, settings)
        lease = settings.lease if caller.may_lead else 0
        prepared = call.prepare(key.call) if call.prepare and not reader else None

        while True:
            patience = caller.time_limit or settings.max_wait
            lookup = Lookup(key, args, ticket, lease, patience, prepared, hits)
            reply = await driver.send(store, lookup.request, partial(self._resign, call, lookup))
            match found := lookup.read(reply):
                case Stored(kind="private"):
                    return Source.of(store, key, found.serial)
                case Stored():
                    if found.is_at_hand and (result := self._open_quickly(admitted, found)):
                        return result
                    if opened := await driver.work(self.open, call, admitted, found):
                        return opened
                case Granted():
                    return Lease(store, key, found, lease)
                case Flight():
                    if await driver.work(caller.park, found):
                        return Result(None, key=key, parked_on=found)
                    if would_block_loop(driver) or caller.holds_up_loop:
                        return Uncached("event_loop")
                    deadline = deadline or time.monotonic() + settings.max_wait
                    # A leader in back-off needs a slot, and this call may hold the last one.
                    if found.is_backing_off or (left := deadline - time.monotonic()) <= 0:
                        return Uncached("gave_up_waiting")
                    await driver.wait(store, found, left)
                    ticket = found.ticket
                case PreparedResult():
                    return Result(Outcome.HIT, key=key, spans=(found.span,))
                case Missed():
                    return Result(None, key=key, mark=found.mark)
                case Uncached():
                    return found
                case None:
                    return Result(None, key=key)

    def _load(self, admitted: Admitted, stored: Stored) -> Result | None:
        """None if the record has just gone. Raises DecodingError."""
        loaded = values.load(self.host.store, admitted.key, stored)
        return loaded and self._result(admitted, stored, loaded)

    def _result(self, admitted: Admitted, stored: Stored, loaded: Loaded) -> Result:
        value, error = (None, loaded.value) if stored.is_error else (loaded.value, None)
        dependency = None
        if running.get():
            dependency = dependency_on(stored, self.host.store, admitted, self.plan)
        return Result(
            stored.outcome, value, error, None, admitted.key, dependency, stored, loaded.size
        )

    def _open_quickly(self, admitted: Admitted, stored: Stored) -> Result | None:
        try:
            return self._load(admitted, stored)
        except DecodingError:
            return None

    def open(self, call: Call, admitted: Admitted, stored: Stored) -> Result | Uncached | None:
        """None says to look again: the record was of no use, and has been dropped."""
        store, key = self.host.store, admitted.key
        try:
            if result := self._load(admitted, stored):
                return result
        except DecodingError as error:
            # Another process may well have the class that this one lacks.
            is_foreign_error = stored.is_error and not isinstance(error, DecryptionError)
            if is_foreign_error or not (call.caller.may_lead or call.caller.counts_misses):
                values.take_back(store, key, stored, drop=False)
                return Uncached("unshared", str(error))
            store.counter.note(key.namespace, key.task, "corrupt", str(error))
        values.take_back(store, key, stored, drop=True)
        return None

    def _resign(self, call: Call, lookup: Lookup, reply: Any) -> None:
        """A call that was cancelled while it asked must not keep the lead that it then got."""
        if isinstance(granted := lookup.read(reply), Granted):
            lease = Lease(self.host.store, lookup.key, granted, self.host.settings.lease)
            if lease.end(Ending(kind="abandoned"), quiet=True).followers:
                call.caller.wake(lease.flight)

    async def run_uncached(self, call: Call, driver: Driver, why: Uncached) -> Result:
        if call.body is None or call.mode == "renew":
            return Result(None, uncached=why)
        is_doubtful = why.reason == "bad_signature"  # Python's own error is likely to follow
        if not is_doubtful:
            await driver.work(self.note_uncached, call, why)
        output = Output(self.plan.task, self.host, call)
        with output, Run(self.plan.task, self.host, output=output):
            value, error = await driver.run(partial(call.body, *call.args, **call.kwargs))
            if call.caller.retry_delay(error) is not None:
                output.let_go()
        if is_doubtful and error is None:
            await driver.work(self.note_uncached, call, why)
        # No record would tell a reader's followers that this call has since been invalidated.
        veto = Uncached("dependency", f"{self.plan.task} ran uncached")
        dependency = Dependency(own_audience(self.host, call), veto=veto, is_shareable=False)
        return Result(
            Outcome.UNCACHED, value, error, why, dependency=dependency, emitted=output.stream
        )

    def note_uncached(self, call: Call, why: Uncached) -> None:
        warn_uncached(self.plan.task, *why)
        if self.host.settings.address is not None:
            store, tenant = self.host.store, own_audience(self.host, call).tenant
            is_global = self.plan.policy.scope == "global"
            namespace = store.keyspace.shared if is_global else store.keyspace.of(tenant)
            with pauses.time_limit.get():
                store.counter.count(namespace, self.plan.task, "uncached", reason=why.reason)

    def fall_back(self, call: Call, admitted: Admitted, failed: Result) -> Result:
        with pauses.time_limit.get(), suppress(CacheUnavailableError, DecodingError):
            if not self.obstacle():
                stored = fall_back(self.host.store, admitted.key, call.caller.place, failed.outcome)
                return (stored and self._load(admitted, stored)) or failed
        return failed

    async def renew(self, call: Call, driver: Driver) -> None:
        if not await driver.work(call.caller.renew_elsewhere, call):
            renewal = await driver.work(self._renewal_of, call)
            driver.start(self._call_apart(renewal, driver))

    def _renewal_of(self, call: Call) -> Call:
        """With copies of its arguments, which their owner may change once it has its answer."""
        bound = self.plan.parameters.signature.bind(*call.args, **call.kwargs)
        for name in bound.arguments.keys() - {*self.plan.policy.ignore, self.plan.receiver}:
            with suppress(TypeError, copy.Error):  # a client or a lock, which `key` leaves out
                bound.arguments[name] = copy.deepcopy(bound.arguments[name])
        return call._replace(args=bound.args, kwargs=bound.kwargs, mode="renew")

    async def _call_apart(self, call: Call, driver: Driver) -> None:
        running.set(None)  # the body that met the stale entry does not read the new one
        if (error := (await self.call(call, driver)).error) is not None:
            warn_once(f"Renewing a stale entry of {self.plan.task} raised {type(error).__name__}.")


def would_block_loop(driver: Driver) -> bool:
    """Whether a blocking call has been made from async code, where its leader may run too."""
    try:
        return driver.may_block and bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def lookup_args(call: Call, reader: Run | None, settings: Settings) -> dict[str, Any]:
    """For store/lua/look.lua. `reader` is the body that makes the call."""
    caller = call.caller
    args: dict[str, Any] = {
        "place": caller.place,
        "follow": caller.may_follow and call.mode != "renew",
    }
    if call.mode:
        args[call.mode] = True
    if reader and reader.credits is not None:
        args["is_read"] = to_ms(2 * settings.max_wait)  # for how long the reader may go on
    if ancestors := context.current.get().ancestors:
        args["ancestors"] = ancestors
    if call.result_id:
        args["follower"] = call.result_id
    if caller.counts_misses:
        args["counts_misses"] = True
    if caller.fence_digits is not None:
        args["fence_digits"] = caller.fence_digits
    if caller.can_retry:
        args |= {"can_retry": True, "id": caller.id, "attempt": caller.attempt}
    if caller.time_limit:
        args["has_limit"] = True
    return args
