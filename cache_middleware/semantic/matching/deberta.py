"""DeBERTa-v3 classification in numpy, so that a verifier needs no deep-learning framework.

The weights stay in a memory-mapped file, which all processes of a machine share.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

# Up to this distance, the model's relative positions are exact rather than bucketed.
MAX_TOKENS = 128


def _map_safetensors(path: Path) -> dict[str, Array]:
    file = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))
    start = 8 + int(file[:8].view("<u8")[0])
    return {
        name: file[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(file[8:start].tobytes()).items()
        if entry.get("dtype") == "F32"
    }


def _gelu(x: Array) -> Array:
    result: Array = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return result


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    result: Array = powers / powers.sum(axis=-1, keepdims=True)
    return result


class Deberta:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self._weights = _map_safetensors(folder / "model.safetensors")
        self._labels: dict[str, int] = config["label2id"]
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config["layer_norm_eps"]
        self._layers = [f"deberta.encoder.layer.{n}." for n in range(config["num_hidden_layers"])]
        centre = config["position_buckets"]
        distances = self._weights["deberta.encoder.rel_embeddings.weight"]
        distances = self._norm(
            distances[centre - MAX_TOKENS : centre + MAX_TOKENS], "deberta.encoder.LayerNorm"
        )
        self._distances = {
            (layer, role): self._project(distances, layer, role)
            for layer in self._layers
            for role in ("query", "key")
        }

    def probability(self, label: str, tokens: list[int]) -> float:
        x = self._weights["deberta.embeddings.word_embeddings.weight"][tokens]
        x = self._norm(x, "deberta.embeddings.LayerNorm")
        for layer in self._layers:
            attended = self._linear(self._attend(x, layer), layer + "attention.output.dense")
            x = self._norm(x + attended, layer + "attention.output.LayerNorm")
            inner = _gelu(self._linear(x, layer + "intermediate.dense"))
            x = x + self._linear(inner, layer + "output.dense")
            x = self._norm(x, layer + "output.LayerNorm")
        logits = self._linear(_gelu(self._linear(x[0], "pooler.dense")), "classifier")
        return float(_softmax(logits)[self._labels[label]])

    def _attend(self, x: Array, layer: str) -> Array:
        """Each score adds content to content, content to distance and distance to content."""
        query, key, value = (self._project(x, layer, role) for role in ("query", "key", "value"))
        count = len(x)
        near = slice(MAX_TOKENS - count, MAX_TOKENS + count)
        to_distance = query @ self._distances[layer, "key"][:, near].mT
        from_distance = key @ self._distances[layer, "query"][:, near].mT
        row, column = np.ogrid[:count, :count]
        distance = row - column + count
        scores = query @ key.mT + to_distance[:, row, distance] + from_distance[:, column, distance]
        mixed: Array = _softmax(scores / (3 * query.shape[-1]) ** 0.5) @ value
        return mixed.swapaxes(0, 1).reshape(count, -1)

    def _project(self, x: Array, layer: str, role: str) -> Array:
        projected = self._linear(x, f"{layer}attention.self.{role}_proj")
        return projected.reshape(len(x), self._heads, -1).swapaxes(0, 1)

    def _linear(self, x: Array, name: str) -> Array:
        result: Array = x @ self._weights[name + ".weight"].T + self._weights[name + ".bias"]
        return result

    def _norm(self, x: Array, name: str) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        scaled = centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._epsilon)
        result: Array = scaled * self._weights[name + ".weight"] + self._weights[name + ".bias"]
        return result
