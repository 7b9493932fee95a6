"""Embedders: named functions from texts to vectors, with a local and a remote one ready."""

import functools
import hashlib
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption
from cache_middleware.semantic.embedding.model_files import (
    ModelError,
    ModelFiles,
    PerProcess,
    chosen_folder,
)
from cache_middleware.semantic.matching.gist import gist

Vector = NDArray[np.float32]
EmbeddingFunction = Callable[[list[str]], ArrayLike]

FOLDER_VARIABLE = "TASK_CACHE_EMBEDDER_FOLDER"
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_TOKENIZER = "tokenizer.json"
_WEIGHTS = "onnx/model_quantized.onnx"
_WINDOW = 254  # the model's 256 tokens, less the two that mark a window's ends
_OPENAI_URL = "https://api.openai.com/v1"


class EmbeddingError(CacheError):
    """A text has no usable vector. The message names the cause and the fix, never the text."""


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
            rows = np.asarray(self._function([text]), dtype=np.float64)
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
    """all-MiniLM-L6-v2 on one CPU thread, downloaded once or read from a copy in `folder`."""
    return _local_embedder(chosen_folder(folder, FOLDER_VARIABLE))


@functools.cache
def _local_embedder(folder: Path | None) -> Embedder:
    files = ModelFiles(
        _REPOSITORY,
        _REVISION,
        (_TOKENIZER, _WEIGHTS),
        folder=folder,
        folder_variable=FOLDER_VARIABLE,
        extra="semantic",
        modules=("onnxruntime", "tokenizers", "huggingface_hub"),
    )
    model = PerProcess(lambda: _MiniLM(files.folder()))
    return Embedder(
        f"{_REPOSITORY}@{_REVISION[:12]}:int8",
        lambda texts: [model.get().embed(text) for text in texts],
        prepare=files.wait,
        simplify=gist,
    )


class _MiniLM:
    _WEIGHTS_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        weights = (folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != self._WEIGHTS_SHA256:
            raise ModelError(
                f"{folder / _WEIGHTS} is damaged or is not {_REPOSITORY} at revision {_REVISION}. "
                "Replace it, or give another model a name of its own with Embedder(name, function)."
            )
        self._tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def embed(self, text: str) -> Vector:
        """The sum over every token: a long text is read in windows, never cut off."""
        first, *tokens, last = self._tokenizer.encode(text).ids
        windows = (tokens[at : at + _WINDOW] for at in range(0, len(tokens) or 1, _WINDOW))
        return functools.reduce(np.add, (self._sum([first, *window, last]) for window in windows))

    def _sum(self, tokens: list[int]) -> Vector:
        ids = np.array([tokens], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        total: Vector = self._session.run(None, inputs)[0][0].sum(axis=0)
        return total


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the API key to a host that the user did not name."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def openai_embedder(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    dimensions: int | None = None,
    timeout: float = 5.0,
) -> Embedder:
    """Any OpenAI-compatible endpoint; by default OPENAI_BASE_URL, with OPENAI_API_KEY."""
    configured_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL).rstrip("/")
    url = (base_url or configured_url).rstrip("/")
    address = urllib.parse.urlsplit(url)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        raise ConfigurationError(
            'base_url must look like "http://localhost:11434/v1", with any key in api_key.'
        )
    name = f"{model}@{address.netloc}{address.path}" + (f":{dimensions}" if dimensions else "")
    options = {"model": model} | ({"dimensions": dimensions} if dimensions else {})
    opener = PerProcess(lambda: urllib.request.build_opener(_NoRedirects))

    def request_vectors(texts: list[str]) -> ArrayLike:
        # The environment's key belongs to the environment's endpoint.
        key = api_key or (url == configured_url and os.environ.get("OPENAI_API_KEY"))
        headers = {"Content-Type": "application/json"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        body = json.dumps({"input": texts, **options}).encode()
        request = urllib.request.Request(f"{url}/embeddings", body, headers)
        try:
            with opener.get().open(request, timeout=timeout) as response:
                return [row["embedding"] for row in json.load(response)["data"]]
        except urllib.error.HTTPError as error:
            error.close()
            raise ModelError(
                f"The embedder {name!r} answered HTTP {error.code}. "
                "Check base_url, api_key, the model's name and its limits."
            ) from None
        except OSError:
            raise ModelError(
                f"The embedder {name!r} did not answer within {timeout:g} s. "
                "Check base_url and the server, or raise timeout."
            ) from None

    return Embedder(name, request_vectors, width=dimensions)
