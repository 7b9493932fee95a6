"""What tokens cost: the user's own prices, and behind them those that genai-prices ships."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.prompt.models import matching_pattern
from cache_middleware.prompt.tokens import Tokens

LIBRARY_CURRENCY = "USD"

# Our rates, by genai-prices' names for them.
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
}
# LiteLLM's backends that genai-prices knows by another name.
_SELLERS = {"azure_ai": "azure", "fireworks_ai": "fireworks"}
_ON_BEDROCK = re.compile(r"\b(anthropic|amazon|openai)\.[a-z]")


@dataclass(frozen=True, kw_only=True)
class Price:
    """What a million tokens cost.

    `cache_write_long` is for the lifetimes 1h and 12h. Where writes cost nothing extra,
    `cache_write` equals `input`. `above` maps a number of input tokens to the price of the
    whole of any request that has more.
    """

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_long: float | None = None
    above: Mapping[int, "Price"] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in _RATES:
            value = getattr(self, name)
            is_amount = isinstance(value, int | float) and 0 <= value < math.inf
            if not is_amount and not (name == "cache_write_long" and value is None):
                raise ConfigurationError(f"Price {name} must be zero or more, not {value!r}")
        if not isinstance(self.above, Mapping) or not all(
            type(start) is int and start > 0 and isinstance(price, Price) and not price.above
            for start, price in self.above.items()
        ):
            raise ConfigurationError(
                "Price above must map numbers of tokens to prices that have no `above` of their "
                f"own, as in {{200_000: Price(...)}}, not {self.above!r}"
            )

    def cost(self, tokens: Tokens) -> float | None:
        """None where it would take a price that was not given."""
        rates = self._tier(tokens)
        if tokens.written_long and rates.cache_write_long is None:
            return None
        return (
            (tokens.input - tokens.read - tokens.written) * rates.input
            + tokens.output * rates.output
            + tokens.read * rates.cache_read
            + (tokens.written - tokens.written_long) * rates.cache_write
            + tokens.written_long * (rates.cache_write_long or 0)
        ) / 1e6

    def cost_without_cache(self, tokens: Tokens) -> float:
        rates = self._tier(tokens)
        return (tokens.input * rates.input + tokens.output * rates.output) / 1e6

    @property
    def covers_long_writes(self) -> bool:
        return all(tier.cache_write_long is not None for tier in (self, *self.above.values()))

    def _tier(self, tokens: Tokens) -> "Price":
        passed = [start for start in self.above if tokens.input > start]
        return self.above[max(passed)] if passed else self


class PriceList:
    def __init__(self, own: Mapping[str, Price | None], currency: str) -> None:
        for model, price in own.items():
            if not isinstance(price, Price | None):
                raise ConfigurationError(f"prices[{model!r}] must be a Price, not {price!r}")
        if not (isinstance(currency, str) and re.fullmatch(r"[A-Z]{3}", currency)):
            raise ConfigurationError(f"currency must be a code such as 'EUR', not {currency!r}")
        self._own, self.currency = dict(own), currency

    def prepare(self) -> None:
        """Read the library now, which takes half a second that no call should pay."""
        if self.currency == LIBRARY_CURRENCY:
            _listed("gpt-4o", "openai", "", 0)

    def find(self, model: str, backend: str = "", endpoint: str = "") -> Price | None:
        """`backend` and `endpoint` say who sells the model, where that is known."""
        if (pattern := matching_pattern(model, self._own)) is not None:
            return self._own[pattern]
        if self.currency != LIBRARY_CURRENCY:
            return None
        return _listed(model, backend, endpoint, int(time.time() // 60))


@cache
def _library() -> Any:
    try:
        import genai_prices
    except ImportError:
        return None
    return genai_prices


@lru_cache(maxsize=256)
def _listed(model: str, backend: str, endpoint: str, minute: int) -> Price | None:
    """Remembered for a `minute`, because some prices go by the time of day."""
    if library := _library():
        for name, seller in _listings(model, backend, endpoint):
            with suppress(LookupError):
                return _converted(library.calc_price(library.Usage(), name, **seller).model_price)
    return None


def _listings(model: str, backend: str, endpoint: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The name and seller under which the library may have a model, the most exact first."""
    model = model.removeprefix("models/")  # as Gemini's API names them
    backend = backend or (model.partition("/")[0] if "/" in model else "")
    name = re.sub(rf"^({re.escape(backend)}/)?((converse|invoke|responses)/)?", "", model)
    if endpoint:
        yield name, {"provider_api_url": endpoint}
    if _ON_BEDROCK.search(name):
        yield name.rpartition("/")[2], {"provider_id": "aws"}
    else:
        yield name, {"provider_id": _SELLERS.get(backend, backend)} if backend else {}


def _converted(listed: Any) -> Price | None:
    rates = {ours: getattr(listed, theirs, None) for ours, theirs in _RATES.items()}
    if rates["input"] is None:
        return None
    rates["output"] = rates["output"] or 0  # an embedding model has none
    for name in ("cache_read", "cache_write"):  # without a rate of their own they are input
        rates[name] = rates["input"] if rates[name] is None else rates[name]

    def price_above(start: int) -> Price:
        amounts: dict[str, Any] = {name: _amount(rate, start) for name, rate in rates.items()}
        return Price(**amounts)

    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    return replace(price_above(0), above={start: price_above(start) for start in starts if start})


def _amount(rate: Any, start: int) -> float | None:
    """A rate is missing, a number, or a base with tiers in rising order."""
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)
