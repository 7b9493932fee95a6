"""Usage by tenant, task and model, kept as counters among the tenant's statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.prompt.tokens import Price, Tally, Tokens
from cache_middleware.store.runs import Run, running
from cache_middleware.store.statistics import TenantRecord, read_tenants
from cache_middleware.store.store import Store

# A counter is named "llm:<field of Usage>:<model>". Money is counted in billionths.
_COUNTER_PREFIX = "llm:"
_MONEY_FIELDS = ("money_saved_by_provider", "money_saved_by_hits")
_MONEY_UNITS = 10**9
_MAX_MODEL_NAME_LENGTH = 200


@dataclass(frozen=True)
class Usage:
    """What one task of one tenant sent to one model. Money is None without a price."""

    tenant: str | None
    task: str
    model: str
    calls: int = 0
    input_tokens: int = 0  # whole prompts, read and written tokens included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    avoided_input_tokens: int = 0  # by our own hits and shared runs
    avoided_output_tokens: int = 0
    money_saved_by_provider: float | None = None  # negative while writes outweigh reads
    money_saved_by_hits: float | None = None

    @property
    def money_saved(self) -> float | None:
        parts = [self.money_saved_by_provider, self.money_saved_by_hits]
        return None if parts == [None, None] else sum(part or 0 for part in parts)


def list_usage(store: Store, tenant: str | None = None, task: str | None = None) -> list[Usage]:
    namespaces = store.namespaces() if tenant is None else [store.keyspace.of(tenant)]
    return [
        usage for usage in read_usage(read_tenants(store, namespaces)) if task in (None, usage.task)
    ]


def read_usage(records: Iterable[TenantRecord]) -> Iterator[Usage]:
    for record in records:
        for task, counters in sorted(record.counters.items()):
            by_model: dict[str, dict[str, Any]] = {}
            for counter, count in counters.items():
                if counter.startswith(_COUNTER_PREFIX):
                    _, name, model = counter.split(":", 2)
                    value = count / _MONEY_UNITS if name in _MONEY_FIELDS else count
                    if name in Usage.__dataclass_fields__:  # a newer worker may count more
                        by_model.setdefault(model, {})[name] = value
            for model, values in sorted(by_model.items()):
                yield Usage(record.name, task, model, **values)


def run_with_store() -> Run | None:
    """The running task, unless there is none or its app has no Redis, as in a unit test."""
    run = running.get()
    try:
        return run if run and run.host.store else None
    except ConfigurationError:
        return None


def warn_of_missing_long_price(model: str) -> None:
    warn_once(f"PromptCache cannot price a call to {model}: set cache_write_long")


class Meter:
    """Counts one provider call as its usage arrives, so a stream left unread loses nothing seen.

    The same amounts join the run's credits, which every later hit on its result then saves.
    """

    def __init__(self, run: Run, model: str, price: Price | None) -> None:
        self._run, self._model, self._price = run, model[:_MAX_MODEL_NAME_LENGTH], price
        self._namespace = run.host.store.keyspace.of(run.host.tenant())
        self._tally = Tally()
        self._counted: dict[str, int] = {}

    def observe(self, event: Any) -> bool:
        """Returns whether the event reported usage."""
        tokens = self._tally.read(event)
        if tokens is None:
            return False
        spent, avoidable = self._amounts(tokens)
        counter, leads = self._run.host.store.counter, self._run.credits is not None
        counter.add(self._namespace, self._run.task, self._increase(spent), leads=leads)
        if self._run.credits is not None:
            self._run.credits.update(self._increase(avoidable))
        return True

    def _amounts(self, tokens: Tokens) -> tuple[dict[str, int], dict[str, int]]:
        spent = {
            "calls": 1,
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cache_read_tokens": tokens.read,
            "cache_write_tokens": tokens.written,
        }
        avoidable = {"avoided_input_tokens": tokens.input, "avoided_output_tokens": tokens.output}
        if self._price is None:
            return spent, avoidable
        if (cost := self._price.cost(tokens)) is None:
            warn_of_missing_long_price(self._model)
            return spent, avoidable
        saved = self._price.cost_without_cache(tokens) - cost
        spent["money_saved_by_provider"] = round(saved * _MONEY_UNITS)
        avoidable["money_saved_by_hits"] = round(cost * _MONEY_UNITS)
        return spent, avoidable

    def _increase(self, totals: dict[str, int]) -> dict[str, int]:
        increase = {
            f"{_COUNTER_PREFIX}{name}:{self._model}": total - self._counted.get(name, 0)
            for name, total in totals.items()
        }
        self._counted |= totals
        return increase
