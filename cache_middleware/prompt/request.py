"""Reading a provider request, and changing it by copying only what lies on one path."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Request = dict[str, Any]
Path = tuple[str | int, ...]

SYSTEM_ROLES = ("system", "developer")


class UnsafeToMarkError(Exception):
    """A change might make the provider refuse this request. The message says why."""


def field(holder: Any, name: str) -> Any:
    """A field of a dict or of an SDK object, or None."""
    if type(holder) is dict or isinstance(holder, Mapping):
        return holder.get(name)
    return getattr(holder, name, None)


def fields_of(holder: Any) -> Mapping[str, Any]:
    """All fields at once: asking a pydantic model for one that it lacks is slow."""
    if hasattr(holder, "__pydantic_extra__"):
        return {**vars(holder), **(holder.__pydantic_extra__ or {})}
    return holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})


def elements(value: Any) -> Sequence[Any]:
    """The elements of a list. A string, a single object and an absent value have none."""
    if type(value) is list or isinstance(value, list | tuple):
        return value
    if not value or isinstance(value, str | bytes | Mapping):
        return ()
    if isinstance(value, Iterable) and not hasattr(value, "model_dump"):
        raise UnsafeToMarkError(f"reading a {type(value).__name__} may use it up: pass a list")
    return ()


def is_omitted(value: Any) -> bool:
    """Whether this is an SDK's stand-in for an argument that was not passed."""
    return type(value).__name__ in ("Omit", "NotGiven")


def has_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and not value.isspace()


def is_user_turn(message: Any) -> bool:
    return field(message, "role") == "user" and bool(field(message, "content"))


def as_sent(request: Request) -> Request:
    """The request with `extra_body` laid over it, as the SDKs send it."""
    extra_body = request.get("extra_body")
    return {**request, **extra_body} if isinstance(extra_body, Mapping) else request


def count_leading_system_messages(messages: Sequence[Any]) -> int:
    others = (n for n, message in enumerate(messages) if field(message, "role") not in SYSTEM_ROLES)
    return next(others, len(messages))


def is_editable(request: Request, path: Path) -> bool:
    """Whether the path avoids SDK objects and `extra_body`, which both pass through untouched."""
    if path[0] in (request.get("extra_body") or ()):
        return False
    node: Any = request
    for step in path:
        node = node[step]
        is_text_content = isinstance(node, str) and step in ("content", "system")
        if not (is_text_content or isinstance(node, list | tuple | Mapping)):
            return False
    return True


def edited(node: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    """A copy in which the value at the path is `change(value)`. All else is shared."""
    if not path:
        return change(node)
    step = path[0]
    copy: Any = list(node) if isinstance(step, int) else dict(node)
    copy[step] = edited(node[step], path[1:], change)
    return copy


def with_marker(request: Request, path: Path, marker: Request, text_type: str = "text") -> Request:
    """Put a marker on the block at the path. A string there becomes one text block."""

    def mark(block: Any) -> Any:
        if isinstance(block, str):
            return [{"type": text_type, "text": block, **marker}]
        return {**block, **marker}

    marked: Request = edited(request, path, mark)
    return marked


def last_block(content: Any, path: Path, is_eligible: Callable[[Any], bool]) -> Path | None:
    """The path of the last block of this content that can hold a point."""
    if isinstance(content, str):
        return path if has_text(content) else None
    blocks = elements(content)
    for index in reversed(range(len(blocks))):
        if isinstance(blocks[index], Mapping) and is_eligible(blocks[index]):
            return (*path, index)
    return None


def last_system_text(request: Request, name: str, text_type: str = "text") -> Path | None:
    """The path of the last text in the leading system messages of `request[name]`."""

    def is_text(block: Any) -> bool:
        return block.get("type") == text_type and has_text(block.get("text"))

    messages = elements(request.get(name))
    for index in reversed(range(count_leading_system_messages(messages))):
        if path := last_block(field(messages[index], "content"), (name, index, "content"), is_text):
            return path
    return None
