"""A partition's latest requests, each with the identity of its answer, and what they propose."""

import re
import zlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache_middleware.semantic.embedding.embedder import Vector
from cache_middleware.semantic.index.codes import Probe

MAX_EXAMPLES = 4096
# Which way each feature of a proposal is expected to move its risk, before any evidence.
EXPECTED_EFFECTS = {
    "votes": -1,
    "rival's votes": 1,
    "nearest example": -1,
    "nearest rival": 1,
    "centre of the examples": -1,
    "centre of the nearest rival": 1,
    "unfamiliarity": 0,
    "words that no example has": 0.5,
    "usual words that are missing": 0.5,
    "length": 0,
}

_NEIGHBOURS, _SHORTLIST = 32, 128
_FEWEST_AGREEING = 3  # an answer that is this rare may belong to one order or one person
_WORD_BITS, _STEM_LENGTH = 512, 5
_WORD = re.compile(r"\w+")
_WORD_SHARE = 0.25  # of a similarity; the rest is the cosine
_KERNEL_WIDTH, _RIDGE = 0.5, 0.1
_PROBATION = 2  # right proposals that an answer needs after a doubt

Rows = NDArray[Any]


class Request(NamedTuple):
    """What is kept of a text. Each bit of `words` stands for countless words."""

    vector: NDArray[np.int8]
    code: NDArray[np.uint64]
    words: NDArray[np.uint8]
    numbers: int

    @classmethod
    def of(cls, probe: Probe) -> "Request":
        stems = {word[:_STEM_LENGTH] for word in _WORD.findall(probe.text.casefold())}
        words = np.zeros(_WORD_BITS, np.uint8)
        words[[zlib.crc32(stem.encode()) % _WORD_BITS for stem in stems]] = 1
        code = probe.code.view("<u8")
        return cls(probe.quantized(), code, np.packbits(words), probe.numbers_checksum)


class Answer(NamedTuple):
    id: int
    entry: int  # the serial of the latest entry that holds it


class Proposal(NamedTuple):
    answer: Answer
    rival: Answer | None
    similarity: float  # of the nearest example with this answer
    agreeing: int
    neighbours: int
    is_on_probation: bool
    features: Vector | None  # None where the answer may not be served, whatever the evidence

    def names(self, id: int) -> bool:
        return any(answer and answer.id == id for answer in (self.answer, self.rival))


