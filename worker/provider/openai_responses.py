"""OpenAI's Responses API."""

import json
from collections.abc import Iterator

from worker.provider import openai_rules
from worker.provider.answers import Answer, new_id, next_tool_call
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt
from worker.provider.wire import pieces, server_sent_event

STREAM_TYPE = "text/event-stream"


def parse(request: Json) -> Prompt:
    items = _items(request)
    instructions = {"role": "developer", "content": request.get("instructions")}
    return openai_rules.parse(request, [instructions, *items], "input_text", {"30m", "12h"})


def respond(request: Json, answer: Answer, bill: Bill) -> Json:
    written = {
        f"ttl_{lifetime}_tokens": bill.written_by_lifetime.get(lifetime, 0)
        for lifetime in ("30m", "12h")
    }
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 0,
        "status": "incomplete" if answer.is_cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if answer.is_cut_off else None,
        "model": request["model"],
        "output": [_tool_call(request) or _message(answer)],
        "usage": {
            "input_tokens": bill.input,
            "output_tokens": bill.output,
            "total_tokens": bill.input + bill.output,
            "input_tokens_details": {
                "cached_tokens": bill.read,
                "cache_write_tokens": bill.written,
                "cache_write_tokens_details": written,
            },
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def stream(request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]:
    response = respond(request, answer, bill)
    [item] = response["output"]
    opening: Json = {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    place = {"item_id": item["id"], "output_index": 0}
    if item["type"] == "message":
        empty: Json = {"content": []}
        place["content_index"] = 0
        deltas = [
            {"type": "response.content_part.added", **place, "part": _text("")},
            *(
                {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
                for text in pieces(answer.text)
            ),
        ]
    else:
        empty = {"arguments": ""}
        deltas = [
            {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        ]
    events: list[Json] = [
        {"type": "response.created", "response": response | opening},
        {"type": "response.output_item.added", "output_index": 0, "item": item | empty},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{response['status']}", "response": response},
    ]
    for number, event in enumerate(events):
        yield server_sent_event(event | {"sequence_number": number})


def _items(request: Json) -> list[Json]:
    items = request.get("input", [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _tool_call(request: Json) -> Json | None:
    results = [item["output"] for item in _items(request) if "output" in item]
    if not (call := next_tool_call(request, results, parse(request).question)):
        return None
    return {
        "id": new_id("fc"),
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": json.dumps(call.arguments),
    }


def _message(answer: Answer) -> Json:
    content = [_text(answer.text)]
    return {"id": new_id("msg"), "type": "message", "role": "assistant", "content": content}


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
