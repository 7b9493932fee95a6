"""OpenAI's Chat Completions API."""

import json
from collections.abc import Iterator

from worker.provider import openai_rules
from worker.provider.answers import Answer, next_tool_call
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt
from worker.provider.wire import pieces, server_sent_event

STREAM_TYPE = "text/event-stream"


def parse(request: Json) -> Prompt:
    return openai_rules.parse(request, request["messages"], "text", {"30m"})


def respond(request: Json, answer: Answer, bill: Bill) -> Json:
    call = _next_tool_call(request)
    message = {"content": None, "tool_calls": [call]} if call else {"content": answer.text}
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": _finish_reason(answer, call),
    }
    return _envelope(request, "chat.completion", [choice]) | {"usage": _usage(bill)}


def stream(request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]:
    def chunk(choices: list[Json], **rest: Json) -> bytes:
        return server_sent_event(_envelope(request, "chat.completion.chunk", choices) | rest)

    call = _next_tool_call(request)
    deltas: list[Json] = [{"content": text} for text in pieces(answer.text)]
    for delta in [{"tool_calls": [{"index": 0, **call}]}] if call else deltas:
        yield chunk([{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": _finish_reason(answer, call)}])
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk([], usage=_usage(bill))
    yield b"data: [DONE]\n\n"


def _next_tool_call(request: Json) -> Json | None:
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if not (call := next_tool_call(request, results, parse(request).question)):
        return None
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _finish_reason(answer: Answer, call: Json | None) -> str:
    return "tool_calls" if call else "length" if answer.is_cut_off else "stop"


def _envelope(request: Json, kind: str, choices: list[Json]) -> Json:
    return {
        "id": "chatcmpl-stand-in",
        "object": kind,
        "created": 0,
        "model": request["model"],
        "choices": choices,
    }


def _usage(bill: Bill) -> Json:
    return {
        "prompt_tokens": bill.input,
        "completion_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.read, "cache_write_tokens": bill.written},
    }
