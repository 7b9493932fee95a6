"""Embedders: named functions from texts to vectors, with two local ones ready."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption
from cache_middleware.semantic.embedding.model_files import (
    ModelError,
    ModelFiles,
    PerProcess,
    Release,
)
from cache_middleware.semantic.embedding.models import (
    ENGLISH,
    MULTILINGUAL,
    SentenceModel,
    TooLongError,
    encodable,
    load_english,
    load_multilingual,
)
from cache_middleware.semantic.matching.gist import gist, without_courtesies

Vector = NDArray[np.float32]
EmbeddingFunction = Callable[[list[str]], ArrayLike]


class EmbeddingError(CacheError):
    """A text has no usable vector. The message names the cause and the fix, never the text."""


class TextTooLongError(EmbeddingError):
    """Every process finds the same, so no entry can answer this text by meaning."""


class Embedder:
    """A function from texts to vectors, under a name that no other model or precision has.

    Vectors are compared only with vectors of the same name. `width` defaults to that of the
    first vector. `prepare` fetches whatever the function needs, and may take its time.
    `simplify` rewrites a request before it is embedded.
    """

    def __init__(
        self,
        name: str,
        function: EmbeddingFunction,
        *,
        width: int | None = None,
        prepare: Callable[[], None] | None = None,
        simplify: Callable[[str], str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError('An embedder needs a name, such as "my-model-v1".')
        if not callable(function):
            raise ConfigurationError(
                f"The embedder {name!r} needs a function from a list of texts to their vectors."
            )
        self.name = name
        self._function = function
        self._width = width
        self._prepare = prepare
        self.simplify = simplify

    def __repr__(self) -> str:
        return f"Embedder({self.name!r})"

    def prepare(self) -> None:
        """Block until the model's files are there, without loading it."""
        try:
            if self._prepare is not None:
                self._prepare()
        except Exception as error:
            if is_interruption(error):
                raise
            raise self._failure(error) from error

    def embed(self, text: str) -> Vector:
        """The text's vector, of length one."""
        try:
            rows = np.asarray(self._function([encodable(text)]), dtype=np.float64)
        except Exception as error:
            if is_interruption(error):
                raise
            raise self._failure(error) from None  # the cause may quote the text
        if rows.ndim != 2 or len(rows) != 1:
            raise self._bad_output(f"an array of shape {rows.shape} for one text")
        vector = rows[0]
        if self._width not in (None, len(vector)):
            raise self._bad_output(f"{len(vector)} dimensions instead of {self._width}")
        length = float(vector @ vector) ** 0.5
        if not 0 < length < np.inf:
            raise self._bad_output("a vector that is zero or holds NaN or infinity")
        self._width = len(vector)
        unit: Vector = (vector / length).astype(np.float32)
        return unit

    def embed_request(self, text: str) -> Vector:
        """The vector under which a request is stored and searched for."""
        return self.embed(self.simplify(text) if self.simplify else text)

    def _failure(self, error: Exception) -> EmbeddingError:
        if isinstance(error, TooLongError):
            return TextTooLongError(str(error))
        if isinstance(error, ModelError):
            return EmbeddingError(str(error))
        return EmbeddingError(
            f"The embedder {self.name!r} raised {type(error).__name__}. "
            "Call its function with a list of one text to see why."
        )

    def _bad_output(self, what: str) -> EmbeddingError:
        return EmbeddingError(
            f"The embedder {self.name!r} returned {what}. "
            "It must return one finite, non-zero vector a text, always of the same width."
        )


def as_embedder(value: Embedder | EmbeddingFunction | None) -> Embedder:
    """The embedder that an `embedder=` option stands for."""
    if value is None:
        return local_embedder()
    if isinstance(value, Embedder):
        return value
    if callable(value) and isinstance(name := getattr(value, "name", None), str):
        return Embedder(name, value)
    # A lambda, a closure or a method has the same name whichever model is behind it.
    path = getattr(value, "__qualname__", "<")
    if callable(value) and "<" not in path and not hasattr(value, "__self__"):
        return Embedder(f"{value.__module__}.{path}", value)
    raise ConfigurationError(
        "embedder= takes a module-level function or an Embedder, so that vectors of different "
        'models are never compared. Write embedder=Embedder("my-model-v1", function).'
    )


def local_embedder(folder: str | os.PathLike[str] | None = None) -> Embedder:
    """all-MiniLM-L6-v2, for English: downloaded once, or read from a copy in `folder`."""
    return _local(ENGLISH, ENGLISH.chosen_folder(folder), "int8", load_english, gist)


def multilingual_embedder(folder: str | os.PathLike[str] | None = None) -> Embedder:
    """paraphrase-multilingual-MiniLM-L12-v2: downloaded once, or read from a copy in `folder`."""
    chosen = MULTILINGUAL.chosen_folder(folder)
    return _local(MULTILINGUAL, chosen, "float32", load_multilingual, without_courtesies)


@functools.cache  # tasks share one loaded model
def _local(
    release: Release,
    folder: Path | None,
    precision: str,
    load: Callable[[Path], SentenceModel],
    simplify: Callable[[str], str],
) -> Embedder:
    files = ModelFiles(release, folder)
    model = PerProcess(lambda: load(files.folder()))
    return Embedder(
        f"{release.repository}@{release.revision[:12]}:{precision}",
        lambda texts: [model.get().embed(text) for text in texts],
        prepare=files.wait,
        simplify=simplify,
    )
