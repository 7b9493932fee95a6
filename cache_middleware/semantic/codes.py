"""What the index keeps of a text: 256 sign bits, its landmark, and its vector in bytes."""

import re
import zlib
from functools import lru_cache
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from cache_middleware.semantic.embedder import Vector

# Part of every partition's identity: raise it with any change to what this module computes.
CODES_VERSION = 1
CODE_BITS = 256

_WEIGHT_BITS = np.array([[1], [2], [4]], np.uint8)
_MASK_WEIGHTS = _WEIGHT_BITS.repeat(4).astype(np.float32)
_NUMBERS = re.compile(r"\d+")


class Probe:
    """A text and its unit vector, ready to be searched for or stored."""

    def __init__(self, text: str, vector: Vector) -> None:
        self.text, self.vector = text, vector
        self._projection = _project(vector)
        self.code = np.packbits(self._projection > 0).view("<u8")
        self.landmark = _landmark(text)

    def shares_landmark(self, text: str) -> bool:
        return bool(self.landmark) and _landmark(text) == self.landmark

    def sketch(self) -> bytes:
        """What a mirror holds."""
        return self.landmark.to_bytes(4, "little") + self.code.tobytes()

    def stored(self) -> bytes:
        """A byte for each dimension, which keeps a cosine within about 0.001, then the text."""
        scaled: Vector = self.vector * (127 / np.abs(self.vector).max())
        return np.rint(scaled).astype(np.int8).tobytes() + self.text.encode(errors="surrogatepass")

    def estimates(self, codes: NDArray[np.uint64]) -> Vector:
        """A rough cosine to each column of four words. A bit weighs by how sure this is of it."""
        weights = np.abs(self._projection)
        weights = (weights * (7.99 / (float(weights.max()) or 1))).astype(np.uint8)
        masks = np.packbits(weights & _WEIGHT_BITS).view("<u8").reshape(3, 4, 1)
        differing = np.bitwise_count((codes ^ self.code[:, None]) & masks).reshape(12, -1)
        cosines: Vector = 1 - _MASK_WEIGHTS @ differing * (2 / (int(weights.sum()) or 1))
        return cosines

    def similarities(self, vectors: bytes) -> list[float]:
        """The cosine to each of the stored vectors that follow one another in `vectors`."""
        rows = np.frombuffer(vectors, np.int8).reshape(-1, len(self.vector)).astype(np.float32)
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


def _landmark(text: str) -> int:
    """A checksum of the text's numbers, or 0: embedders hardly tell order 4821 from 4812."""
    return zlib.crc32(" ".join(sorted(_NUMBERS.findall(text))).encode())
