"""The prefixes of a marked request that are worth warming, each named by a digest."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import msgpack

from cache_middleware.prompt.marking import prefix_ends
from cache_middleware.prompt.models import LIFETIME_SECONDS, Target
from cache_middleware.prompt.request import Path, Request, as_sent, field

_PREFIX_ORDER = ("tools", "toolConfig", "system", "instructions", "messages", "input")
# Whatever sends equal text to another cache at the provider.
_ROUTING_FIELDS = ("prompt_cache_key", "previous_response_id", "conversation")
_BYTES_PER_TOKEN = 4


class Prefix(NamedTuple):
    digest: str
    lifetime_ms: int


def worth_warming(request: Request, target: Target, endpoint: str) -> list[Prefix]:
    """Shortest first. Each adds about the model's minimum, or more, to the one before it."""
    sent = as_sent(request)
    routing = repr([endpoint, target.name, *map(sent.get, _ROUTING_FIELDS)]).encode()
    prefixes, covered = [], 0
    for path, lifetime in prefix_ends(sent, target):
        text = msgpack.packb(list(_sections(sent, path)), default=_plain, unicode_errors="replace")
        if len(text) - covered >= target.model.min_tokens * _BYTES_PER_TOKEN:
            digest = sha256(routing)
            digest.update(text)
            seconds = LIFETIME_SECONDS.get(lifetime, LIFETIME_SECONDS["5m"])
            prefixes.append(Prefix(digest.hexdigest()[:32], seconds * 1000))
            covered = len(text)
    return prefixes


def _sections(request: Request, end: Path) -> Iterator[Any]:
    for name in _PREFIX_ORDER:
        if end and name == end[0]:
            yield _up_to(request.get(name), end[1:])
            return
        yield request.get(name) or None


def _up_to(node: Any, path: Path) -> Any:
    if not path:
        return node
    step = path[0]
    if isinstance(step, str):
        return _up_to(field(node, step), path[1:])
    return [node[:step], _up_to(node[step], path[1:])]


def _plain(value: Any) -> Any:
    """An SDK's object by its fields. Anything else may differ by process, and then never waits."""
    return value.model_dump() if hasattr(type(value), "model_dump") else repr(value)
