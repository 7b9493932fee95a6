"""Reads the server-sent events of a model's stream as they pass."""

import json
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from cache_middleware.prompt.request import elements, field

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_LAST_TYPES = ("response.completed", "response.incomplete", "message_stop")
_ERROR_TYPES = ("error", "response.failed")


def split_events(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole events, and the start of the next."""
    ends = [0, *(match.end() for match in _EVENT_END.finditer(data))]
    return [data[start:end] for start, end in pairwise(ends)], data[ends[-1] :]


def parse_event(event: bytes) -> Any:
    """None for a comment and for the end mark."""
    lines = (line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    try:
        return json.loads(b"\n".join(lines))
    except ValueError:
        return None


class Recording:
    """Keeps a stream, and tells whether it ran to its end.

    It holds back the events from the last one of the answer on. A caller may stop reading
    there, and the reply must be stored by then.
    `observe` sees each event, and says whether the caller is to see it too.
    """

    def __init__(self, choices: int, observe: Callable[[Any], bool]) -> None:
        self._choices, self._observe = choices, observe
        self._events: list[bytes] = []
        self._rest = b""
        self._passed = 0
        self._finished: set[Any] = set()
        self._has_ended = self._has_failed = self._is_closed = False

    def feed(self, data: bytes) -> bytes:
        """Returns what the caller may have now."""
        events, self._rest = split_events(self._rest + data)
        start = self._passed
        for event in events:
            if (parsed := parse_event(event)) is None:
                self._is_closed |= b"[DONE]" in event
            if parsed is None or self._read(parsed):
                self._events.append(event)
            if not self._has_ended:
                self._passed = len(self._events)
        return b"".join(self._events[start : self._passed])

    @property
    def held_back(self) -> bytes:
        return b"".join(self._events[self._passed :]) + self._rest

    @property
    def whole(self) -> bytes | None:
        """None if the stream broke off or reported an error."""
        is_whole = self._has_ended and self._is_closed and not self._has_failed
        return b"".join(self._events) if is_whole else None

    def _read(self, event: Any) -> bool:
        kind, choices = field(event, "type"), elements(field(event, "choices"))
        self._finished.update(field(c, "index") for c in choices if field(c, "finish_reason"))
        self._is_closed |= kind in _LAST_TYPES  # a chat's usage and end mark follow its answer
        self._has_ended |= kind in _LAST_TYPES or len(self._finished) >= self._choices
        self._has_failed |= kind in _ERROR_TYPES or bool(field(event, "error"))
        return self._observe(event)
