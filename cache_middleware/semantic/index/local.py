"""A process's copy of a partition's bit codes. It only proposes: Redis says what is alive."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.index.codes import CODE_BYTES, Bytes
from cache_middleware.semantic.index.copies import LocalCopies, LocalCopy

_SIZE_VARIABLE = "TASK_CACHE_MIRROR_MB"
_DEFAULT_MB = "52"  # a million entries, with room to grow

# A member of the index, as store/lua/entries.lua writes it.
MEMBER = np.dtype(
    [
        ("partition", "V12"),
        ("stamp", ">u8"),
        ("serial", ">u8"),
        ("numbers", "<u4"),
        ("code", "u1", (4, 8)),
    ]
)
_ROW_BYTES = 44
_EMPTY_BYTES = 3000  # what one costs while it is empty
_BLOCK_ROWS = 131_072  # a scan's temporaries stay in the processor's cache
_BALANCE_SAMPLE = 128
_NUMBERS, _SERIALS = 4, 5  # among the arrays, after the four words of the code

Rows = NDArray[np.intp]


class LocalIndex(LocalCopy):
    """Rows of a code, a checksum of numbers and a serial, roughly oldest first.

    Each byte of the codes is a column of its own, so that a scan reads only those that it wants.
    """

    def __init__(self, name: Hashable, max_bytes: int) -> None:
        super().__init__(name, max_bytes)
        self._max_rows = (max_bytes - _EMPTY_BYTES) // _ROW_BYTES
        self.reset()

    def reset(self, epoch: bytes = b"", cursor: bytes = b"", expected: int = 0) -> None:
        """Start again, to copy the members after `cursor`."""
        self.size, self.epoch, self.cursor = 0, epoch, cursor
        self.is_partial = False  # it has let its oldest members go
        # For each bit of each byte: about -1 where no row has it set, and 1 where all have.
        self.balance = np.zeros((CODE_BYTES, 8), np.float32)
        rows = min(_with_room(expected), self._max_rows)
        self._arrays: list[NDArray[Any]] = [np.empty((8, rows), np.uint8) for _ in range(4)]
        self._arrays += [np.empty(rows, np.uint32), np.empty(rows, np.uint64)]

    @property
    def footprint(self) -> int:
        return _EMPTY_BYTES + _ROW_BYTES * len(self._arrays[_SERIALS])

    def extend(self, members: bytes, cursor: bytes, *, is_bounded: bool = True) -> None:
        new = np.frombuffer(members, MEMBER)
        if is_bounded and self.size + len(new) > self._max_rows:
            self._let_oldest_go(self.size + len(new) - self._max_rows * 7 // 8)
        start, end = self.size, self.size + len(new)
        words = new["code"].transpose(1, 2, 0)
        for at, values in enumerate([*words, new["numbers"], new["serial"]]):
            if self._arrays[at].shape[-1] < end:  # one at a time, so there are never two of all
                self._arrays[at] = self._grown(self._arrays[at], end)
            self._arrays[at][..., start:end] = values
        self.size, self.cursor = end, cursor
        if len(new):
            bits = np.unpackbits(new["code"][:: len(new) // _BALANCE_SAMPLE + 1])
            balance = 2 * bits.reshape(-1, CODE_BYTES, 8).mean(axis=0) - 1
            self.balance += (balance - self.balance) * (len(new) / end)

    def remove(self, rows: Sequence[int]) -> None:
        for row in sorted(rows, reverse=True):
            self.size -= 1
            for array in self._arrays:
                array[..., row] = array[..., self.size]

    def serials(self, rows: Sequence[int]) -> list[int]:
        return self._arrays[_SERIALS].take(rows).tolist() if rows else []

    def codes(self, rows: Rows) -> Bytes:
        """A column of 32 bytes for each row."""
        return np.concatenate([word.take(rows, axis=1) for word in self._arrays[:_NUMBERS]])

    def rows_with(self, numbers_checksum: int) -> Rows:
        rows: Rows = (self._arrays[_NUMBERS][: self.size] == numbers_checksum).nonzero()[0]
        return rows

    def add_distances(self, distances: Bytes, code: Bytes, columns: Sequence[int]) -> None:
        """Add each row's Hamming distance from `code` over some of its bytes."""
        scratch = np.empty(min(self.size, _BLOCK_ROWS), np.uint8)
        for start in range(0, self.size, _BLOCK_ROWS):
            block = slice(start, min(start + _BLOCK_ROWS, self.size))
            total = distances[block]
            differences = scratch[: len(total)]
            for at in columns:
                np.bitwise_xor(self._arrays[at // 8][at % 8, block], code[at], differences)
                total += np.bitwise_count(differences, differences)

    def _grown(self, array: NDArray[Any], needed: int) -> NDArray[Any]:
        rows = _with_room(needed)
        if needed <= self._max_rows:
            rows = min(rows, self._max_rows)
        grown = np.empty((*array.shape[:-1], rows), array.dtype)
        grown[..., : self.size] = array[..., : self.size]
        return grown

    def _let_oldest_go(self, count: int) -> None:
        count = min(count, self.size)
        for array in self._arrays:
            for column in np.atleast_2d(array):  # numpy moves one dimension without a copy
                column[: self.size - count] = column[count : self.size]
        self.size, self.is_partial = self.size - count, True


def _with_room(rows: int) -> int:
    return rows + rows // 8


def _max_bytes() -> int:
    megabytes = os.environ.get(_SIZE_VARIABLE) or _DEFAULT_MB
    if not megabytes.isdecimal() or int(megabytes) < 1:
        raise ConfigurationError(f"{_SIZE_VARIABLE} must be 1 or more, not {megabytes!r}")
    return int(megabytes) * 1_000_000


local_indexes = LocalCopies(LocalIndex, _max_bytes())
