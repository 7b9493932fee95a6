"""Results that this process has written for a hit, so that the next hit takes one round trip.

Only Redis decides whether the entry still answers. What is kept here merely spares the process
from fetching the value and sending it back.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from cache_middleware.celery.results import Payload
from cache_middleware.core import codec
from cache_middleware.core.codec import EncodingError

_LARGEST_PAYLOAD = 2 * 1024 * 1024  # it passes through Lua, at about a millisecond for each MB
_MOST_BYTES = 32 * 1024 * 1024
_BYTES_BESIDES_PAYLOAD = 600


class Repeat(NamedTuple):
    entry: bytes  # its token
    payload: Payload
    packed_meta: bytes  # so that each result gets objects of its own

    def meta(self, copy: Payload) -> dict[str, Any]:
        meta: dict[str, Any] = codec.decode(self.packed_meta)
        meta["task_id"], meta["date_done"] = copy.id, copy.date_done
        return meta


class Repeats:
    def __init__(self) -> None:
        self._by_call: dict[str, Repeat] = {}
        self._bytes = 0
        self.get = self._by_call.get

    def remember(self, call: str, entry: bytes, payload: Payload, meta: dict[str, Any]) -> None:
        if len(payload.data) > _LARGEST_PAYLOAD:
            return
        if self._bytes > _MOST_BYTES:
            self._by_call.clear()
            self._bytes = 0
        with suppress(EncodingError):
            self._by_call[call] = Repeat(entry, payload, codec.encode(meta))
            self._bytes += 2 * len(payload.data) + _BYTES_BESIDES_PAYLOAD

    def forget(self, call: str) -> None:
        self._by_call.pop(call, None)
