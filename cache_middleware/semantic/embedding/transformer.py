"""Transformers in numpy, on one thread, so that no deep-learning framework is needed.

The weights stay in a memory-mapped file, which all processes of a machine share.
"""

import json
import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cache_middleware.semantic.embedding.model_files import PerProcess

Array = NDArray[np.float32]

_running = PerProcess(threading.Lock)  # the limit on numpy's threads is the whole process's


def gelu(x: Array) -> Array:
    result: Array = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return result


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    result: Array = powers / powers.sum(axis=-1, keepdims=True)
    return result


def _map_safetensors(path: Path) -> dict[str, Array]:
    file = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))
    start = 8 + int(file[:8].view("<u8")[0])
    return {
        name: file[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(file[8:start].tobytes()).items()
        if entry.get("dtype") == "F32"
    }


class Transformer:
    """What BERT and DeBERTa share: every part of a layer but its attention scores."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        from threadpoolctl import ThreadpoolController

        self._config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self._weights = _map_safetensors(folder / "model.safetensors")
        depth = self._config["num_hidden_layers"]
        self._layers = [f"{prefix}encoder.layer.{n}." for n in range(depth)]
        self._threads = ThreadpoolController()

    def _attend(self, x: Array, layer: str) -> Array:
        """Each head's mix of the values."""
        raise NotImplementedError

    def _encode(self, x: Array) -> Array:
        with _running.get(), self._threads.limit(limits=1, user_api="blas"):
            for layer in self._layers:
                mixed = self._attend(x, layer).swapaxes(0, 1).reshape(x.shape)
                x = x + self._linear(mixed, layer + "attention.output.dense")
                x = self._norm(x, layer + "attention.output.LayerNorm")
                inner = gelu(self._linear(x, layer + "intermediate.dense"))
                x = x + self._linear(inner, layer + "output.dense")
                x = self._norm(x, layer + "output.LayerNorm")
        return x

    def _by_head(self, x: Array, name: str) -> Array:
        heads = self._config["num_attention_heads"]
        return self._linear(x, name).reshape(len(x), heads, -1).swapaxes(0, 1)

    def _linear(self, x: Array, name: str) -> Array:
        result: Array = x @ self._weights[name + ".weight"].T + self._weights[name + ".bias"]
        return result

    def _norm(self, x: Array, name: str) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred * centred).mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt(variance + self._config["layer_norm_eps"])
        result: Array = scaled * self._weights[name + ".weight"] + self._weights[name + ".bias"]
        return result


class Bert(Transformer):
    def __call__(self, tokens: list[int]) -> Array:
        """A vector for each token."""
        words, positions, kinds = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = words[tokens] + positions[: len(tokens)] + kinds[0]
        return self._encode(self._norm(x, "embeddings.LayerNorm"))

    def _attend(self, x: Array, layer: str) -> Array:
        query, key, value = (
            self._by_head(x, f"{layer}attention.self.{role}") for role in ("query", "key", "value")
        )
        mixed: Array = softmax(query @ key.mT / query.shape[-1] ** 0.5) @ value
        return mixed
