"""OpenAI's Chat Completions API. It alone calls tools, for the reference agent."""

import json
import re
from collections.abc import Iterator

from worker.provider import openai_rules
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt
from worker.provider.wire import pieces, server_sent_event

STREAM_TYPE = "text/event-stream"


def parse(request: Json) -> Prompt:
    return openai_rules.parse(request, request["messages"], "text", {"30m"})


def respond(request: Json, answer: str, bill: Bill) -> Json:
    call = _next_tool_call(request)
    message = {"content": None, "tool_calls": [call]} if call else {"content": answer}
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": "tool_calls" if call else "stop",
    }
    return _envelope(request, "chat.completion", [choice]) | {"usage": _usage(bill)}


def stream(request: Json, answer: str, bill: Bill) -> Iterator[bytes]:
    def chunk(choices: list[Json], **rest: Json) -> bytes:
        return server_sent_event(_envelope(request, "chat.completion.chunk", choices) | rest)

    call = _next_tool_call(request)
    deltas: list[Json] = [{"content": text} for text in pieces(answer)]
    for delta in [{"tool_calls": [{"index": 0, **call}]}] if call else deltas:
        yield chunk([{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}])
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk([], usage=_usage(bill))
    yield b"data: [DONE]\n\n"


def _next_tool_call(request: Json) -> Json | None:
    """Call each tool once, in the order offered, as long as its arguments can be found.

    The first tool gets the question's longest word. A later one gets the fields of the same
    name from the previous tool's JSON result.
    """
    tools = request.get("tools") or []
    results = [message for message in request["messages"] if message["role"] == "tool"]
    if len(results) >= len(tools) or request.get("tool_choice") == "none":
        return None
    function = tools[len(results)]["function"]
    arguments = {}
    for name in function.get("parameters", {}).get("required", []):
        if results:
            found = re.findall(rf'"{re.escape(name)}": "([^"]*)"', str(results[-1]["content"]))
        else:
            found = sorted(re.findall(r"\w+", parse(request).question), key=len, reverse=True)
        if not found:
            return None
        arguments[name] = found[0]
    call = {"name": function["name"], "arguments": json.dumps(arguments)}
    return {"id": f"call_{len(results)}", "type": "function", "function": call}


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
