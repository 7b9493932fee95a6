"""Amazon Bedrock's Converse API."""

import re
from collections.abc import Iterator

from worker.provider.answers import Answer
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt, require
from worker.provider.wire import aws_event, pieces

STREAM_TYPE = "application/vnd.amazon.eventstream"

_CACHES = re.compile(r"claude|nova-(micro|lite|pro|2-lite)|application-inference-profile")
_TOO_OLD = re.compile(r"claude-(instant|v\d|3-(haiku|sonnet|opus|5-sonnet))")
_TAKES_NO_TTL = re.compile(r"nova|claude-3|claude-(sonnet|opus)-4-(1-)?2025")


def parse(request: Json) -> Prompt:
    prompt = Prompt(request["modelId"].lower())
    _add(prompt, "tools", request.get("toolConfig", {}).get("tools", []))
    _add(prompt, "system", request.get("system", []))
    for message in request.get("messages", []):
        _add(prompt, message["role"], message["content"])
    prompt.check_claude_points()
    return prompt


def _add(prompt: Prompt, role: str, blocks: list[Json]) -> None:
    previous: Json = {}
    for block in blocks:
        if "cachePoint" in block:
            _check_point(prompt.model, block["cachePoint"], previous)
            prompt.mark(block["cachePoint"].get("ttl", "5m"))
        else:
            prompt.add(role, block)
        previous = block


def _check_point(model: str, point: Json, after: Json) -> None:
    require(_CACHES.search(model) and not _TOO_OLD.search(model), "the model does not cache")
    require(point.get("type") == "default", "type must be default")
    require("ttl" not in point or not _TAKES_NO_TTL.search(model), "the model takes no ttl")
    require(after and "cachePoint" not in after, "there is nothing to cache before the point")
    require("nova" not in model or "text" in after, "Nova takes a point only after text")
    require("reasoningContent" not in after, "a point cannot follow reasoning")
    require(after.get("text", "-").strip(), "a point cannot follow empty text")
    if "document" in after:
        require(after["document"].get("format") == "pdf", "a point can follow only a PDF")


def respond(request: Json, answer: Answer, bill: Bill) -> Json:
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": answer.text}]}},
        "stopReason": "end_turn",
        **_metadata(bill),
    }


def stream(request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]:
    yield aws_event("messageStart", {"role": "assistant"})
    for text in pieces(answer.text):
        yield aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})
    yield aws_event("contentBlockStop", {"contentBlockIndex": 0})
    yield aws_event("messageStop", {"stopReason": "end_turn"})
    yield aws_event("metadata", _metadata(bill))


def _metadata(bill: Bill) -> Json:
    return {
        "usage": {
            "inputTokens": bill.uncached,
            "outputTokens": bill.output,
            "totalTokens": bill.input + bill.output,
            "cacheReadInputTokens": bill.read,
            "cacheWriteInputTokens": bill.written,
            "cacheDetails": [
                {"ttl": lifetime, "inputTokens": tokens}
                for lifetime, tokens in bill.written_by_lifetime.items()
            ],
        },
        "metrics": {"latencyMs": 0},
    }
