"""The two local embedding models."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cache_middleware.semantic.embedding.model_files import ModelError, Release
from cache_middleware.semantic.embedding.transformer import Array, Bert

ENGLISH = Release(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    ("tokenizer.json", "onnx/model_quantized.onnx"),
    folder_variable="TASK_CACHE_EMBEDDER_FOLDER",
    extra="semantic",
    modules=("onnxruntime", "tokenizers", "huggingface_hub"),
)
MULTILINGUAL = Release(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ("config.json", "tokenizer.json", "model.safetensors"),
    folder_variable="TASK_CACHE_MULTILINGUAL_FOLDER",
    extra="semantic",
    modules=("threadpoolctl", "tokenizers", "huggingface_hub"),
)
_ENGLISH_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
_MULTILINGUAL_SHA256 = "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b"


class TooLongError(ModelError):
    """Embedding the text would take a noticeable part of a call's time limit."""


def encodable(text: str) -> str:
    """No model takes half of a surrogate pair, as is left where an emoji was cut in two."""
    return text.encode(errors="replace").decode()


def load_tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class SentenceModel:
    """`encode` gives a vector for each of up to `window` tokens."""

    def __init__(
        self, folder: Path, encode: Callable[[list[int]], Array], *, window: int, most_tokens: int
    ) -> None:
        self._tokenizer, self._encode = load_tokenizer(folder), encode
        self._step = window - 2  # two tokens mark a window's ends
        self._most_tokens = most_tokens

    def embed(self, text: str) -> Array:
        """The sum over every token: a long text is read in windows, never cut off."""
        first, *tokens, last = self._tokenizer.encode(text).ids
        if len(tokens) > self._most_tokens:
            raise TooLongError(
                f"A text of over {self._most_tokens:,} tokens would take too long to embed, so "
                "only an exact repeat of it hits. Pass a document in an argument of its own."
            )
        windows = (tokens[at : at + self._step] for at in range(0, len(tokens) or 1, self._step))
        sums = (self._encode([first, *window, last]).sum(axis=0) for window in windows)
        total: Array = functools.reduce(np.add, sums)
        return total


def load_english(folder: Path) -> SentenceModel:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = _checked_weights(folder, ENGLISH, _ENGLISH_SHA256).read_bytes()
    session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def encode(tokens: list[int]) -> Array:
        ids = np.array([tokens], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        vectors: Array = session.run(None, inputs)[0][0]
        return vectors

    return SentenceModel(folder, encode, window=256, most_tokens=8192)


def load_multilingual(folder: Path) -> SentenceModel:
    _checked_weights(folder, MULTILINGUAL, _MULTILINGUAL_SHA256)
    return SentenceModel(folder, Bert(folder), window=128, most_tokens=1024)


def _checked_weights(folder: Path, release: Release, sha256: str) -> Path:
    """Other weights under the same name would have their vectors compared with these."""
    path = folder / release.names[-1]
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
            return path
    raise ModelError(
        f"{path} is damaged or is not {release.repository} at revision {release.revision}. "
        "Replace it, or give another model a name of its own with Embedder(name, function)."
    )
