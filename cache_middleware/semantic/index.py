"""Finds the entries whose vectors are nearest. Redis is the truth; a mirror only proposes."""

import time
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from cache_middleware.semantic.codes import CODES_VERSION, Probe
from cache_middleware.semantic.matching import RULES_VERSION
from cache_middleware.semantic.mirror import MEMBER, Mirror, mirrors
from cache_middleware.store.keyspace import Space
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning, Store

_SEARCH = Script("semantic/search", when_full=True)
_FORGET = Script("semantic/forget", when_full=True)

_MODEL_BYTES, _ID_BYTES = 4, 12
_ROUNDING = 0.002  # by how much a stored vector's cosine may be off
_TEXT_HEAD = 2048  # the rest of a longer text goes around Lua
_NEWS = 64  # as in search.lua
_PAGE = 4000
_MOST_PROPOSED = 128
_ROWS_PER_DROP = 50
# A lookup that has not caught up by then decides on what it has, and the next one goes on.
_PATIENCE = 2.0


class Partition(NamedTuple):
    """The entries that may answer one another.

    `scope` digests the call without its text, and is what an invalidation names. `id` digests the
    model, and then the model with everything else that must be identical.
    """

    space: Space
    scope: str
    id: bytes

    @classmethod
    def of(cls, space: Space, scope: str, model: bytes, *identical: str) -> "Partition":
        rest = sha256(model + " ".join(identical).encode()).digest()
        return cls(space, scope, (model[:_MODEL_BYTES] + rest)[:_ID_BYTES])

    def has_model(self, model: bytes) -> bool:
        return self.id.startswith(model[:_MODEL_BYTES])

    def meaning(self, probe: Probe) -> Meaning:
        return Meaning(self.scope, self.id, probe.sketch() + probe.stored())

    @property
    def key(self) -> str:
        return f"{self.space.prefix}m:{self.scope}"


class Candidate(NamedTuple):
    serial: str
    text: str
    similarity: float


def model_id(embedder: str, width: int) -> bytes:
    return sha256(repr((embedder, width, RULES_VERSION, CODES_VERSION)).encode()).digest()


