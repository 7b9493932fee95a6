"""What workers say of themselves: their queues, and the version of each task."""

import json
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from cache_middleware.keys.versions import Version
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

_POST = Script("store/post_report", when_full=True)


class Report(NamedTuple):
    keyspace: str
    queues: list[str]
    tasks: dict[str, Version | None]  # None for a task that is not cached

    @classmethod
    def parse(cls, fields: Any) -> "Report":
        """From what JSON has made of one. Raises TypeError or ValueError."""
        keyspace, queues, tasks = fields
        versions = {task: each and Version(*each) for task, each in dict(tasks).items()}
        return cls(keyspace, list(queues), versions)

    def differing_settings(self, other: "Report") -> set[str]:
        """Why two workers that share a queue and run the same code share no entries."""
        found = set()
        are_peers = self.keyspace == other.keyspace and set(self.queues) & set(other.queues)
        for task in self.tasks if are_peers else ():
            ours, theirs = self.tasks[task], other.tasks.get(task)
            if ours and theirs and ours.code == theirs.code and ours.digest != theirs.digest:
                found |= {name for name, _ in ours.settings.items() ^ theirs.settings.items()}
        return found


class Reports:
    """The reports under one key, which must have a hash tag. Each lapses unless posted again."""

    def __init__(self, server: Server, key: str, lifetime: float) -> None:
        self._server, self._key, self._lifetime = server, key, lifetime
        self._known: dict[bytes, Report] = {}

    def post(self, report: Report) -> bool:
        """Whether it is new, and stands beside others."""
        text = json.dumps(report, sort_keys=True)
        id, lifetime = sha256(text.encode()).hexdigest()[:32], round(self._lifetime * 1000)
        args = {"id": id, "text": text, "lifetime": lifetime}
        return bool(self._server.run(_POST, self._key, args))

    def read(self) -> list[Report]:
        """Also those that have lapsed since the last was posted."""
        return self.with_ids(self._server.call("ZRANGE", self._key, 0, -1))

    def with_ids(self, ids: Iterable[bytes]) -> list[Report]:
        """Only a report that is new to this process takes a round trip."""
        known = {id: self._known.get(id) for id in ids}
        if new := [id for id, report in known.items() if report is None]:
            texts = self._server.call("HMGET", f"{self._key}:text", *new)
            for id, text in zip(new, texts, strict=True):
                with suppress(TypeError, ValueError):  # evicted, or junk
                    known[id] = Report.parse(json.loads(text))
        self._known = {id: report for id, report in known.items() if report}
        return list(self._known.values())
