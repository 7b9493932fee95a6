"""`chat_key`: a conversation without the parts that differ each time it is held."""

from collections.abc import Mapping
from typing import Any

from cache_middleware.core.classes import is_model

# What a provider or a framework notes about a message. The model never reads it.
_NOTES = frozenset(
    {"id", "response_metadata", "usage_metadata", "usage", "model", "stop_reason", "stop_sequence"}
)
_CALL_IDS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"})
_CALL_HOLDERS = frozenset(
    {"tool_calls", "invalid_tool_calls", "tool_call_chunks", "toolUse", "toolResult"}
)
_CALL_TYPES = ("tool_use", "tool_result", "tool_call", "function_call")


def chat_key(messages: Any) -> Any:
    """What stands for a conversation in a key: use it as `key=chat_key`, or inside such a function.

    It leaves out message ids and response metadata, and numbers tool calls by position. It takes
    dicts, the SDKs' objects and LangChain's messages, in a list or in a state such as LangGraph's.
    """
    return _Chat().state(messages)


def carries_ids(value: Any) -> bool:
    """Whether it is a conversation with something in it that `chat_key` leaves out."""
    messages = (_fields(value) or {}).get("messages", value)
    for message in messages if type(messages) in (list, tuple) else ():
        fields, [kept] = _fields(message), chat_key([message])
        if fields and kept is not message:
            kept = kept if type(kept) is dict else kept[-1]
            if any(kept.get(name) != part for name, part in fields.items() if part):
                return True
    return False


class _Chat:
    """Follows only the structure of messages: an `id` in a tool's arguments or result is data."""

    def __init__(self) -> None:
        self._calls: dict[str, int] = {}

    def state(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [self._message(each) for each in value]
        fields = _fields(value)
        if fields is None or "messages" not in fields:
            return self._message(value)
        return _typed(value, {**fields, "messages": self.state(fields["messages"])})

    def _message(self, message: Any) -> Any:
        fields = _fields(message)
        if fields is None or not (
            ("role" in fields and (fields.get("content") or fields.get("tool_calls")))
            or {"content", "response_metadata"} <= fields.keys()
            or "call_id" in fields
        ):
            return message  # its id may refer to something that the provider has kept
        kept = {name: part for name, part in fields.items() if name not in _NOTES}
        is_result = "tool_call_id" in fields
        inner = () if is_result else ("content", "additional_kwargs")
        return _typed(message, self._numbered(kept, inner))

    def _numbered(self, fields: Mapping[str, Any], inner: tuple[str, ...] = ()) -> dict[str, Any]:
        kept = dict(fields)
        for name, part in fields.items():
            if name in _CALL_IDS and isinstance(part, str):
                kept[name] = ("call", self._calls.setdefault(part, len(self._calls)))
            elif name in _CALL_HOLDERS or name in inner:
                kept[name] = self._part(part, is_call=name in _CALL_HOLDERS)
        return kept

    def _part(self, part: Any, is_call: bool) -> Any:
        if type(part) in (list, tuple):
            return [self._part(each, is_call) for each in part]
        fields = _fields(part)
        if fields is None:
            return part
        if is_call or _is_call(fields) or not _CALL_HOLDERS.isdisjoint(fields):
            return _typed(part, self._numbered(fields))
        if fields.get("type") == "text":  # LangChain copies the message's id into its blocks
            return _typed(part, {name: each for name, each in fields.items() if name != "id"})
        return part


def _is_call(fields: Mapping[str, Any]) -> bool:
    kind = fields.get("type")
    return isinstance(kind, str) and kind.endswith(_CALL_TYPES)


def _fields(value: Any) -> Mapping[str, Any] | None:
    if is_model(type(value)):
        extra = value.model_extra or {}
        return {name: part for name, part in vars(value).items() if name != "_request_id"} | extra
    return value if type(value) is dict else None


def _typed(original: Any, fields: dict[str, Any]) -> Any:
    cls = type(original)
    return fields if cls is dict else (cls.__module__, cls.__qualname__, fields)
