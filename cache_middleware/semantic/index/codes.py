"""What the index keeps of a text: 256 sign bits, a checksum of its numbers, and its vector."""

import re
import zlib
from functools import lru_cache
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from cache_middleware.semantic.embedding.embedder import Vector

# Part of every partition's identity: raise it with any change to what this module computes.
CODES_VERSION = 1
CODE_BITS, CODE_BYTES = 256, 32

Bytes = NDArray[np.uint8]

_NUMBERS = re.compile(r"\d+")


class Probe:
    """A text and its unit vector, ready to be searched for or stored."""

    def __init__(self, text: str, vector: Vector) -> None:
        self.text, self.vector = text, vector
        self.projection = _project(vector)
        self.code = np.packbits(self.projection > 0)
        self._numbers = _numbers(text)
        self.numbers_checksum = zlib.crc32(b" ".join(self._numbers))  # 0 where there are none

    def sketch(self) -> bytes:
        """What a local index holds."""
        return self.numbers_checksum.to_bytes(4, "little") + self.code.tobytes()

    def quantized(self) -> NDArray[np.int8]:
        """A byte for each dimension, which keeps a cosine within about 0.001."""
        scaled: Vector = self.vector * (127 / np.abs(self.vector).max())
        return np.rint(scaled).astype(np.int8)

    def stored(self) -> bytes:
        return self.quantized().tobytes() + self.text.encode(errors="surrogatepass")

    def text_of(self, stored: bytes) -> str:
        """Empty where it cannot be read."""
        try:
            return stored[len(self.vector) :].decode(errors="surrogatepass")
        except UnicodeDecodeError:
            return ""

    def has_same_numbers(self, stored: bytes) -> bool:
        if not self._numbers or stored.find(self._numbers[-1], len(self.vector)) < 0:
            return False  # a quick way out for most
        return _numbers(self.text_of(stored)) == self._numbers

    def similarities(self, stored: list[bytes]) -> list[float]:
        width = len(self.vector)
        vectors = np.array(stored, f"S{width}")  # cuts the texts off
        rows = vectors.view(np.int8).reshape(-1, width).astype(np.float32)
        lengths = np.sqrt(np.maximum(np.vecdot(rows, rows), 1))
        cosines: list[float] = (np.vecdot(rows, self.vector) / lengths).tolist()
        return cosines


def _project(vector: Vector) -> Vector:
    """A fixed random rotation, so that every bit says as much: flip signs, then transform."""
    signs = _signs(len(vector))
    spectrum = np.fft.rfft((signs * vector).ravel())
    return spectrum[1 : 1 + CODE_BITS // 2].view(np.float32)


@lru_cache(maxsize=16)
def _signs(width: int) -> NDArray[np.float32]:
    """A narrow vector is repeated. A hash, unlike numpy's generators, is the same for ever."""
    repeats = (CODE_BITS + 1) // width + 1
    noise = np.frombuffer(shake_128(b"rotation").digest(repeats * width), np.int8)
    return np.where(noise < 0, -1, 1).astype(np.float32).reshape(repeats, width)


def _numbers(text: str) -> list[bytes]:
    """Kept apart from the vector, because embedders hardly tell order 4821 from 4812."""
    return [number.encode() for number in sorted(_NUMBERS.findall(text))]
