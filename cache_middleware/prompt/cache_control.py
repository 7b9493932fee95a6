"""Points as `cache_control` on a block: Anthropic's Messages API, and LiteLLM."""

import re
from collections.abc import Iterator
from typing import Any

from cache_middleware.prompt.models import LITELLM_ANTHROPIC_APIS, LITELLM_GATEWAYS, Target
from cache_middleware.prompt.options import MESSAGES, SYSTEM, TOOLS
from cache_middleware.prompt.points import Point, message_points
from cache_middleware.prompt.request import (
    SYSTEM_ROLES,
    Path,
    Request,
    UnsafeToMarkError,
    count_leading_system_messages,
    elements,
    field,
    fields_of,
    has_text,
    is_user_turn,
    last_block,
    last_system_text,
    with_marker,
)

# Where a block keeps further blocks. Tool inputs and schemas are data, and are never searched.
_NESTS = ("content", "source", "tool_references", "tool_changes", "tool", "definition")
_LEAF_TYPES = ("text", "tool_use", "thinking", "image", "image_url", "function")
_MARKABLE_TYPES = ("image", "document", "tool_use", "tool_result")
_LITELLM_MEDIA_TYPES = ("image_url", "file", "image", "document")
_IMAGE_OR_PDF_START = re.compile(r"(data:)?(image/|application/pdf|pdf$)")
_IMAGE_OR_PDF_LINK = re.compile(r"https?://[^?#]*\.(png|jpe?g|gif|webp|pdf)($|[?#])", re.IGNORECASE)


class Anthropic:
    MARKER = "cache_control"

    def find(self, request: Request) -> list[Point]:
        found: list[Point] = []
        for index, tool in enumerate(elements(request.get("tools"))):
            _collect(field(tool, "function"), ("tools", index, "function"), TOOLS, 0, found)
            _collect(tool, ("tools", index), TOOLS, 0, found)
        _collect(request.get("system"), ("system",), SYSTEM, 0, found)
        messages = elements(request.get("messages"))
        self._find_in_messages(messages, found)
        if marker := request.get(self.MARKER):
            found.append(Point(MESSAGES, len(messages), (), field(marker, "ttl")))
        return found

    def propose(self, request: Request, target: Target, found: list[Point]) -> Iterator[Point]:
        messages = elements(request.get("messages"))
        held = {point.message for point in found if point.section == MESSAGES}
        places = (self._place_in_message(message, ("messages",), target) for message in messages)
        if request.get(self.MARKER) and not any(places):
            raise UnsafeToMarkError("its top-level cache_control has no message to land on")
        if len(messages) not in held:
            yield from message_points(
                (n for n in reversed(range(len(messages))) if self._is_turn(messages[n])),
                lambda n: self._place_in_message(messages[n], ("messages", n), target),
                held,
                target,
            )
        marked = {point.section for point in found}
        if SYSTEM not in marked and (path := self._place_in_system(request)):
            yield Point(SYSTEM, 0, path)
        tools = request.get("tools") if target.model.family == "claude" else None
        if TOOLS not in marked and (path := last_block(tools, ("tools",), _loads)):
            yield Point(TOOLS, 0, path)

    def add(self, request: Request, path: Path, fields: Request) -> Request:
        return with_marker(request, path, {self.MARKER: {"type": "ephemeral", **fields}})

    def _find_in_messages(self, messages: Any, found: list[Point]) -> None:
        for index, message in enumerate(messages):
            path = ("messages", index, "content")
            _collect(field(message, "content"), path, MESSAGES, index, found)

    def _is_turn(self, message: Any) -> bool:
        return is_user_turn(message)

    def _place_in_message(self, message: Any, path: Path, target: Target) -> Path | None:
        return last_block(field(message, "content"), (*path, "content"), _is_markable)

    def _place_in_system(self, request: Request) -> Path | None:
        return last_block(request.get("system"), ("system",), _is_text)


class LiteLLM(Anthropic):
    """OpenAI-shaped messages, which LiteLLM translates for its backend."""

    def find(self, request: Request) -> list[Point]:
        if request.get("cache_control_injection_points"):
            raise UnsafeToMarkError("LiteLLM marks it, as cache_control_injection_points asks")
        return super().find(request)

    def _find_in_messages(self, messages: Any, found: list[Point]) -> None:
        leading = count_leading_system_messages(messages)
        for index, message in enumerate(messages):
            section = SYSTEM if index < leading else MESSAGES
            path, before = ("messages", index), len(found)
            fields = message if type(message) is dict else fields_of(message)
            _collect(fields.get("content"), (*path, "content"), section, index, found)
            if marker := fields.get(self.MARKER):
                found.append(Point(section, index, path, field(marker, "ttl")))
            if calls := fields.get("tool_calls"):
                _collect(calls, (*path, "tool_calls"), section, index, found)
            if len(found) > before and index > leading and field(message, "role") in SYSTEM_ROLES:
                raise UnsafeToMarkError("LiteLLM may move its marked system message to the front")

    def _is_turn(self, message: Any) -> bool:
        return field(message, "role") == "tool" or super()._is_turn(message)

    def _place_in_message(self, message: Any, path: Path, target: Target) -> Path | None:
        is_tool_result = field(message, "role") == "tool"
        if target.model.family == "nova":  # it takes a point only straight after text
            content = None if is_tool_result else field(message, "content")
            return last_block(content, (*path, "content"), _is_text)
        if is_tool_result and target.backend not in LITELLM_GATEWAYS:
            return path
        any_document = target.backend in LITELLM_ANTHROPIC_APIS

        def is_markable(part: Any) -> bool:
            if part.get("type") in _LITELLM_MEDIA_TYPES:
                return any_document or _is_image_or_pdf(part)
            return _is_markable(part)

        return last_block(field(message, "content"), (*path, "content"), is_markable)

    def _place_in_system(self, request: Request) -> Path | None:
        return last_system_text(request, "messages")


def _collect(value: Any, path: Path, section: int, message: int, found: list[Point]) -> None:
    """Add the points in a list of blocks, or in one block. This loop is most of `apply`'s time."""
    if not value or isinstance(value, str):
        return
    blocks = value if type(value) is list else elements(value)
    for index, block in enumerate(blocks or [value]):
        fields = block if type(block) is dict else fields_of(block)
        marker, is_leaf = fields.get("cache_control"), fields.get("type") in _LEAF_TYPES
        if is_leaf and not marker:
            continue
        place = (*path, index) if blocks else path
        for name in () if is_leaf else _NESTS:
            if name in fields:
                _collect(fields[name], (*place, name), section, message, found)
        if marker:
            found.append(Point(section, message, place, field(marker, "ttl")))


def _is_text(block: Any) -> bool:
    return block.get("type") == "text" and has_text(block.get("text"))


def _is_markable(block: Any) -> bool:
    return block.get("type") in _MARKABLE_TYPES or _is_text(block)


def _loads(tool: Any) -> bool:
    """Whether the tool is part of the prefix. A deferred one is not, and takes no point."""
    settings = (tool, tool.get("function"), tool.get("default_config"))
    return not any(field(setting, "defer_loading") for setting in settings)


def _is_image_or_pdf(part: Any) -> bool:
    """Bedrock refuses a point after any other document, so an unknown kind counts as one."""
    media = part.get(part["type"]) or part.get("source")
    clues = (field(media, name) for name in ("format", "media_type", "file_data", "url"))
    clue = media if isinstance(media, str) else next(filter(None, clues), None)
    return isinstance(clue, str) and bool(
        _IMAGE_OR_PDF_START.match(clue) or _IMAGE_OR_PDF_LINK.match(clue)
    )
