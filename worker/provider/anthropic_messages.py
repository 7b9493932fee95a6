"""Anthropic's Messages API."""

from collections.abc import Iterator

from worker.provider.answers import Answer, new_id
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt, as_blocks, require
from worker.provider.wire import pieces, server_sent_event

STREAM_TYPE = "text/event-stream"

_MARKABLE = {"text", "image", "document", "tool_use", "tool_result", "search_result"}


def parse(request: Json) -> Prompt:
    prompt = Prompt(request["model"])
    for tool in request.get("tools") or []:
        prompt.add("tools", tool, marker="cache_control")
        if tool.get("cache_control"):
            require(not tool.get("defer_loading"), "a deferred tool cannot have cache_control")
            prompt.mark(_lifetime(tool))
    for block in as_blocks(request.get("system")):
        _add(prompt, "system", block)
    for message in request["messages"]:
        for block in as_blocks(message["content"]):
            _add(prompt, message["role"], block)
    if request.get("cache_control"):
        on_last_block = dict(prompt.points).get(len(prompt.blocks), _lifetime(request))
        require(on_last_block == _lifetime(request), "the last block has another ttl")
        prompt.mark(_lifetime(request))
    prompt.check_claude_points()
    return prompt


def _add(prompt: Prompt, role: str, block: Json) -> None:
    if block["type"] == "tool_result":
        for inner in as_blocks(block.get("content")):
            _add(prompt, "tool", inner)
        block = {**block, "content": None}
    prompt.add(role, block, marker="cache_control")
    if block.get("cache_control"):
        require(block["type"] in _MARKABLE, f"{block['type']} cannot have cache_control")
        require(block.get("text", "-").strip(), "empty text cannot have cache_control")
        prompt.mark(_lifetime(block))


def _lifetime(holder: Json) -> str:
    require(holder["cache_control"].get("type") == "ephemeral", "type must be ephemeral")
    return str(holder["cache_control"].get("ttl", "5m"))


def respond(request: Json, answer: Answer, bill: Bill) -> Json:
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [{"type": "text", "text": answer.text}],
        "stop_reason": _stop_reason(answer),
        "stop_sequence": None,
        "usage": {
            "input_tokens": bill.uncached,
            "output_tokens": bill.output,
            "cache_read_input_tokens": bill.read,
            "cache_creation_input_tokens": bill.written,
            "cache_creation": {
                f"ephemeral_{lifetime}_input_tokens": bill.written_by_lifetime.get(lifetime, 0)
                for lifetime in ("5m", "1h")
            },
        },
    }


def stream(request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]:
    opening: Json = respond(request, answer, bill) | {"content": [], "stop_reason": None}
    opening["usage"]["output_tokens"] = 1
    events: list[Json] = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in pieces(answer.text)
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": _stop_reason(answer), "stop_sequence": None},
            "usage": {"output_tokens": bill.output},
        },
        {"type": "message_stop"},
    ]
    return map(server_sent_event, events)


def _stop_reason(answer: Answer) -> str:
    return "max_tokens" if answer.is_cut_off else "end_turn"
