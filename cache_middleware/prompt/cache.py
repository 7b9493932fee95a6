"""PromptCache: the public face of provider prompt caching."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, TypeVar

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.prompt import clients
from cache_middleware.prompt.exchange import Exchange
from cache_middleware.prompt.marking import mark
from cache_middleware.prompt.meter import Meter, refuse_if_cut_off, run_with_store
from cache_middleware.prompt.models import Model, ModelTable, Provider
from cache_middleware.prompt.options import Options
from cache_middleware.prompt.prices import LIBRARY_CURRENCY, Price, PriceList
from cache_middleware.prompt.request import Request

Client = TypeVar("Client")


class PromptCache:
    """Lets the provider reuse a request's prefix, at a fraction of its price.

    `strategy="anthropic"` also treats opaque model identifiers as Claude. `ttl` is the lifetime
    that the sections inherit; a section takes True, its own lifetime, or False for no point.
    `cache_key` is OpenAI's routing key: None derives it from the session, False sends none.
    `models` maps name patterns to a known model's name or to a `Model`, and `prices` maps them
    to a `Price` in `currency`. In dollars, genai-prices prices the other models if it is installed.
    `warm_up` is the longest that a call waits for another to write its prefix.
    """

    def __init__(
        self,
        strategy: Literal["auto", "anthropic"] = "auto",
        ttl: str | None = None,
        tools_ttl: bool | str = True,
        system_prompt_ttl: bool | str = True,
        messages_ttl: bool | str = True,
        cache_key: str | Literal[False] | None = None,
        *,
        models: Mapping[str, Model | str] | None = None,
        prices: Mapping[str, Price | None] | None = None,
        currency: str = LIBRARY_CURRENCY,
        warm_up: float | timedelta = 5,
    ) -> None:
        if strategy not in ("auto", "anthropic"):
            raise ConfigurationError(f"strategy must be 'auto' or 'anthropic', not {strategy!r}")
        self._options = Options(ttl, (tools_ttl, system_prompt_ttl, messages_ttl), cache_key)
        self._models = ModelTable(models or {}, opaque_is_claude=strategy == "anthropic")
        self._max_wait = checks.seconds("warm_up", warm_up, least=0)
        self._prices = PriceList(prices or {}, currency)

    def apply(
        self, request: Mapping[str, Any], *, provider: Provider, session_id: str | None = None
    ) -> dict[str, Any]:
        """A copy of a call's keyword arguments, with cache points. It does no I/O.

        The copy shares every part that it did not have to change.
        """
        copy = dict(request)
        return mark(copy, self._models.target(copy, provider), self._options, session_id)

    def wrap(self, client: Client) -> Client:
        """A copy of a client that applies the points, warms prefixes once and records usage.

        It takes an anthropic or openai client, sync or async, boto3's bedrock-runtime client,
        or LiteLLM's `completion` or `acompletion`.
        """
        wrapped: Client = clients.wrap(client, self._begin)
        self._prices.prepare()
        return wrapped

    def record(self, response: Any, *, model: str) -> None:
        """Count the usage of a response that no wrapped client fetched, for the running task."""
        run = run_with_store()
        refuse_if_cut_off(run, response)
        if run and not Meter(run, model, self._prices).observe(response):
            warn_once(f"PromptCache.record found no usage in a {type(response).__name__}")

    def _begin(self, request: Request, provider: Provider) -> Exchange:
        target = self._models.target(request, provider)
        marked = mark(request, target, self._options, None)
        return Exchange(marked, target, self._prices, self._max_wait)
