"""Usage by tenant, task and model, kept as counters among the tenant's statistics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cache_middleware.store.statistics import TenantRecord, read_tenants
from cache_middleware.store.store import Store

# A counter is named "llm:<field of Usage>:<model>". Money is counted in billionths,
# and "llm:priced_in_<currency>:<model>" says of what.
MONEY_UNITS = 10**9
PRICED_IN = "priced_in_"
_COUNTER_PREFIX = "llm:"
_MONEY_FIELDS = ("money_saved_by_provider", "money_saved_by_hits")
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
    currency: str | None = None
    judging_tokens: int = 0  # spent by judges, whose cost is already off money_saved_by_hits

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
            for counter, count in sorted(counters.items()):
                if counter.startswith(_COUNTER_PREFIX):
                    _, name, model = counter.split(":", 2)
                    value = count / MONEY_UNITS if name in _MONEY_FIELDS else count
                    if name.startswith(PRICED_IN):
                        values = by_model.setdefault(model, {})
                        names = values.get("currency"), name.removeprefix(PRICED_IN)
                        values["currency"] = "+".join(filter(None, names))
                    elif name in Usage.__dataclass_fields__:  # a newer worker may count more
                        by_model.setdefault(model, {})[name] = value
            for model, values in sorted(by_model.items()):
                yield Usage(record.name, task, model, **values)


def currency_of(usages: Iterable[Usage]) -> str | None:
    """The currency of their money. It reads "EUR+USD" where a sum would mix two."""
    names = {name for usage in usages if usage.currency for name in usage.currency.split("+")}
    return "+".join(sorted(names)) or None


def charges_for(credits: Mapping[str, int]) -> Counter[str]:
    """Turns the credits of a judge's run into counters that take its cost off the savings."""
    charges: Counter[str] = Counter()
    for counter, amount in credits.items():
        _, name, model = counter.split(":", 2)
        if name in _MONEY_FIELDS:
            charges[counter] -= amount
        elif name.endswith("_tokens"):
            charges[counter_name("judging_tokens", model)] += amount
    return charges


def counter_name(name: str, model: str) -> str:
    return f"{_COUNTER_PREFIX}{name}:{model[:_MAX_MODEL_NAME_LENGTH]}"
