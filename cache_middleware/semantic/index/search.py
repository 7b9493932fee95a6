"""Finds the entries whose vectors are nearest. Redis is the truth; a local index proposes."""

import time
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from cache_middleware.semantic.index.codes import CODES_VERSION, Probe
from cache_middleware.semantic.index.local import MEMBER, LocalIndex, local_indexes
from cache_middleware.semantic.index.proposals import propose, propose_newest
from cache_middleware.semantic.matching import RULES_VERSION
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import KeysToRead
from cache_middleware.store.store import Meaning, Store
from cache_middleware.store.texts import load_text

_SEARCH = Script("semantic/search", when_full=True)
_FORGET = Script("semantic/forget", when_full=True)

_MODEL_BYTES, _ID_BYTES = 4, 12
_ROUNDING = 0.002  # by how much a stored vector's cosine may be off
_TEXT_HEAD = 2048  # a longer text goes around Lua
_NEWS = 64  # as in search.lua
_PAGE = 4000
_MOST_PROPOSED = 128
_ROWS_PER_DROP = 50
# An invalidation looks below the floor: other processes scan other bytes, and may find by luck.
_INVALIDATION_FLOOR = 0.75
# A lookup that has not caught up by then decides on what it has, and the next one goes on.
_PATIENCE = 2.0

Entries = dict[int, bytes]  # vectors and texts by serial


class Partition(NamedTuple):
    """The entries that may answer one another.

    `scope` digests the call without its text, and is what an invalidation names. `id` digests the
    model, and then the model with everything else that must be identical.
    """

    namespace: Namespace
    scope: str
    id: bytes

    @classmethod
    def of(cls, namespace: Namespace, scope: str, model: bytes, *identical: str) -> "Partition":
        rest = sha256(model + " ".join(identical).encode()).digest()
        return cls(namespace, scope, (model[:_MODEL_BYTES] + rest)[:_ID_BYTES])

    @property
    def model(self) -> bytes:
        return self.id[:_MODEL_BYTES]

    def has_model(self, model: bytes) -> bool:
        return model.startswith(self.model)

    def meaning(self, probe: Probe) -> Meaning:
        stored, width = probe.stored(), len(probe.vector)
        return Meaning(self.scope, self.id, probe.sketch(), stored[:width], stored[width:])

    @property
    def key(self) -> str:
        return f"{self.namespace.prefix}m:{self.scope}"

    def entry_keys(self, serials: list[int]) -> list[str]:
        """Each holds an entry's vector and text, and goes with the entry."""
        prefix = f"{self.namespace.prefix}e:"
        return [f"{prefix}{serial}" for serial in serials]


class Candidate(NamedTuple):
    serial: str
    text: str
    similarity: float
    entry: tuple[str, str] | None = None  # as in `StoredText`; only with encryption


class _Report(NamedTuple):
    """What one round trip has told. See search.lua."""

    size: int
    epoch: bytes | None
    news: Any
    entries: Entries  # those proposed that are still there
    gone: list[int]  # the rows of the others


def model_id(embedder: str, width: int) -> bytes:
    return sha256(repr((embedder, width, RULES_VERSION, CODES_VERSION)).encode()).digest()


