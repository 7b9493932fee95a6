"""Which rows of a local index are worth reading from Redis: scan a few bytes, then rank by all 32.

A numpy call costs microseconds here however little it does, so there are as few as can be.
"""

import math
from bisect import bisect_left
from itertools import accumulate

import numpy as np

from cache_middleware.semantic.embedding.embedder import Vector
from cache_middleware.semantic.index.codes import CODE_BITS, CODE_BYTES, Bytes, Probe
from cache_middleware.semantic.index.local import LocalIndex, Rows

_BYTES_A_PASS, _MOST_BYTES = 8, 24  # a distance must fit in a byte
# A distance counts chance flips, so these two margins are in square roots of a distance.
_RADIUS_MARGIN, _NEAREST_MARGIN = 2.0, 3.0
_STEEPNESS = 0.68 * CODE_BITS  # makes the tanh of a weight follow the normal distribution
_SAMPLE_STEP = 37
_RANKED_A_CANDIDATE, _MOST_RANKED = 50, 4096
_CROWD = 1200  # ranking this many rows costs about as much as another pass over 100,000
_ESTIMATE_ERROR = 0.13  # near a cosine of 0.7, almost three standard deviations
# How far below the best estimate the nearest row's may lie: further as the best falls short of 1.
_RIVALRY, _RIVALRY_GROWTH = 0.025, 0.25
_FEWEST_SPARES, _MOST_SPARES = 8, 128
_SPARE_CHARACTERS = 128_000  # near texts are about as long as the probe's, and are read whole

_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0)
_SIGNS_OF_BYTES = 2 * _BITS_OF_BYTES.astype(np.float32) - 1
_TABLE_STARTS = 256 * np.arange(CODE_BYTES)[:, None]
_ONES = np.ones(CODE_BYTES, np.float32)


def propose(
    local: LocalIndex, probe: Probe, floor: float, count: int, *, is_thorough: bool
) -> list[int]:
    """The `count` rows that seem nearest and their rivals, and the same among equal numbers.

    A crowd around a text with numbers is mostly that text with other numbers, which cannot be
    served. So only a thorough search sorts it out.
    """
    if not local.size:
        return []
    ranking = _Ranking(local, probe, floor)
    is_rough = bool(probe.numbers_checksum) and not is_thorough
    distances, radius, limit = ranking.scan(count, is_rough=is_rough)
    rows = ranking.best(_within(distances, limit), count, is_rough=is_rough)
    if not probe.numbers_checksum:
        return rows
    marked = local.rows_with(probe.numbers_checksum)
    if len(marked) <= count:
        return list({*rows, *marked.tolist()})
    distances = distances[marked]
    marked = marked[_within(distances, _limit(distances, radius, count)[0])]
    return list({*rows, *ranking.best(marked, count)})


def propose_newest(local: LocalIndex, probe: Probe, floor: float, newest: int) -> list[int]:
    """All of the last rows that may lie at cosine `floor` or more."""
    if not newest:
        return []
    rows = np.arange(max(0, local.size - newest), local.size)
    return _Ranking(local, probe, floor).best(rows, newest)


class _Ranking:
    def __init__(self, local: LocalIndex, probe: Probe, floor: float) -> None:
        self._local, self._probe, self._floor = local, probe, floor
        projection = probe.projection.reshape(CODE_BYTES, 8)
        self._signs = np.sign(projection)
        # A bit weighs by how sure the probe is of it. The weights' sizes add up to 1.
        self._weights: Vector = projection / (np.vdot(projection, self._signs) or 1)

    def scan(self, count: int, *, is_rough: bool) -> tuple[Bytes, int, int]:
        """Hamming distances over the most telling bytes, the floor's radius, and a limit to rank.

        A bit tells most if near vectors share it and the index's other rows do not. Where too
        many rows remain within the limit, further bytes are read.
        """
        local, signs, floor = self._local, self._signs, min(self._floor, 0.99)
        # Each sign's mean over all vectors at the floor.
        means = np.tanh(self._weights * (_STEEPNESS * floor / math.sqrt(1 - floor**2)))
        order = np.vecdot(means, local.balance - signs).argsort().tolist()
        agreements = np.vecdot(means, signs).tolist()
        distances, flips = np.zeros(local.size, np.uint8), 0.0
        for start in range(0, _MOST_BYTES, _BYTES_A_PASS):
            columns = order[start : start + _BYTES_A_PASS]
            local.add_distances(distances, self._probe.code, columns)
            flips += sum([8 - agreements[at] for at in columns]) / 2
            radius = int(flips + _RADIUS_MARGIN * math.sqrt(flips))
            limit, rows_within = _limit(distances, radius, count, is_rough=is_rough)
            if rows_within < _CROWD:
                break
        return distances, radius, limit

    def best(self, rows: Rows, count: int, *, is_rough: bool = False) -> list[int]:
        """The `count` with the highest estimated cosines, and spares that may truly be nearer."""
        if not len(rows):
            return []
        table = self._weights @ _SIGNS_OF_BYTES  # what each value of each byte adds to an estimate
        estimates = _ONES @ table.take(self._local.codes(rows) + _TABLE_STARTS)
        spares = (
            0 if is_rough else min(_MOST_SPARES, _SPARE_CHARACTERS // (len(self._probe.text) + 1))
        )
        order = estimates.argsort()[-count - max(spares, _FEWEST_SPARES) :]
        rising = estimates.take(order).tolist()
        rivalry = _RIVALRY + _RIVALRY_GROWTH * (1 - rising[-1])
        first = min(bisect_left(rising, rising[-1] - rivalry), len(rising) - count - _FEWEST_SPARES)
        first = max(first, bisect_left(rising, self._floor - _ESTIMATE_ERROR))
        best: list[int] = rows.take(order[first:]).tolist()
        return best


def _limit(distances: Bytes, radius: int, count: int, *, is_rough: bool = False) -> tuple[int, int]:
    """The greatest distance that is worth ranking, and about how many rows lie within it."""
    least = int(distances.min())
    sampled = np.bincount(distances[::_SAMPLE_STEP], minlength=radius + 1)[: radius + 1]
    within = list(accumulate(sampled.tolist()))
    rivals = least if is_rough else int(least + _NEAREST_MARGIN * math.sqrt(least + 2))
    enough = bisect_left(within, count * _RANKED_A_CANDIDATE / _SAMPLE_STEP)
    limit = min(radius, max(rivals, enough))
    return limit, within[limit] * _SAMPLE_STEP


def _within(distances: Bytes, limit: int) -> Rows:
    rows = (distances <= limit).nonzero()[0]
    if len(rows) > _MOST_RANKED:  # the codes cannot tell these apart, so the newest go first
        rows = rows[::-1]
        rows = rows[distances[rows].argsort(kind="stable")[:_MOST_RANKED]]
    return rows
