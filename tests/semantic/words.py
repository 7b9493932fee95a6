"""A quick embedder whose cosines follow from the words that two texts share."""

import re
import zlib
from functools import cache

import numpy as np

from cache_middleware import Embedder


@cache
def _direction(word):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(96)


def embed_words(texts):
    return [sum(map(_direction, re.findall(r"\w+", text.lower()))) for text in texts]


WORDS = Embedder("words", embed_words)