class Index:
    """Every method raises CacheUnavailableError. An invalidation must `ignore_breaker`."""

    def __init__(self, store: Store, *, ignore_breaker: bool = False) -> None:
        self._store, self._ignore_breaker = store, ignore_breaker

    def search(
        self, partition: Partition, probe: Probe, floor: float, count: int, task: str = ""
    ) -> list[Candidate]:
        """The `count` nearest at cosine `floor` or more, and any with the probe's numbers."""
        with local_indexes.hold((self._store.server, partition)) as local:
            if self._ignore_breaker and local.is_partial:
                local.reset()
            reach = floor * _INVALIDATION_FLOOR if self._ignore_breaker else floor
            entries = self._gather(local, partition, probe, reach, count)
        found, owners = len(entries), self._open_texts(partition, probe, entries, task)
        if self._ignore_breaker and len(entries) < found:  # they may have hidden others
            return self.search(partition, probe, floor, count)
        if not entries:
            return []
        cosines = probe.similarities(list(entries.values()))
        ranked = sorted(zip(cosines, entries, strict=True), reverse=True)
        further = ranked[count:] if probe.numbers_checksum else []
        marked = [each for each in further if probe.has_same_numbers(entries[each[1]])]
        return [
            Candidate(str(serial), text, min(cosine, 1.0), owners.get(serial))
            for cosine, serial in ranked[:count] + marked
            if cosine >= floor - _ROUNDING and (text := probe.text_of(entries[serial]))
        ]

    def partitions(self, namespace: Namespace, scope: str) -> Iterator[Partition]:
        """Those of every version, `vary` value and model."""
        partition, start = Partition(namespace, scope, b""), b"-"
        while first := self._members(partition.key, start, b"+", 1):
            partition = partition._replace(id=first[0][:_ID_BYTES])
            yield partition
            start = b"(" + partition.id + b"\xff"

    def tagged(self, partition: Partition, tag: str) -> set[str]:
        """The serials of the entries with a tag."""
        command = "ZRANGE", f"{partition.namespace.prefix}t:{tag}", 0, -1
        serials = self._store.server.call(*command, ignore_breaker=self._ignore_breaker)
        return {serial.decode() for serial in serials}

    def drop(self, partition: Partition, serials: list[str]) -> int:
        """Returns how many could still answer."""
        batches = (
            serials[at : at + _ROWS_PER_DROP] for at in range(0, len(serials), _ROWS_PER_DROP)
        )
        return sum(self._run(_FORGET, partition, {"serials": batch})[0] for batch in batches)

    def drop_all(self, partition: Partition, spare: str | None = None) -> int:
        total, more = 0, True
        while more:
            entries, more = self._run(_FORGET, partition, {"spare": spare})
            total += entries
        return total

    def _open_texts(
        self, partition: Partition, probe: Probe, entries: Entries, task: str
    ) -> dict[int, tuple[str, str] | None]:
        """Decrypts the entries' texts in place, and returns which entry each says that it is of.

        One that cannot be read is dropped, so that it hides no other and outlives no invalidation.
        """
        store, width, owners = self._store, len(probe.vector), {}
        if store.cipher.is_on or self._ignore_breaker:
            for serial, stored in list(entries.items()):
                if opened := load_text(store, *partition, stored[:width], stored[width:]):
                    entries[serial], owners[serial] = stored[:width] + opened.text, opened.entry
                    continue
                del entries[serial]
                self._run(_FORGET, partition, {"serials": [str(serial)]})
                if task:
                    store.counter.note(partition.namespace, task, "corrupt", "a semantic text")
        return owners

    def _gather(
        self, local: LocalIndex, partition: Partition, probe: Probe, floor: float, count: int
    ) -> Entries:
        """One round trip, unless the local index is too far behind."""
        deadline = float("inf") if self._ignore_breaker else time.monotonic() + _PATIENCE
        wanted, has_caught_up = count, False
        while True:
            size, epoch, news, entries, gone = self._ask(local, partition, probe, floor, wanted)
            if epoch is None:
                if local.epoch:
                    local.reset()
                return self._completed(partition, probe, news)
            if epoch != local.epoch:
                local.reset(epoch, news, size)
                local_indexes.account(local)  # others make room before this one fills
                self._catch_up(local, partition, deadline)
            elif local.size > size + size // 4 + _NEWS:  # too many of its members have gone
                local.reset()
            else:
                if gone:
                    local.remove(gone)
                    wanted = max(wanted, min(2 * wanted, _MOST_PROPOSED))
                self._extend(local, news)
                if is_behind := len(news) == _NEWS:
                    self._catch_up(local, partition, deadline)
                # What joined after the first round trip is younger than this lookup.
                if not (gone or (is_behind and not has_caught_up)) or time.monotonic() > deadline:
                    near = propose_newest(local, probe, floor, len(news))
                    return entries | self._read(partition, local.serials(near))
            has_caught_up = True

    def _ask(
        self, local: LocalIndex, partition: Partition, probe: Probe, floor: float, count: int
    ) -> _Report:
        """Scans while the server runs the script, and reads what is proposed in the same trip."""
        rows: list[int] = []
        serials: list[int] = []

        def proposed_keys() -> list[str]:
            rows[:] = propose(local, probe, floor, count, is_thorough=self._ignore_breaker)
            serials[:] = local.serials(rows)
            return partition.entry_keys(serials)

        args = {"epoch": local.epoch, "cursor": local.cursor, "head_bytes": _head_bytes(probe)}
        size, epoch, news, *read = self._run(_SEARCH, partition, args, then=proposed_keys)
        stored = read[0] if rows else []
        gone = [] if all(stored) else [r for r, each in zip(rows, stored, strict=True) if not each]
        return _Report(size, epoch, news, _present(serials, stored), gone)

    def _completed(self, partition: Partition, probe: Probe, pairs: list[list[bytes]]) -> Entries:
        """A small partition's entries, of which the script has cut the long ones."""
        heads = {int(serial): head for serial, head in pairs if head}
        cut = [serial for serial, head in heads.items() if len(head) == _head_bytes(probe)]
        whole = {serial: head for serial, head in heads.items() if serial not in cut}
        return whole | self._read(partition, cut)

    def _catch_up(self, local: LocalIndex, partition: Partition, deadline: float) -> None:
        stop = b"(" + partition.id + b"\xff"
        while time.monotonic() < deadline:
            page = self._members(partition.key, b"(" + local.cursor, stop, _PAGE)
            self._extend(local, page)
            if len(page) < _PAGE:
                return

    def _extend(self, local: LocalIndex, members: list[bytes]) -> None:
        if members:
            whole = [member for member in members if len(member) == MEMBER.itemsize]
            local.extend(b"".join(whole), members[-1], is_bounded=not self._ignore_breaker)

    def _read(self, partition: Partition, serials: list[int]) -> Entries:
        if not serials:
            return {}
        keys = partition.entry_keys(serials)
        return _present(
            serials, self._store.server.call("MGET", *keys, ignore_breaker=self._ignore_breaker)
        )

    def _members(self, key: str, start: bytes, stop: bytes, most: int) -> list[bytes]:
        command = "ZRANGEBYLEX", key, start, stop, "LIMIT", 0, most
        members: list[bytes] = self._store.server.call(
            *command, ignore_breaker=self._ignore_breaker
        )
        return members

    def _run(
        self,
        script: Script,
        partition: Partition,
        args: dict[str, Any],
        then: KeysToRead | None = None,
    ) -> list[Any]:
        args["scope"], args["partition"] = partition.scope, partition.id
        return self._store.run(
            script, partition.namespace, args, ignore_breaker=self._ignore_breaker, then=then
        )


def _head_bytes(probe: Probe) -> int:
    return len(probe.vector) + _TEXT_HEAD


def _present(serials: list[int], stored: list[bytes | None]) -> Entries:
    return {serial: each for serial, each in zip(serials, stored, strict=True) if each}
