"""Who a server is, and how much memory it has left.

Its id changes with every restart and failover, either of which may have undone an invalidation.
"""

import os
import re
import time
from collections.abc import Callable
from typing import Any

from redis import exceptions

from cache_middleware.store.scripts import Facts, Script

TRUSTED_FOR = 1.0
# The server is often the broker's too, so the cache evicts to leave it a quarter of `maxmemory`.
_CACHE_SHARE = 0.75
FULL_SHARE = 0.8  # from here on, scripts keep nothing that they can do without
# Each process asks again once it has written this share, so that many cannot overrun it together.
_WRITTEN_SHARE = 1 / 1024

_WITNESS = Script("store/witness", when_full=True)
_MOST_TRIES = 256  # enough to find a key on one of some dozens of shards
_ID = re.compile(rb"[0-9a-f]{32,64}")
_FIELDS = re.compile(
    rb"^(master_replid|used_memory|maxmemory|mem_not_counted_for_evict):([0-9a-f]+)\r?$", re.M
)

# Sends commands on one connection, and returns their replies, errors included.
Ask = Callable[..., list[Any]]


class Status:
    """What this process last read about one server."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.trusted_until = 0.0
        self.limit = 0  # its maxmemory
        self._used = self._written = 0
        self._witness_tag = 0

    @property
    def is_old(self) -> bool:
        return time.monotonic() >= self.trusted_until

    def read(self, ask: Ask, key: str) -> None:
        """`key` is any of the cache's. Other threads go on with the old facts meanwhile."""
        self.trusted_until = time.monotonic() + TRUSTED_FOR
        sections = ask(("INFO", "replication"), ("INFO", "memory"))
        fields = dict(_FIELDS.findall(b"\n".join(s for s in sections if isinstance(s, bytes))))
        buffers = int(fields.get(b"mem_not_counted_for_evict", 0))
        self._used = int(fields.get(b"used_memory", 0)) - buffers
        self.limit, self._written = int(fields.get(b"maxmemory", 0)), 0
        id = fields.get(b"master_replid", b"")
        if not (_ID.fullmatch(id) and id.strip(b"0")):
            id = self._witnessed_id(ask, root=key.partition("{")[0])
        self.facts = Facts(id.decode(), 0 < FULL_SHARE * self.limit < self._used)

    def plan_write(self, size: int) -> None:
        self._written += size
        if 0 < _WRITTEN_SHARE * self.limit < self._written:
            self.trusted_until = 0

    def excess(self, size: int) -> int:
        """How many bytes must go before `size` more fit into the cache's share of the memory."""
        return self.limit and max(0, self._used + size - int(_CACHE_SHARE * self.limit))

    def _witnessed_id(self, ask: Ask, root: str) -> bytes:
        """For a server that does not tell its replication id. See lua/witness.lua."""
        for _ in range(_MOST_TRIES):
            key = f"{root}{{server{self._witness_tag}}}:id"
            [reply] = [id] = ask(("GET", key))
            if isinstance(id, exceptions.MovedError):
                self._witness_tag += 1
                continue
            if isinstance(id, bytes) and _ID.fullmatch(id):
                [reply] = ask(("EVALSHA", _WITNESS.compiled(Facts(id.decode())).sha, 1, key))
                if reply == id:
                    return id
            if isinstance(reply, Exception) and not isinstance(reply, exceptions.NoScriptError):
                raise reply
            successor = _WITNESS.compiled(Facts(os.urandom(20).hex()))
            [reply] = ask(("EVAL", successor.source, 1, key, id or ""))
            if isinstance(reply, Exception):
                raise reply
        raise exceptions.ResponseError("the server has no replication id, and keeps no script")
