"""Token counts, from any provider's response or stream, and what they cost."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.prompt.request import elements, field

# Where a response, or an event of a stream, keeps its usage.
_USAGE_PATHS = ("usage", "message.usage", "response.usage", "metadata.usage", "usage_metadata")
# Each count with the names that it goes by. The first that is present wins.
_COUNT_PATHS = {
    "input": ("prompt_tokens", "input_tokens", "inputTokens", "prompt_token_count"),
    "output": ("completion_tokens", "output_tokens", "outputTokens", "candidates_token_count"),
    "read_within_input": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cached_content_token_count",
    ),
    "written_within_input": (
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "input_tokens_details.cache_write_tokens",
    ),
    "read_beside_input": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "written_beside_input": ("cache_creation_input_tokens", "cacheWriteInputTokens"),
    "written_long": (
        "cache_creation.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
    ),
    "thoughts": ("thoughts_token_count",),
}


class Tokens(NamedTuple):
    input: int = 0  # the whole prompt, read and written tokens included
    output: int = 0
    read: int = 0
    written: int = 0
    written_long: int = 0  # those of `written` with a lifetime of 1h or 12h


class Tally:
    """A stream reports its counts in parts, and each count as a total so far."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._compactions: list[Tokens] = []  # Anthropic bills them, but leaves them out of totals

    def read(self, event: Any) -> Tokens | None:
        """The call's tokens so far, or None where this event reports none."""
        usage = next(filter(None, (_at(event, path) for path in _USAGE_PATHS)), None)
        if usage is None:
            return None
        if iterations := elements(field(usage, "iterations")):
            self._compactions = [
                Tally()._update(each) for each in iterations if field(each, "type") == "compaction"
            ]
        return Tokens(*map(sum, zip(self._update(usage), *self._compactions, strict=True)))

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
        return Tokens(
            input=counts["input"] + beside,
            output=counts["output"] + counts["thoughts"],
            read=counts["read_within_input"] or counts["read_beside_input"],
            written=counts["written_within_input"] or counts["written_beside_input"],
            written_long=counts["written_long"],
        )


@dataclass(frozen=True, kw_only=True)
class Price:
    """What a million tokens cost, in the currency of your choice.

    `cache_write_long` is for the lifetimes 1h and 12h. Where writes cost nothing extra,
    `cache_write` equals `input`.
    """

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_long: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_amount = isinstance(value, int | float) and 0 <= value < math.inf
            if not is_amount and not (name == "cache_write_long" and value is None):
                raise ConfigurationError(f"Price {name} must be zero or more, not {value!r}")

    def cost(self, tokens: Tokens) -> float | None:
        """None where it would take a price that was not given."""
        if tokens.written_long and self.cache_write_long is None:
            return None
        return (
            (tokens.input - tokens.read - tokens.written) * self.input
            + tokens.output * self.output
            + tokens.read * self.cache_read
            + (tokens.written - tokens.written_long) * self.cache_write
            + tokens.written_long * (self.cache_write_long or 0)
        ) / 1e6

    def cost_without_cache(self, tokens: Tokens) -> float:
        return (tokens.input * self.input + tokens.output * self.output) / 1e6


def _at(node: Any, path: str) -> Any:
    for name in path.split("."):
        if (node := field(node, name)) is None:
            break
    return node
