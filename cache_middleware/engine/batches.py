"""`each=`: a call with a list, of which every item has an entry and a flight of its own."""

from cache_middleware.core import pauses
from cache_middleware.core.codec import DecodingError, EncodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.engine.batch_flights import BatchFlights
from cache_middleware.engine.callers import Call
from cache_middleware.engine.drivers import Driver
from cache_middleware.engine.items import Items, items_of, with_argument
from cache_middleware.engine.pipeline import Pipeline, PipelineHost
from cache_middleware.engine.plan import OptionError, Plan
from cache_middleware.engine.results import Result, dependency_on
from cache_middleware.store import upkeep
from cache_middleware.store.flights import read_many
from cache_middleware.store.values import Source, decoded


def pipeline_for(plan: Plan, host: PipelineHost) -> Pipeline:
    return (BatchPipeline if plan.policy.each else Pipeline)(plan, host)


class BatchPipeline(Pipeline):
    def single_calls(self, call: Call) -> list[Call]:
        self.plan.parameters.bind(call.args, call.kwargs)
        return [with_argument(self.plan, call, item) for item in items_of(self.plan, call)]

    async def _answer(self, call: Call, driver: Driver, marker: Source | None = None) -> Result:
        if self.host.settings.address is None:
            return await self.run_uncached(call, driver, Uncached("no_server"))
        with pauses.time_limit.get():
            items = await driver.work(self._name_items, call)
        if isinstance(items, Uncached):
            return await self.run_uncached(call, driver, items)
        with pauses.time_limit.get():
            obstacle = await driver.work(self._read_stored, items)
        if obstacle:
            result = await self.run_uncached(call, driver, obstacle)
        else:
            result = await self._complete(items, driver)
        if call.mode == "refresh" and result.outcome is Outcome.UNCACHED:
            await driver.work(self._drop_soon, items)
        return result

    def _name_items(self, call: Call) -> Items | Uncached:
        if not (given := items_of(self.plan, call)):
            return Uncached("bad_argument", "`each` needs a list that is not empty")
        first = self.admit(with_argument(self.plan, call, given[0]))
        try:
            return first if isinstance(first, Uncached) else Items(self.plan, call, first)
        except EncodingError as error:
            return Uncached("bad_argument", str(error))
        except OptionError as error:
            return Uncached("bad_option", str(error))

    def _read_stored(self, items: Items) -> Uncached | None:
        """Take the plain entries, which need no lookup of their own."""
        if (obstacle := self.obstacle()) or items.call.mode or not self.plan.policy.ttl:
            return obstacle
        store, names, first = self.host.store, list(items.by_name), items.first
        try:
            found = read_many(store, first.key, names, items.call.caller.place)
        except CacheUnavailableError as error:
            return Uncached("unavailable", str(error))
        for name, stored in zip(names, found, strict=True):
            if not (stored and stored.data):
                continue
            try:
                items.values[name] = decoded(store, items.key(name), stored, stored.data).value
            except DecodingError:  # its own lookup drops it
                store.counter.count(first.key.namespace, self.plan.task, "hit", -1)
                continue
            items.outcomes[name] = Outcome.HIT
            items.spans.append(stored.span)
            if items.reader:
                items.reader.read(dependency_on(stored, store, first, self.plan))
        return None

    async def _complete(self, items: Items, driver: Driver) -> Result:
        if instead := await BatchFlights(self, items).complete(driver):
            return instead
        if items.stale:
            await self.renew(items.call_with(items.stale), driver)
        if items.errors and self.plan.policy.stale_if_error and not items.call.mode:
            await driver.work(self._fall_back_on_all, items)
        return await driver.work(items.result)

    def _fall_back_on_all(self, items: Items) -> None:
        """The batch is answered if every item that it lacks has an old value."""
        error = next(iter(items.errors.values()))
        if not items.call.caller.has_failed(error):
            return
        old = {}
        for name in items.missing():
            failed = Result(items.outcomes.get(name), error=error)
            old[name] = self.fall_back(items.call, items.admitted(name), failed)
            if old[name].error is not None:
                return
        items.errors.clear()
        for name, result in old.items():
            items.take(name, result)

    def _drop_soon(self, items: Items) -> None:
        for name in items.by_name:
            upkeep.drop_soon(self.host.store, items.key(name))