class Index:
    """Every method raises CacheUnavailableError. An invalidation must `insist`."""

    def __init__(self, store: Store, *, insist: bool = False) -> None:
        self._store, self._insist = store, insist

    def search(
        self, partition: Partition, probe: Probe, floor: float, count: int
    ) -> list[Candidate]:
        """The `count` nearest at cosine `floor` or more, and any with the probe's landmark."""
        with mirrors.hold((self._store.server, partition)) as mirror:
            if self._insist and mirror.is_partial:
                mirror.reset()
            entries = self._gather(mirror, partition, probe, floor, count)
        width = len(probe.vector)
        entries = {serial: head for serial, head in entries.items() if len(head) > width}
        if not entries:
            return []
        cosines = probe.similarities(b"".join([head[:width] for head in entries.values()]))
        candidates = []
        for rank, (cosine, serial) in enumerate(sorted(zip(cosines, entries, strict=True))[::-1]):
            if cosine < floor - _ROUNDING or (rank == count and not probe.landmark):
                break
            text = self._text(partition, serial, entries[serial], width)
            if text and (rank < count or probe.shares_landmark(text)):
                candidates.append(Candidate(serial, text, min(cosine, 1.0)))
        return candidates

    def partitions(self, space: Space, scope: str) -> Iterator[Partition]:
        """Those of every version, `vary` value and model."""
        partition, start = Partition(space, scope, b""), b"-"
        while first := self._members(partition.key, start, b"+", 1):
            partition = partition._replace(id=first[0][:_ID_BYTES])
            yield partition
            start = b"(" + partition.id + b"\xff"

    def drop(self, partition: Partition, candidates: list[Candidate]) -> int:
        """Returns how many could still answer."""
        serials = [candidate.serial for candidate in candidates]
        batches = (
            serials[at : at + _ROWS_PER_DROP] for at in range(0, len(serials), _ROWS_PER_DROP)
        )
        return sum(self._run(_FORGET, partition, {"serials": batch})[0] for batch in batches)

    def drop_all(self, partition: Partition) -> int:
        total, more = 0, True
        while more:
            entries, more = self._run(_FORGET, partition, {})
            total += entries
        return total

    def _gather(
        self, mirror: Mirror, partition: Partition, probe: Probe, floor: float, count: int
    ) -> dict[str, bytes]:
        """Vectors and texts by serial. One round trip, unless a stale mirror matters."""
        deadline = float("inf") if self._insist else time.monotonic() + _PATIENCE
        last, wanted, has_caught_up = str(len(probe.vector) + _TEXT_HEAD - 1), count, False
        while True:
            rows = mirror.nearest(probe, floor, wanted)
            serials = mirror.serials(rows)
            args = {
                "epoch": mirror.epoch,
                "cursor": mirror.cursor,
                "serials": serials,
                "last": last,
            }
            size, epoch, news, *heads = self._run(_SEARCH, partition, args)
            if epoch is None:
                mirror.reset()
                return dict(zip(map(bytes.decode, news), heads, strict=True))
            if epoch != mirror.epoch:
                mirror.reset(epoch, news, size)
                mirrors.account(mirror)  # others make room before this one fills
                self._catch_up(mirror, partition, deadline)
            elif mirror.size > size + size // 4 + _NEWS:  # too many of its members have gone
                mirror.reset()
            else:
                if gone := [row for row, head in zip(rows, heads, strict=True) if not head]:
                    mirror.remove(gone)
                    wanted = max(wanted, min(2 * wanted, _MOST_PROPOSED))
                is_near = self._take_news(mirror, partition, news, probe, floor, deadline)
                # What joined after the first round trip is younger than this lookup.
                if not (gone or (is_near and not has_caught_up)) or time.monotonic() > deadline:
                    return dict(zip(serials, heads, strict=True))
            has_caught_up = True

    def _take_news(
        self,
        mirror: Mirror,
        partition: Partition,
        news: list[bytes],
        probe: Probe,
        floor: float,
        deadline: float,
    ) -> bool:
        """Returns whether any of the new members may be near."""
        if not news:
            return False
        self._extend(mirror, news)
        if len(news) < _NEWS:
            return mirror.has_near(probe, floor, newest=len(news))
        self._catch_up(mirror, partition, deadline)
        return True

    def _catch_up(self, mirror: Mirror, partition: Partition, deadline: float) -> None:
        stop = b"(" + partition.id + b"\xff"
        while time.monotonic() < deadline:
            page = self._members(partition.key, b"(" + mirror.cursor, stop, _PAGE)
            if page:
                self._extend(mirror, page)
            if len(page) < _PAGE:
                return

    def _extend(self, mirror: Mirror, members: list[bytes]) -> None:
        whole = [member for member in members if len(member) == MEMBER.itemsize]
        mirror.extend(b"".join(whole), members[-1], is_bounded=not self._insist)

    def _text(self, partition: Partition, serial: str, head: bytes, width: int) -> str | None:
        if len(text := head[width:]) == _TEXT_HEAD:
            key = f"{partition.space.prefix}e:{serial}"
            text = self._store.server.call("GETRANGE", key, width, -1, insist=self._insist)
        try:
            return text.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            return None

    def _members(self, key: str, start: bytes, stop: bytes, most: int) -> list[bytes]:
        command = "ZRANGEBYLEX", key, start, stop, "LIMIT", 0, most
        members: list[bytes] = self._store.server.call(*command, insist=self._insist)
        return members

    def _run(self, script: Script, partition: Partition, args: dict[str, Any]) -> list[Any]:
        args["scope"], args["partition"] = partition.scope, partition.id
        return self._store.run(script, partition.space, args, insist=self._insist)
