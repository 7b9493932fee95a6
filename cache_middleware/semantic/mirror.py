"""A process's copy of a partition's bit codes. It only proposes: Redis says what is alive."""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cache_middleware.errors import ConfigurationError
from cache_middleware.forks import restart_after_fork
from cache_middleware.semantic.codes import CODE_BITS, Probe

_SIZE_VARIABLE = "TASK_CACHE_MIRROR_MB"
_DEFAULT_MB = "52"  # a million entries, with room to grow

# A member of the index, as store/lua/entries.lua writes it.
MEMBER = np.dtype(
    [
        ("partition", "V12"),
        ("stamp", ">u8"),
        ("serial", ">u8"),
        ("landmark", "<u4"),
        ("code", "<u8", 4),
    ]
)
_ROW_BYTES = 44
_MIRROR_BYTES = 2000  # what one costs while it is empty
_BLOCK_ROWS = 131_072  # bounds a scan's temporaries
_SAMPLE_STEP, _SAMPLE_RANK = 37, 9
_MOST_RANKED = 4096
# Rows whose estimates are this close to the best may truly be nearer, and are proposed too.
_RIVALRY, _MOST_RIVALS = 0.09, 10
_ESTIMATE_ERROR = 0.13  # near a cosine of 0.7, almost three standard deviations

Rows = NDArray[np.intp]


