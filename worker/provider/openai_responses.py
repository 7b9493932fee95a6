"""OpenAI's Responses API."""

from collections.abc import Iterator

from worker.provider import openai_rules
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt
from worker.provider.wire import pieces, server_sent_event

STREAM_TYPE = "text/event-stream"


def parse(request: Json) -> Prompt:
    items = request.get("input", [])
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    instructions = {"role": "developer", "content": request.get("instructions")}
    return openai_rules.parse(request, [instructions, *items], "input_text", {"30m", "12h"})


def respond(request: Json, answer: str, bill: Bill) -> Json:
    written = {
        f"ttl_{lifetime}_tokens": bill.written_by_lifetime.get(lifetime, 0)
        for lifetime in ("30m", "12h")
    }
    return {
        "id": "resp_stand_in",
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "model": request["model"],
        "output": [_message([_text(answer)])],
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


def stream(request: Json, answer: str, bill: Bill) -> Iterator[bytes]:
    response = respond(request, answer, bill)
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
    place = {"item_id": "msg_stand_in", "output_index": 0, "content_index": 0}
    events: list[Json] = [
        {"type": "response.created", "response": opening},
        {"type": "response.output_item.added", "output_index": 0, "item": _message([])},
        {"type": "response.content_part.added", **place, "part": _text("")},
        *(
            {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []}
            for text in pieces(answer)
        ),
        {"type": "response.completed", "response": response},
    ]
    for number, event in enumerate(events):
        yield server_sent_event(event | {"sequence_number": number})


def _message(content: list[Json]) -> Json:
    return {"id": "msg_stand_in", "type": "message", "role": "assistant", "content": content}


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
