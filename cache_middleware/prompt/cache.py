"""PromptCache: the public face of provider prompt caching."""

from collections.abc import Mapping
from typing import Any, Literal

from cache_middleware.errors import ConfigurationError
from cache_middleware.prompt.marking import mark
from cache_middleware.prompt.models import Model, ModelTable, Provider
from cache_middleware.prompt.options import Options


class PromptCache:
    """Lets the provider reuse a request's prefix, at a fraction of its price.

    `strategy="anthropic"` also treats opaque model identifiers as Claude. `ttl` is the lifetime
    that the sections inherit; a section takes True, its own lifetime, or False for no point.
    `cache_key` is OpenAI's routing key: None derives it from the session, False sends none.
    `models` maps name patterns to a known model's name or to a `Model`.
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
    ) -> None:
        if strategy not in ("auto", "anthropic"):
            raise ConfigurationError(f"strategy must be 'auto' or 'anthropic', not {strategy!r}")
        self._options = Options(ttl, (tools_ttl, system_prompt_ttl, messages_ttl), cache_key)
        self._models = ModelTable(models or {}, opaque_is_claude=strategy == "anthropic")

    def apply(
        self, request: Mapping[str, Any], *, provider: Provider, session_id: str | None = None
    ) -> dict[str, Any]:
        """A copy of a call's keyword arguments, with cache points. It does no I/O.

        The copy shares every part that it did not have to change.
        """
        copy = dict(request)
        return mark(copy, self._models.target(copy, provider), self._options, session_id)
