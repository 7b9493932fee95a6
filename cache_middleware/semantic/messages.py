"""Which part of an argument is matched by meaning, and which must be identical."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from cache_middleware.semantic.matching.lexicon import cue
from cache_middleware.semantic.matching.passages import introduces_material
from cache_middleware.semantic.matching.tokens import works_on_text

MAX_TEXT_LENGTH = 100_000
_END_LENGTH = 1000  # an instruction stands before or after a long text, and searching all is slow

# OpenAI Chat and Anthropic, OpenAI Responses, and Bedrock Converse, whose blocks have no type.
_TEXT_BLOCK_TYPES = ("text", "input_text", None)
_USER_ROLES = ("user", "human")


class Prompt(NamedTuple):
    text: str
    rest: Any
    """The argument with that text left out; None for a plain string."""


def split_prompt(value: object) -> Prompt | None:
    """Split a string or a chat `messages` list, or return None if only an equal call may match.

    In a chat, the text is the last text block of the last message, which must be the user's own:
    after an assistant's turn or a tool's result, the question is no longer what decides.
    After an instruction to translate or proofread, its very words are.
    """
    prompt = Prompt(value, None) if isinstance(value, str) else _split_chat(value)
    if prompt is None or len(prompt.text) > MAX_TEXT_LENGTH or not prompt.text.strip():
        return None
    return None if makes_text_literal(prompt.rest) else prompt


def latest_text(value: object) -> str:
    """A string, or a chat's last message and the user's request before it, which it follows up."""
    if isinstance(value, list | tuple):
        value = [*islice(filter(_split_message, reversed(value[:-1])), 1), *value[-1:]]
    return "\n".join(_texts_in(value))


def makes_text_literal(others: object) -> bool:
    """Whether any text in `others`, such as a system prompt, says to translate or proofread."""
    return any(map(_is_instruction, _texts_in(others)))


def _is_instruction(text: str) -> bool:
    ends = text if len(text) < 2 * _END_LENGTH else f"{text[:_END_LENGTH]} {text[-_END_LENGTH:]}"
    return works_on_text(text) or cue("works on a text").search(ends) is not None


def _texts_in(value: object) -> Iterator[str]:
    """Every string, whatever shape a library gives its messages."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            pending += _parts(item)


def _parts(value: Any) -> list[object]:
    if isinstance(value, Mapping):
        return [*value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return [*value]
    if isinstance(value, type):
        return []
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(value, "model_fields_set"):  # pydantic, and so LangChain's messages and templates
        return [*vars(value).values()]
    return [getattr(value, "content", None)]


def _split_chat(messages: object) -> Prompt | None:
    if not isinstance(messages, list | tuple) or not messages:
        return None
    *history, last = messages
    split = _split_message(last)
    return split and Prompt(split.text, [*history, split.rest])


def _split_message(message: Any) -> Prompt | None:
    """A provider's dict, or LangChain's (role, content) pair or message object."""
    match message:
        case {"role": role, "content": content} if role in _USER_ROLES:
            split = _split_content(content)
            return split and Prompt(split.text, {**message, "content": split.rest})
        case [role, content] if role in _USER_ROLES:
            split = _split_content(content)
            return split and Prompt(split.text, [role, split.rest])
        case object(type="human", content=content) if split := _split_content(content):
            rest = copy.copy(message)
            object.__setattr__(rest, "content", split.rest)  # the class may be frozen
            return Prompt(split.text, rest)
    return None


def _split_content(blocks: object) -> Prompt | None:
    if isinstance(blocks, str):
        return Prompt(blocks, None)
    if not isinstance(blocks, list | tuple) or not all(isinstance(b, dict) for b in blocks):
        return None
    for at, block in reversed(list(enumerate(blocks))):
        if block.get("type") == "tool_result" or "toolResult" in block:
            return None
        if block.get("type") in _TEXT_BLOCK_TYPES and isinstance(block.get("text"), str):
            earlier = _texts_in([other.get("text") for other in blocks[:at]])
            if any(map(introduces_material, earlier)):
                return None
            return Prompt(block["text"], [*blocks[:at], {**block, "text": None}, *blocks[at + 1 :]])
    return None
