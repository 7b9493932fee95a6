"""Texts and vectors for the index benchmark. Embeddings are kept in .local/, to be made once."""

import gzip
import hashlib
import json
import random
import re
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import track

from cache_middleware import local_embedder
from cache_middleware.semantic.matching import RULES_VERSION

KEPT = Path(__file__).parents[2] / ".local" / "embeddings"
QUERIES = 1000
WIDTH = 384

_SENTENCE = re.compile(r"\b[A-Z][a-z]+(?: [A-Za-z'-]+,?){4,15} [a-z]+\.(?=\s|<|\")")
_POLITE = ["Please, {}", "{} Thanks!", "Hi, {}", "Hello! {} Thank you.", "hey {} please"]
_SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in ["a", "e", "i", "o", "u", "an", "el"]]


class Corpus(NamedTuple):
    name: str
    texts: list[str]
    vectors: np.ndarray
    queries: list[str]
    query_vectors: np.ndarray
    sources: list[int]  # the text that each query rewords
    prompts: Sequence[str] = ()  # for whole lookups: polite ones, reworded ones and others


def synthetic(size):
    """Clusters of a hundred. Each query lies at a cosine of 0.80 to 1 from a stored vector."""
    rng = np.random.default_rng(1)
    centres = rng.standard_normal((size // 100, WIDTH), np.float32)
    vectors = rng.standard_normal((size, WIDTH), np.float32)
    for start in range(0, size, len(centres)):
        block = vectors[start : start + len(centres)]
        block[:] = _unit(block + centres[: len(block)])
    sources = rng.choice(size, QUERIES)
    cosines = rng.uniform(0.8, 1, (QUERIES, 1))
    noise = _unit(rng.standard_normal((QUERIES, WIDTH)))
    near = _unit(cosines * vectors[sources] + np.sqrt(1 - cosines**2) * noise).astype(np.float32)
    texts = [f"A short prompt about {_name(at)}" for at in range(size)]
    return Corpus("synthetic", texts, vectors, ["a query"] * QUERIES, near, list(sources))


def sentences(size):
    """Sentences from installed packages' documentation. A query lacks a third of its words."""
    rng, texts = random.Random(2), _installed_sentences(size)
    sources = rng.sample(range(len(texts)), QUERIES)
    queries = [_thinned(texts[at], rng) for at in sources]
    prompts = [*queries, *(f"{text} Thanks!" for text in rng.sample(texts, QUERIES // 2))]
    return _embedded("sentences", texts, queries, sources, prompts)


def orders(size):
    wordings = "What is the status of order {}?", "What is the current state of order {}?"
    return _templated("order numbers", size, str, *wordings)


def names(size):
    wordings = "Show the open invoices of {}.", "Show the invoices of {} that are still open."
    return _templated("names", size, lambda at: _name(at * 7919).title(), *wordings)


def _templated(name, size, filler, wording, rewording):
    rng, texts = random.Random(3), [wording.format(filler(at)) for at in range(size)]
    sources = rng.sample(range(size), QUERIES)
    queries = [rng.choice(_POLITE).format(texts[at]) for at in sources]
    prompts = [
        *queries[: QUERIES // 2],
        *(rewording.format(filler(at)) for at in sources[QUERIES // 2 :]),
        *(wording.format(filler(size + at)) for at in sources[: QUERIES // 2]),
    ]
    return _embedded(name, texts, queries, sources, prompts)


def _embedded(name, texts, queries, sources, prompts):
    random.Random(5).shuffle(prompts)
    return Corpus(name, texts, embed(texts), queries, embed(queries), sources, prompts)


def embed(texts, *, as_requests=False):
    """`as_requests` gives the vectors of a lookup, which follow the rules' version."""
    embedder = local_embedder()
    name = repr([embedder.name, texts, *[RULES_VERSION] * as_requests])
    path = KEPT / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.npy"
    if not path.exists():
        embedder.prepare()
        KEPT.mkdir(parents=True, exist_ok=True)
        function = embedder.embed_request if as_requests else embedder.embed
        np.save(path, [function(text) for text in track(texts, "Embedding", transient=True)])
    return np.load(path)


def _installed_sentences(size):
    path = KEPT / f"sentences-{size}.json"
    if not path.exists():
        found = {}
        for folder in {sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")}:
            for file in Path(folder).rglob("*"):
                if file.name.endswith((".py", ".pyi", ".json", ".json.gz")) and file.is_file():
                    data = file.read_bytes()
                    text = (gzip.decompress(data) if file.suffix == ".gz" else data).decode("latin")
                    found.update(dict.fromkeys(_SENTENCE.findall(text)))
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(random.Random(4).sample(sorted(found), min(size, len(found)))))
    return json.loads(path.read_text())


def _thinned(text, rng):
    return " ".join(word for word in text.split() if rng.random() > 1 / 3) or text


def _name(number):
    return "".join(_SYLLABLES[number // len(_SYLLABLES) ** at % len(_SYLLABLES)] for at in range(4))


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
