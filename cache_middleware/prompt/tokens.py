"""Token counts, from any provider's response or stream."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cache_middleware.prompt.request import elements, field

# Where a response, or an event of a stream, keeps its usage.
_USAGE_PATHS = (
    *("usage", "message.usage", "response.usage", "metadata.usage"),
    *("usage_metadata", "usageMetadata"),
)
# LangChain puts OpenAI's service tier in the name.
_LANGCHAIN = tuple(f"input_token_details.{tier}" for tier in ("", "priority_", "flex_"))
# Each count with the names that it goes by. The first that is present wins.
_COUNT_PATHS = {
    "input": (
        *("prompt_tokens", "input_tokens", "inputTokens"),
        *("prompt_token_count", "promptTokenCount"),
    ),
    "output": (
        *("completion_tokens", "output_tokens", "outputTokens"),
        *("candidates_token_count", "candidatesTokenCount"),
    ),
    "read_within_input": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        *("cached_content_token_count", "cachedContentTokenCount", "cache_read_tokens"),
        *(f"{start}cache_read" for start in _LANGCHAIN),
    ),
    "written_within_input": (
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_write_tokens",
        *(f"{start}cache_creation" for start in _LANGCHAIN),
    ),
    "read_beside_input": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "written_beside_input": ("cache_creation_input_tokens", "cacheWriteInputTokens"),
    "written_short": ("input_token_details.ephemeral_5m_input_tokens",),
    "written_long": (
        "cache_creation.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        "input_token_details.ephemeral_1h_input_tokens",
    ),
    "tool_input": ("tool_use_prompt_token_count", "toolUsePromptTokenCount"),
    "thoughts": ("thoughts_token_count", "thoughtsTokenCount"),
}


class Tokens(NamedTuple):
    input: int = 0  # the whole prompt, read and written tokens included
    output: int = 0
    read: int = 0
    written: int = 0
    written_long: int = 0  # those of `written` with a lifetime of 1h or 12h


class Inference(NamedTuple):
    """One pass of one model. A call has several with server tools, an advisor or a fallback."""

    tokens: Tokens
    other_model: str | None = None  # None for the model that the request named


class Tally:
    """A stream reports its counts in parts, and each count as a total so far."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._iterations: list[Inference] = []

    def read(self, event: Any) -> list[Inference] | None:
        """What the call has used so far, or None where this event does not say."""
        usage = next(filter(None, (_at(event, path) for path in _USAGE_PATHS)), None)
        if usage is None:
            return None
        # Anthropic's totals leave out compactions and other models. Its iterations do not.
        self._iterations = list(_billed(elements(field(usage, "iterations")))) or self._iterations
        tokens = self._update(usage)
        return self._iterations or ([Inference(tokens)] if self._counts else None)

    def _update(self, usage: Any) -> Tokens:
        for name, paths in _COUNT_PATHS.items():
            values = (_at(usage, path) for path in paths)
            if (value := next((v for v in values if isinstance(v, int)), None)) is not None:
                self._counts[name] = value
        for detail in elements(field(usage, "cacheDetails")):
            if field(detail, "ttl") == "1h":
                self._counts["written_long"] = field(detail, "inputTokens")

        counts = dict.fromkeys(_COUNT_PATHS, 0) | self._counts
        # LiteLLM repeats Anthropic's fields, but its input count includes them.
        is_inclusive = field(usage, "prompt_tokens") is not None
        beside = 0 if is_inclusive else counts["read_beside_input"] + counts["written_beside_input"]
        by_lifetime = counts["written_short"] + counts["written_long"]
        return Tokens(
            input=counts["input"] + counts["tool_input"] + beside,
            output=counts["output"] + counts["thoughts"],
            read=counts["read_within_input"] or counts["read_beside_input"],
            written=counts["written_within_input"] or counts["written_beside_input"] or by_lifetime,
            written_long=counts["written_long"],
        )


def _billed(iterations: Sequence[Any]) -> Iterator[Inference]:
    fallbacks = {field(i, "model") for i in iterations if field(i, "type") == "fallback_message"}
    for each in iterations:
        model, tokens = field(each, "model"), Tally()._update(each)
        if field(each, "type") == "advisor_message" or model in fallbacks:
            yield Inference(tokens, model)
        elif tokens.output or not fallbacks:  # a refusal before any output is seldom billed
            yield Inference(tokens)


def _at(node: Any, path: str) -> Any:
    for name in path.split("."):
        if (node := field(node, name)) is None:
            break
    return node