class Mirror:
    """Columns of codes, landmarks and serials, oldest first but for the gaps that were filled."""

    def __init__(self, name: Hashable, max_bytes: int) -> None:
        self.name, self.lock = name, threading.Lock()
        self.counted_bytes = 0
        self._max_rows = (max_bytes - _MIRROR_BYTES) // _ROW_BYTES
        self.reset()

    def reset(self, epoch: bytes = b"", cursor: bytes = b"", expected: int = 0) -> None:
        """Start again, to copy the members after `cursor`."""
        self.size, self.epoch, self.cursor = 0, epoch, cursor
        self.is_partial = False  # it has let its oldest members go
        rows = min(_with_room(expected), self._max_rows)
        types = [np.uint64] * 4 + [np.uint32, np.uint64]
        self._columns: list[NDArray[Any]] = [np.empty(rows, each) for each in types]

    @property
    def footprint(self) -> int:
        return _MIRROR_BYTES + _ROW_BYTES * len(self._columns[0])

    def extend(self, members: bytes, cursor: bytes, *, is_bounded: bool = True) -> None:
        new = np.frombuffer(members, MEMBER)
        if is_bounded and self.size + len(new) > self._max_rows:
            self._let_oldest_go(self.size + len(new) - self._max_rows * 7 // 8)
        start, end = self.size, self.size + len(new)
        for at, values in enumerate([*new["code"].T, new["landmark"], new["serial"]]):
            if len(self._columns[at]) < end:  # one at a time, so that there are never two of all
                self._columns[at] = self._grown(self._columns[at], end)
            self._columns[at][start:end] = values
        self.size, self.cursor = end, cursor

    def remove(self, rows: Sequence[int]) -> None:
        for row in sorted(rows, reverse=True):
            self.size -= 1
            for column in self._columns:
                column[row] = column[self.size]

    def serials(self, rows: Sequence[int]) -> list[str]:
        return list(map(str, self._columns[5].take(rows).tolist())) if rows else []

    def nearest(self, probe: Probe, floor: float, count: int) -> list[int]:
        """About `count` rows that seem nearest, and as many again with the probe's landmark."""
        if not self.size:
            return []
        distances, radius = self._scan(probe), _radius(floor)
        rows = self._best(probe, _shortlist(distances, radius), floor, count)
        if probe.landmark:
            marked = (self._columns[4][: self.size] == probe.landmark).nonzero()[0]
            if len(marked):
                marked = marked[_shortlist(distances[marked], radius)]
                return list({*rows, *self._best(probe, marked, floor, count)})
        return rows

    def has_near(self, probe: Probe, floor: float, newest: int) -> bool:
        return bool((self._scan(probe, max(0, self.size - newest)) <= _radius(floor)).any())

    def _scan(self, probe: Probe, skipped: int = 0) -> NDArray[np.uint8]:
        """Each row's Hamming distance over the first half of the code."""
        first, second = (column[skipped : self.size] for column in self._columns[:2])
        distances, (one, two, *_) = np.empty(len(first), np.uint8), probe.code
        scratch = np.empty(min(len(first), _BLOCK_ROWS), np.uint64)
        for start in range(0, len(first), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            total = distances[block]
            differences = scratch[: len(total)]
            np.bitwise_count(np.bitwise_xor(first[block], one, differences), total)
            total += np.bitwise_count(np.bitwise_xor(second[block], two, differences))
        return distances

    def _best(self, probe: Probe, rows: Rows, floor: float, count: int) -> list[int]:
        if not len(rows):
            return []
        cosines = probe.estimates(np.array([column[rows] for column in self._columns[:4]]))
        order = cosines.argsort()[: -count - _MOST_RIVALS - 1 : -1]
        ranked = cosines[order].tolist()
        near = sum(cosine >= floor - _ESTIMATE_ERROR for cosine in ranked)
        rivals = sum(cosine >= ranked[0] - _RIVALRY for cosine in ranked)
        best: list[int] = rows[order[: min(near, max(count, rivals))]].tolist()
        return best

    def _grown(self, column: NDArray[Any], needed: int) -> NDArray[Any]:
        rows = _with_room(needed)
        grown = np.empty(
            rows if needed > self._max_rows else min(rows, self._max_rows), column.dtype
        )
        grown[: self.size] = column[: self.size]
        return grown

    def _let_oldest_go(self, count: int) -> None:
        count = min(count, self.size)
        for column in self._columns:
            column[: self.size - count] = column[count : self.size]
        self.size, self.is_partial = self.size - count, True


def _with_room(rows: int) -> int:
    return rows + rows // 8


@lru_cache(maxsize=64)
def _radius(floor: float) -> int:
    """The distance over half a code that a vector at cosine `floor` almost never exceeds."""
    bits, share = CODE_BITS // 2, math.acos(min(floor, 0.99)) / math.pi
    return math.ceil(bits * share + 2.5 * math.sqrt(bits * share * (1 - share)))


def _shortlist(distances: NDArray[np.uint8], radius: int) -> Rows:
    """The rows within the radius. In a crowd it shrinks, judged by a sample, to about 400 rows."""
    sample = distances[::_SAMPLE_STEP]
    if len(sample) > _SAMPLE_RANK:
        radius = min(radius, int(np.sort(sample, kind="stable")[_SAMPLE_RANK]))
    rows = (distances <= radius).nonzero()[0]
    if len(rows) > _MOST_RANKED:  # the codes cannot tell these apart, so the newest go first
        rows = rows[::-1]
        rows = rows[distances[rows].argsort(kind="stable")[:_MOST_RANKED]]
    return rows


class Mirrors:
    """All of a process's mirrors. Those used longest ago go when they exceed `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._lock = threading.Lock()
        self._mirrors: OrderedDict[Hashable, Mirror] = OrderedDict()
        self.footprint = 0

    @contextmanager
    def hold(self, name: Hashable) -> Iterator[Mirror]:
        """A partition's mirror, for this thread alone. One that stays unused is not kept."""
        with self._lock:
            if (mirror := self._mirrors.get(name)) is None:
                mirror = self._mirrors[name] = Mirror(name, self.max_bytes)
            self._mirrors.move_to_end(name)
        with mirror.lock:
            try:
                yield mirror
            finally:
                if mirror.footprint != mirror.counted_bytes or not mirror.epoch:
                    self.account(mirror)

    def account(self, mirror: Mirror) -> None:
        with self._lock:
            if self._mirrors.get(mirror.name) is not mirror:
                return
            self.footprint += mirror.footprint - mirror.counted_bytes
            mirror.counted_bytes = mirror.footprint
            if not mirror.epoch or mirror.footprint > self.max_bytes:
                self.footprint -= self._mirrors.pop(mirror.name).counted_bytes
            while self.footprint > self.max_bytes:
                self.footprint -= self._mirrors.popitem(last=False)[1].counted_bytes


def _max_bytes() -> int:
    megabytes = os.environ.get(_SIZE_VARIABLE) or _DEFAULT_MB
    if not megabytes.isdecimal() or int(megabytes) < 1:
        raise ConfigurationError(f"{_SIZE_VARIABLE} must be 1 or more, not {megabytes!r}")
    return int(megabytes) * 1_000_000


mirrors = Mirrors(_max_bytes())
