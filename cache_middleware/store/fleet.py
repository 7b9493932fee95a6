"""What the fleet agrees on: the tasks that are off, the workers' versions, and the key in use.

It may live on another shard than a tenant's entries, so each process reads it at most once a
second, and whoever changes it waits that second out.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError, ConfigurationError
from cache_middleware.keys.versions import Version
from cache_middleware.store.owed import PATIENCE
from cache_middleware.store.reports import Report, Reports
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

_READ = Script("store/read_fleet")
_ANNOUNCE = Script("store/announce", when_full=True)
_TRUSTED_FOR = 1.0
_SILENT_AFTER = 15.0  # as in announce.lua
# What a process needs to deliver what it owes: a connection's timeout, and the next try.
_HEAD_START = 2.0


class View(NamedTuple):
    disabled: frozenset[str]
    versions: dict[str, str]  # those of the youngest worker, which outlast it
    reports: list[Report]  # of live workers
    trusted_until: float
    has_key: bool = True  # whether this process can read what the fleet encrypts
    is_just_back: bool = False  # after an outage so long that a write may not have waited it out

    def version_for(self, task: str, queue: str | None, ours: Version) -> str | None:
        """The version that a queued call would run under. None if only a worker can tell."""
        found = None
        for report in self.reports:
            if queue in report.queues and task in report.tasks:
                theirs = report.tasks[task]
                if not theirs or theirs.code != ours.code or found not in (None, theirs.digest):
                    return None
                found = theirs.digest
        if found is None and self.versions.get(task, ours.digest) == ours.digest:
            return ours.digest
        return found


class Fleet:
    def __init__(self, server: Server, prefix: str, key_ids: Sequence[str] = ()) -> None:
        self._server, self._prefix, self._key_ids = server, prefix, key_ids
        self._has_named_key = False
        self._view = View(frozenset(), {}, [], 0)
        self._reports = Reports(server, prefix + "reports", _SILENT_AFTER)
        self._started: int | None = None

    @property
    def fresh_view(self) -> View | None:
        """None where `view` needs a round trip."""
        return self._view if time.monotonic() < self._view.trusted_until else None

    def view(self) -> View:
        if (now := time.monotonic()) >= self._view.trusted_until:
            disabled, versions, ids, key_id = self._server.run(_READ, self._prefix, {})
            texts = [field.decode(errors="replace") for field in versions]
            self._view = View(
                frozenset(task.decode(errors="replace") for task in disabled),
                dict(zip(texts[::2], texts[1::2], strict=True)),
                self._reports.with_ids(ids),
                now + _TRUSTED_FOR,
                self._join_encryption(key_id and key_id.decode(errors="replace")),
                self._is_just_back(now),
            )
        return self._view

    def check_key(self) -> None:
        """For start-up: raises ConfigurationError. A server that is down raises nothing."""
        with suppress(CacheUnavailableError):
            if not self.view().has_key:
                raise ConfigurationError(
                    "the cache is encrypted with a key that is not among this process's "
                    "encryption_keys: add it. To give that key up with all its entries, stop "
                    f"the processes that use it and delete {self._prefix}encryption_key in Redis"
                )

    def switch(self, task: str, *, on: bool) -> None:
        """Every process obeys once this returns."""
        self._server.call(
            "SREM" if on else "SADD", self._prefix + "disabled", task, ignore_breaker=True
        )
        time.sleep(_TRUSTED_FOR)

    def announce(self, report: Report) -> None:
        """Once a worker's first announcement returns, no caller relies on what it replaced."""
        is_first = self._started is None
        versions = {task: each.digest if each else "" for task, each in report.tasks.items()}
        is_news = self._reports.post(report)
        args = {"versions": versions, "started": self._started}
        self._started, replaced = self._server.run(_ANNOUNCE, self._prefix + "versions", args)
        if is_first and (replaced or is_news):
            time.sleep(_TRUSTED_FOR)

    def _is_just_back(self, now: float) -> bool:
        back_at, last_answer = self._server.breaker.back_at, self._view.trusted_until - _TRUSTED_FOR
        was_long = self._view.is_just_back or back_at - last_answer >= PATIENCE
        return was_long and now < back_at + _HEAD_START

    def _join_encryption(self, in_use: str | None) -> bool:
        """Whether this process has the key in use. If so, its first key becomes that one.

        That happens once in a process, so that a rolling deploy ends on the new release's.
        """
        if in_use is not None and in_use not in self._key_ids:
            return False
        if self._key_ids and (in_use is None or not self._has_named_key):
            with suppress(CacheUnavailableError):  # a full server can still serve hits
                self._server.call("SET", self._prefix + "encryption_key", self._key_ids[0])
                self._has_named_key = True
        return True
