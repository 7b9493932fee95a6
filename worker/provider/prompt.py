"""A request as every provider sees it, whatever its wire format: blocks, some with a point."""

import json
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

MAX_POINTS = 4
CHARACTERS_PER_TOKEN = 4


class RejectedError(Exception):
    """The real provider would answer this request with HTTP 400."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RejectedError(complaint)


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def as_blocks(content: Any, text_type: str = "text") -> list[Json]:
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content or []


@dataclass
class Prompt:
    model: str
    blocks: list[str] = field(default_factory=list)
    points: list[tuple[int, str]] = field(default_factory=list)  # (blocks covered, lifetime)
    question: str = ""
    routing_key: str | None = None
    caches_every_prefix: bool = False

    def add(self, role: str, block: Json, *, marker: str | None = None) -> None:
        """Append a block. Its marker is no part of the prefix."""
        content = {name: value for name, value in block.items() if name != marker}
        self.blocks.append(json.dumps([role, content], sort_keys=True, default=repr))
        if role == "user" and "text" in block:
            self.question = block["text"]

    def mark(self, lifetime: str) -> None:
        self.points.append((len(self.blocks), lifetime))

    def check_claude_points(self) -> None:
        lifetimes = [lifetime for _, lifetime in self.points]
        require(len(lifetimes) <= MAX_POINTS, f"at most 4 cache points, found {len(lifetimes)}")
        require(set(lifetimes) <= {"5m", "1h"}, "ttl must be 5m or 1h")
        require(lifetimes == sorted(lifetimes), "a 1h cache point must not follow a 5m one")
