"""What the whole fleet agrees on: which tasks are switched off, and which versions workers run.

It may live on another shard than a tenant's entries, so each process reads it at most once a
second, and whoever changes it waits that second out.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

_READ = Script("store/read_fleet")
_ANNOUNCE = Script("store/announce", when_full=True)
_TRUSTED_FOR = 1.0


class View(NamedTuple):
    disabled: frozenset[str]
    versions: dict[str, str]
    trusted_until: float


class Fleet:
    def __init__(self, server: Server, prefix: str) -> None:
        self._server, self._prefix = server, prefix
        self._view = View(frozenset(), {}, 0)
        self._started: int | None = None

    @property
    def fresh_view(self) -> View | None:
        """None where `view` needs a round trip."""
        return self._view if time.monotonic() < self._view.trusted_until else None

    def view(self) -> View:
        if (now := time.monotonic()) >= self._view.trusted_until:
            disabled, versions = self._server.run(_READ, self._prefix, {})
            texts = [field.decode(errors="replace") for field in versions]
            self._view = View(
                frozenset(task.decode(errors="replace") for task in disabled),
                dict(zip(texts[::2], texts[1::2], strict=True)),
                now + _TRUSTED_FOR,
            )
        return self._view

    def switch(self, task: str, *, on: bool) -> None:
        """Every process obeys once this returns."""
        self._server.call(
            "SREM" if on else "SADD", self._prefix + "disabled", task, ignore_breaker=True
        )
        time.sleep(_TRUSTED_FOR)

    def announce(self, versions: Mapping[str, str]) -> None:
        """Once a worker's first announcement returns, no caller relies on what it replaced."""
        is_first = self._started is None
        args = {"versions": versions, "started": self._started}
        self._started, replaced = self._server.run(_ANNOUNCE, self._prefix + "versions", args)
        if is_first and replaced:
            time.sleep(_TRUSTED_FOR)
