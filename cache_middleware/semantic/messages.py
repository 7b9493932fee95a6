"""Which part of an argument is matched by meaning, and which must be identical."""

from typing import Any, NamedTuple

from cache_middleware.semantic.matching.tokens import works_on_text

MAX_TEXT_LENGTH = 100_000

# OpenAI Chat and Anthropic, OpenAI Responses, and Bedrock Converse, whose blocks have no type.
_TEXT_BLOCK_TYPES = ("text", "input_text", None)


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
    return prompt


def makes_text_literal(others: object) -> bool:
    """Whether another argument, such as a system prompt, says to translate or proofread."""
    if isinstance(others, str):
        return works_on_text(others)
    if isinstance(others, dict):
        return any(map(makes_text_literal, others.values()))
    return isinstance(others, list | tuple) and any(map(makes_text_literal, others))


def _split_chat(messages: object) -> Prompt | None:
    if not isinstance(messages, list | tuple) or not messages:
        return None
    *history, last = messages
    if not isinstance(last, dict) or last.get("role") != "user":
        return None
    if any(works_on_text(text) for message in history for text in _instructions(message)):
        return None
    content = last.get("content")
    split = Prompt(content, None) if isinstance(content, str) else _split_blocks(content)
    return split and Prompt(split.text, [*history, {**last, "content": split.rest}])


def _instructions(message: object) -> list[str]:
    if not isinstance(message, dict) or message.get("role") not in ("system", "developer", "user"):
        return []
    content = message.get("content")
    blocks = content if isinstance(content, list | tuple) else [{"text": content}]
    texts = (block.get("text") for block in blocks if isinstance(block, dict))
    return [text for text in texts if isinstance(text, str)]


def _split_blocks(blocks: object) -> Prompt | None:
    if not isinstance(blocks, list | tuple) or not all(isinstance(b, dict) for b in blocks):
        return None
    for at, block in reversed(list(enumerate(blocks))):
        if block.get("type") == "tool_result" or "toolResult" in block:
            return None
        if block.get("type") in _TEXT_BLOCK_TYPES and isinstance(block.get("text"), str):
            return Prompt(block["text"], [*blocks[:at], {**block, "text": None}, *blocks[at + 1 :]])
    return None