@cache
def _layout(width: int) -> np.dtype[Any]:
    verdict = [("answer", "<u8"), ("entry", "<u8"), ("doubts", "<u8"), ("confirms", "?")]
    request = [("vector", "i1", width), ("code", "<u8", 4), ("words", "u1", _WORD_BITS // 8)]
    return np.dtype([*verdict, *request, ("numbers", "<u4")])


def pack_example(request: Request, answer: Answer, *, doubts: int, confirms: bool) -> bytes:
    """`doubts` puts an answer on probation; `confirms` says that this one was rightly proposed."""
    return np.array((*answer, doubts, confirms, *request), _layout(len(request.vector))).tobytes()


class Examples:
    """The latest `MAX_EXAMPLES`, in a ring."""

    def __init__(self, width: int) -> None:
        self._rows: Rows = np.zeros(0, _layout(width))
        self._codes = np.zeros((4, 0), np.uint64)  # apart from the rows, for a quick scan
        self._added = 0
        self._vector_sum = np.zeros(width, np.float32)
        self._word_counts = np.zeros(_WORD_BITS, np.float32)
        self._latest: dict[int, int] = {}  # entries by answer
        self._probation: dict[int, int] = {}

    def __len__(self) -> int:
        return min(self._added, MAX_EXAMPLES)

    @property
    def footprint(self) -> int:
        return 6000 + self._rows.nbytes + self._codes.nbytes + 120 * len(self._latest)

    def extend(self, packed: list[bytes]) -> None:
        whole = [each for each in packed if len(each) == self._rows.itemsize][-MAX_EXAMPLES:]
        if not whole:
            return
        new = np.frombuffer(b"".join(whole), self._rows.dtype)
        self._make_room(len(new))
        slots = (self._added + np.arange(len(new))) % MAX_EXAMPLES
        old = self._rows[slots]  # zeros, until the ring is full
        self._rows[slots], self._codes[:, slots] = new, new["code"].T
        self._added += len(new)
        self._vector_sum += (_vectors(new) - _vectors(old)).sum(axis=0)
        self._word_counts += (_words(new) - _words(old)).sum(axis=0)
        for answer, entry in old[["answer", "entry"]].tolist():
            if self._latest.get(answer) == entry:
                del self._latest[answer]
                self._probation.pop(answer, None)
        verdicts = new[["answer", "entry", "doubts", "confirms"]].tolist()
        for answer, entry, doubts, confirms in verdicts:
            self._latest[answer] = entry
            if doubts in self._latest:
                self._probation[doubts] = _PROBATION
            if confirms and self._probation.get(answer):
                self._probation[answer] -= 1

    def propose(self, request: Request) -> Proposal | None:
        """The answer for which the nearest examples vote, by kernel ridge regression."""
        if not self._added:
            return None
        vector = _unit(request.vector.astype(np.float32))
        rows, vectors, plain_cosines = self._nearest(request, vector)
        # What all requests share, such as a template, says nothing about their answers.
        mean = self._vector_sum / np.float32(len(self) + 8)
        vectors, vector = _unit(vectors - mean), _unit(vector - mean)
        cosines = vectors @ vector
        rarity: Vector = np.log((len(self) + 2) / (self._word_counts + 1))
        words, asked = _words(rows), np.unpackbits(request.words).astype(np.float32) * rarity
        weighted = _unit(words * rarity)
        among = _kernel(vectors @ vectors.T, weighted @ weighted.T)
        among.flat[:: len(rows) + 1] += _RIDGE
        towards = _kernel(cosines, weighted @ _unit(asked))
        weights = np.linalg.solve(among, towards)

        answers = rows["answer"]
        same = (answers[:, None] == answers).astype(np.float32)
        votes = same @ weights
        best = votes.argmax()
        agrees = answers == answers[best]
        others, agreeing = ~agrees, int(np.count_nonzero(agrees))
        numbers = set(rows["numbers"][agrees].tolist())
        features = None
        # Unless the examples show that numbers do not matter, the request must have theirs.
        if agreeing >= _FEWEST_AGREEING and (len(numbers) > 1 or request.numbers in numbers):
            centres, furthest = _unit(same @ vectors) @ vector, cosines.min()
            usual = same[best] @ words / agreeing
            expected = rarity * usual**2
            figures = [  # as in EXPECTED_EFFECTS
                votes[best],
                votes[others].max(initial=0),
                cosines[agrees].max(),
                cosines[others].max(initial=furthest),
                centres[best],
                centres[others].max(initial=furthest),
                1 - weights @ towards,
                asked @ (usual == 0) / (asked.sum() or 1),
                expected @ (asked == 0) / (expected.sum() or 1),
                np.log1p(np.count_nonzero(asked)),
            ]
            features = np.array(figures, np.float32)
        answer = self._answer(answers[best])
        rival = None
        if agreeing < len(rows):
            rival = self._answer(answers[others][votes[others].argmax()])
        similarity = min(float(plain_cosines[agrees].max()), 1.0)
        is_on_probation = bool(self._probation.get(answer.id))
        return Proposal(answer, rival, similarity, agreeing, len(rows), is_on_probation, features)

    def _answer(self, id: np.uint64) -> Answer:
        return Answer(int(id), self._latest.get(int(id), 0))

    def _nearest(self, request: Request, vector: Vector) -> tuple[Rows, Vector, Vector]:
        rows = self._rows[: len(self)]
        if len(rows) > _SHORTLIST:
            flips = np.bitwise_count(self._codes[:, : len(rows)] ^ request.code[:, None])
            distances = flips.sum(axis=0, dtype=np.int32)
            rows = rows.take(distances.argpartition(_SHORTLIST)[:_SHORTLIST])
        vectors = _vectors(rows)
        cosines = vectors @ vector
        nearest = cosines.argsort()[-_NEIGHBOURS:]
        return rows.take(nearest), vectors[nearest], cosines[nearest]

    def _make_room(self, count: int) -> None:
        if len(self._rows) < min(self._added + count, MAX_EXAMPLES):
            more = min((self._added + count) * 5 // 4, MAX_EXAMPLES) - len(self._rows)
            self._rows = np.append(self._rows, np.zeros(more, self._rows.dtype))
            self._codes = np.pad(self._codes, ((0, 0), (0, more)))


def _vectors(rows: Rows) -> Vector:
    return _unit(rows["vector"].astype(np.float32))


def _words(rows: Rows) -> Vector:
    return np.unpackbits(rows["words"], axis=1).astype(np.float32)


def _unit(vectors: Vector) -> Vector:
    unit: Vector = vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., None]
    return unit


def _kernel(cosines: Vector, word_overlaps: Vector) -> Vector:
    similarities = (1 - _WORD_SHARE) * cosines + _WORD_SHARE * word_overlaps
    kernel: Vector = np.exp((similarities - 1) / _KERNEL_WIDTH)
    return kernel
