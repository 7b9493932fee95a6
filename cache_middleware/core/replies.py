"""Recognises a model's reply that its provider marks as cut off or filtered. It imports no SDK."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from itertools import chain, islice
from typing import Any

MAX_DEPTH = 8
MAX_WIDTH = 10_000  # parts read at each depth

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_ONLY_DICT = frozenset({dict})

# Only models have a finish reason, so any but these counts as cut off.
_FINISH_FIELDS = ("finish_reason", "finishReason")
_FINISHED = frozenset(
    {"", "null", "finish_reason_unspecified", "stop", "stop_sequence", "end_turn", "eos"}
    | {"eos_token", "complete", "completed", "tool_call", "tool_calls", "tool_use", "function_call"}
)
# Ordinary data has these fields too, so only the providers' own words count.
_STOP_FIELDS = ("stop_reason", "stopReason", "done_reason")
_STOPPED_EARLY = frozenset(
    {"length", "max_tokens", "model_context_window_exceeded", "refusal", "content_filtered"}
    | {"guardrail_intervened", "malformed_model_output", "malformed_tool_use"}
)
# These hold a reason only if there is something to explain.
_REASON_HOLDERS = {
    "prompt_feedback": "block_reason",
    "promptFeedback": "blockReason",
    "incomplete_details": "reason",
}
_TELLING_FIELDS = frozenset({*_FINISH_FIELDS, *_STOP_FIELDS, *_REASON_HOLDERS, "status"})
_IN_JSON = re.compile(r'(eason|"status)": ?"')


def is_cut_off(value: Any) -> bool:
    """Whether the value is, or holds, such a reply: as an SDK's object, a dict or JSON."""
    if type(value) is str and value.startswith(("{", "[")) and _IN_JSON.search(value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if type(value) in _SCALARS:
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        contents: list[Iterable[Any]] = []
        # Records are the commonest level, and can be passed as a whole.
        are_dicts = _ONLY_DICT.issuperset(map(type, level))
        if are_dicts and _TELLING_FIELDS.isdisjoint(chain.from_iterable(level)):
            contents, level = [chain.from_iterable(map(dict.values, level))], []
        for part in level:
            if isinstance(part, list | tuple):
                contents.append(part)
            elif fields := part if type(part) is dict else _fields(part):
                for name in _TELLING_FIELDS.intersection(fields):
                    if _is_mark(name, fields):
                        return True
                contents.append(fields.values())
        parts = list(islice(chain.from_iterable(contents), MAX_WIDTH))
        if _SCALARS.issuperset(map(type, parts)):
            break
        level = [part for part in parts if type(part) not in _SCALARS]
    return False


def _is_mark(name: str, fields: Mapping[str, Any]) -> bool:
    value = fields[name]
    if name in _FINISH_FIELDS:
        return _word(value) not in _FINISHED
    if name in _STOP_FIELDS:
        return _word(value) in _STOPPED_EARLY
    if name in _REASON_HOLDERS:
        reason = _word(_fields(value).get(_REASON_HOLDERS[name]))
        return reason not in ("", "blocked_reason_unspecified")
    # OpenAI's Responses API gives a status to the response, and to each message of its output.
    if _word(fields.get("object")) == "response":
        return _word(value) in ("incomplete", "failed", "cancelled")
    return _word(fields.get("role")) == "assistant" and _word(value) == "incomplete"


def _fields(value: Any) -> Mapping[str, Any]:
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, type | Enum):
        return {}
    slots = getattr(type(value), "__slots__", ())
    fields = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    fields |= getattr(value, "__dict__", {})
    if hasattr(type(value), "__pydantic_extra__"):
        fields |= getattr(value, "__pydantic_extra__", None) or {}
    return fields


def _word(value: Any) -> str:
    if isinstance(value, Enum):
        value = value.name
    return value.lower() if isinstance(value, str) else ""
