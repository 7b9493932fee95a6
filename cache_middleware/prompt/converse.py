"""Points as `cachePoint` elements between blocks: Bedrock's Converse API."""

from collections.abc import Iterator, Sequence
from typing import Any

from cache_middleware.prompt.models import Target
from cache_middleware.prompt.options import MESSAGES, SYSTEM, TOOLS
from cache_middleware.prompt.points import Point, message_points
from cache_middleware.prompt.request import (
    Path,
    Request,
    edited,
    elements,
    field,
    has_text,
    is_user_turn,
    last_block,
)

_TOOLS_PATH = ("toolConfig", "tools")
_MARKABLE_KINDS = frozenset(
    ("image", "video", "audio", "toolUse", "toolResult", "guardContent", "searchResult")
)


class Converse:
    MARKER = "cachePoint"

    def find(self, request: Request) -> list[Point]:
        lists: list[tuple[int, int, Path, Any]] = [
            (TOOLS, 0, _TOOLS_PATH, _tools(request)),
            (SYSTEM, 0, ("system",), request.get("system")),
        ]
        for index, message in enumerate(elements(request.get("messages"))):
            content = field(message, "content")
            lists.append((MESSAGES, index, ("messages", index, "content"), content))
        return [
            Point(section, message, (*path, index), field(marker, "ttl"))
            for section, message, path, blocks in lists
            for index, block in enumerate(elements(blocks))
            if (marker := field(block, self.MARKER)) is not None
        ]

    def propose(self, request: Request, target: Target, found: list[Point]) -> Iterator[Point]:
        is_nova = target.model.family == "nova"
        held = {point.message for point in found if point.section == MESSAGES}
        messages = elements(request.get("messages"))

        def place_in(index: int) -> Path | None:
            blocks = elements(field(messages[index], "content"))
            path = ("messages", index, "content")
            return last_block(blocks, path, _is_text if is_nova else _is_markable)

        turns = (n for n in reversed(range(len(messages))) if is_user_turn(messages[n]))
        yield from message_points(turns, place_in, held, target)
        marked = {point.section for point in found}
        system = elements(request.get("system"))
        if SYSTEM not in marked and (path := last_block(system, ("system",), _is_text)):
            yield Point(SYSTEM, 0, path)
        if TOOLS not in marked and not is_nova and (tools := _tools(request)):
            yield Point(TOOLS, 0, (*_TOOLS_PATH, len(tools) - 1))

    def add(self, request: Request, path: Path, fields: Request) -> Request:
        after = int(path[-1]) + 1
        point = {self.MARKER: {"type": "default", **fields}}
        marked: Request = edited(
            request, path[:-1], lambda blocks: [*blocks[:after], point, *blocks[after:]]
        )
        return marked


def _tools(request: Request) -> Sequence[Any]:
    return elements(field(request.get("toolConfig"), "tools"))


def _is_text(block: Any) -> bool:
    return has_text(block.get("text"))


def _is_markable(block: Any) -> bool:
    is_pdf = field(block.get("document"), "format") == "pdf"
    return is_pdf or _is_text(block) or not _MARKABLE_KINDS.isdisjoint(block)
