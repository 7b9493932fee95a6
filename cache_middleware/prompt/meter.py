"""Counts the tokens and money of one provider call, for the task that makes it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.core.outcomes import Uncached
from cache_middleware.core.replies import is_cut_off
from cache_middleware.prompt.prices import PriceList
from cache_middleware.prompt.tokens import Tally, Tokens
from cache_middleware.prompt.usage import MONEY_UNITS, PRICED_IN, counter_name
from cache_middleware.store.runs import Run, running


def run_with_store() -> Run | None:
    """The running task, unless there is none or its app has no Redis, as in a unit test."""
    run = running.get()
    try:
        return run if run and run.host.store else None
    except ConfigurationError:
        return None


def refuse_if_cut_off(run: Run | None, reply: Any) -> None:
    """What a body makes of such a reply, such as its text, shows no sign of it."""
    if run and run.credits is not None and is_cut_off(reply):
        run.refuse_storing(Uncached("cut_off"))


class Meter:
    """Counts usage as it arrives, so a stream that is left unread loses nothing already seen.

    The same amounts join the run's credits, which every later hit on its result then saves.
    """

    def __init__(self, run: Run, model: str, prices: PriceList, backend: str = "") -> None:
        self.endpoint = ""
        self.has_long_points: Callable[[], bool] = lambda: False
        self._run, self._model, self._prices, self._backend = run, model, prices, backend
        self._namespace = run.host.store.keyspace.of(run.host.tenant())
        self._tally = Tally()
        self._spent: Counter[str] = Counter()
        self._avoidable: Counter[str] = Counter()

    def observe(self, event: Any) -> bool:
        """Returns whether the event reported usage."""
        inferences = self._tally.read(event)
        if inferences is None:
            return False
        spent: Counter[str] = Counter()
        avoidable: Counter[str] = Counter()
        for tokens, other_model in inferences:
            model = other_model or self._model
            spent[counter_name("calls", model)] = 1
            for totals, amounts in zip(
                (spent, avoidable), self._amounts(model, tokens), strict=True
            ):
                totals.update({counter_name(name, model): n for name, n in amounts.items()})

        run, leads = self._run, self._run.credits is not None
        increase = _increase(self._spent, spent)
        _off_the_event_loop(
            partial(run.host.store.counter.add, self._namespace, run.task, increase, leads=leads)
        )
        if run.credits is not None:
            run.credits.update(_increase(self._avoidable, avoidable))
        self._spent, self._avoidable = spent, avoidable
        return True

    def _amounts(self, model: str, tokens: Tokens) -> tuple[dict[str, int], dict[str, int]]:
        spent = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cache_read_tokens": tokens.read,
            "cache_write_tokens": tokens.written,
        }
        avoidable = {"avoided_input_tokens": tokens.input, "avoided_output_tokens": tokens.output}
        price = self._prices.find(model, self._backend, self.endpoint)
        if price is None:
            return spent, avoidable
        cost = price.cost(tokens)
        # Pricing the reads, but not the long write that they repay, would overstate the saving.
        if cost is None or (not price.covers_long_writes and self.has_long_points()):
            warn_once(f"PromptCache cannot price a call to {model}: give it a cache_write_long")
            return spent, avoidable
        saved = price.cost_without_cache(tokens) - cost
        spent["money_saved_by_provider"] = round(saved * MONEY_UNITS)
        avoidable["money_saved_by_hits"] = round(cost * MONEY_UNITS)
        currency = {PRICED_IN + self._prices.currency: 1}
        return spent | currency, avoidable | currency


def _increase(before: Counter[str], now: Counter[str]) -> dict[str, int]:
    return {name: now[name] - before[name] for name in {*before, *now}}


def _off_the_event_loop(write: Callable[[], None]) -> None:
    """`asyncio.run` waits for its executor, so the write is done by the time that it returns."""
    try:
        asyncio.get_running_loop().run_in_executor(None, write)
    except RuntimeError:  # there is no loop here, or it is shutting down
        write()
