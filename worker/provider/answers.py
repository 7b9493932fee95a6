"""What the stand-in says. It is made from the request by fixed rules, whatever the API."""

import json
import re
from secrets import token_hex
from typing import Any, NamedTuple

from worker.provider.prompt import CHARACTERS_PER_TOKEN, Json

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Answer(NamedTuple):
    text: str
    is_cut_off: bool


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json


def answer_to(request: Json, question: str) -> Answer:
    text = f"[stand-in provider, no model was run] You asked: {question[:200]}"
    if schema := _schema(request):
        text = json.dumps(dict.fromkeys(schema.get("properties", ()), text))
    limits = [request[name] * CHARACTERS_PER_TOKEN for name in _LIMITS if request.get(name)]
    length = min([len(text), *limits])
    return Answer(text[:length], length < len(text))


def next_tool_call(request: Json, results: list[Any], question: str) -> ToolCall | None:
    """Call each tool once, in the order offered, as long as its arguments can be found.

    The first tool gets the question's longest word. A later one gets the fields of the same
    name from the previous tool's JSON result.
    """
    tools = request.get("tools") or []
    if len(results) >= len(tools) or request.get("tool_choice") == "none":
        return None
    function = tools[len(results)].get("function", tools[len(results)])
    arguments = {}
    for name in function.get("parameters", {}).get("required", []):
        if results:
            found = re.findall(rf'"{re.escape(name)}": "([^"]*)"', str(results[-1]))
        else:
            found = sorted(re.findall(r"\w+", question), key=len, reverse=True)
        if not found:
            return None
        arguments[name] = found[0]
    return ToolCall(new_id("call"), function["name"], arguments)


def new_id(kind: str) -> str:
    """Random, as a provider's are."""
    return f"{kind}_{token_hex(6)}"


def _schema(request: Json) -> Json | None:
    """The schema of a structured reply. Every field of it gets the same text."""
    holder = request.get("text") or request.get("output_config") or {}
    wanted = (request.get("response_format") or {}).get("json_schema") or holder.get("format") or {}
    schema: Json | None = wanted.get("schema")
    return schema
