"""Chooses what to do with a request, from its provider and its model."""

from collections.abc import Iterable

from cache_middleware.core.context import current
from cache_middleware.core.errors import warn_once
from cache_middleware.prompt import openai_fields
from cache_middleware.prompt.cache_control import Anthropic, LiteLLM
from cache_middleware.prompt.converse import Converse
from cache_middleware.prompt.models import Target
from cache_middleware.prompt.options import Options
from cache_middleware.prompt.points import Dialect, place
from cache_middleware.prompt.request import Path, Request, UnsafeToMarkError

_DIALECTS: dict[str, Dialect] = {
    "anthropic": Anthropic(),
    "bedrock": Converse(),
    "litellm": LiteLLM(),
}
_LITELLM_FALLBACK_FIELDS = ("fallbacks", "context_window_fallback_dict")


def mark(request: Request, target: Target, options: Options, session: str | None) -> Request:
    if target.model.family == "none":
        return request
    try:
        if target.provider == "litellm" and any(map(request.get, _LITELLM_FALLBACK_FIELDS)):
            raise UnsafeToMarkError("LiteLLM would send its marks to the fallback models too")
        if not target.model.is_openai:
            return place(request, _DIALECTS[target.provider], target, options)
        context = current.get()
        key = openai_fields.routing_key(options, context.tenant, session or context.session)
        return openai_fields.steer(request, target, options, key)
    except UnsafeToMarkError as reason:
        warn_once(f"PromptCache left a request as it was, because {reason}")
        return request


def prefix_ends(sent: Request, target: Target) -> Iterable[tuple[Path, str]]:
    """Where the provider will cache this request, shortest prefix first, and for how long."""
    if target.model.family == "none":
        return []
    try:
        if target.model.is_openai:
            return list(openai_fields.prefix_ends(sent, target))
        points = _DIALECTS[target.provider].find(sent)
    except UnsafeToMarkError:
        return []
    return [(point.path, point.lifetime or "5m") for point in points]
