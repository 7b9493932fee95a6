"""Entries that this process has been served, and can ask for again without a lookup in Lua.

The checks of lua/hit.lua then go out as plain reads in one round trip, at half the server's cost.
They need not be atomic: what has stopped vouching for a record never does so again.
"""

import marshal
from dataclasses import dataclass
from typing import Any

from cache_middleware.core import codec
from cache_middleware.store import values
from cache_middleware.store.exchange import Command, pack
from cache_middleware.store.keyspace import Key
from cache_middleware.store.scripts import Facts, Script
from cache_middleware.store.store import Store
from cache_middleware.store.values import Loaded, Stored

_SAME_SERVER = Script("store/same_server", when_full=True)
_MOST_ENTRIES = 4096
# A large value takes longer to fetch and decode than to copy, so the process keeps some.
_SMALLEST_COPY, _MOST_COPIED = 32 * 1024, 16 * 1024 * 1024


@dataclass(slots=True)
class Known:
    stored: Stored  # without its data
    record: dict[str, Any]
    valid_from: bytes
    facts: Facts
    reads: list[bytes] | None = None  # packed when they are first needed
    copy: bytes | None = None  # made here from the value; never bytes from the server
    size: int = 0


class KnownEntries:
    """Nothing here is trusted without the server's word, so it needs no lock and no expiry."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str], Known] = {}
        self._copied = 0

    def add(self, key: Key, entry: Known) -> None:
        # Only then does the value's key vanish when the entry stops being fresh.
        if entry.record["fresh"] == entry.record["expires"]:
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries, self._copied = {}, 0
            self._entries.setdefault((key.namespace.prefix, key.call, key.variant), entry)

    def hit(self, store: Store, key: Key, place: str) -> tuple[Stored, Loaded] | None:
        """None says to look the call up."""
        name = key.namespace.prefix, key.call, key.variant
        if (entry := self._entries.get(name)) is None:
            return None
        reads = entry.reads = entry.reads or _reads(key, entry)
        replies = store.server.read(key.namespace.prefix, entry.facts, reads)
        if replies and replies[0] is not None:  # the server has yet to see the script, or is new
            store.server.run(_SAME_SERVER, key.namespace.prefix, {})
        elif replies and (loaded := self._load(store, key, entry, replies)):
            store.hits.add(
                key, place, entry.stored.serial, entry.valid_from, entry.record.get("credits")
            )
            return entry.stored, loaded
        self._entries.pop(name, None)
        self._copied -= len(entry.copy or b"")
        return None

    def _load(self, store: Store, key: Key, entry: Known, replies: list[Any]) -> Loaded | None:
        if not _vouch_for(entry, replies):
            return None
        reply = replies[-1]
        if entry.copy and reply == 1:
            return Loaded(marshal.loads(entry.copy), entry.size)
        if type(reply) is not bytes:
            return None
        try:
            loaded = values.decoded(store, key, entry.stored, reply)
        except codec.DecodingError:
            return None
        is_worth_copying = _SMALLEST_COPY <= len(reply) <= _MOST_COPIED - self._copied
        if is_worth_copying and not store.cipher.is_on and codec.is_plain(reply):
            entry.size, entry.copy, entry.reads = loaded.size, marshal.dumps(loaded.value), None
            self._copied += len(entry.copy)
        return loaded


def _reads(key: Key, entry: Known) -> list[bytes]:
    prefix, serial = key.namespace.prefix, entry.stored.serial
    commands: list[Command] = [
        ("EVALSHA", _SAME_SERVER, 1, prefix),
        ("HGET", f"{prefix}c:{key.call}", key.variant),
        ("HGET", f"{prefix}book", "floor"),
        *(("ZMSCORE", f"{prefix}t:{tag}", serial, "fence") for tag in entry.record["tags"]),
        ("EXISTS" if entry.copy else "GET", f"{prefix}v:{entry.record['token']}"),
    ]
    return [pack(command, entry.facts) for command in commands]


def _vouch_for(entry: Known, replies: list[Any]) -> bool:
    if replies[1] != entry.stored.serial.encode() or replies[2] != entry.valid_from:
        return False
    return all(type(scores) is list and scores[0] and not scores[1] for scores in replies[3:-1])


known = KnownEntries()
