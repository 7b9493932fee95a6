"""DeBERTa-v3 classification in numpy, so that a verifier needs no deep-learning framework."""

from pathlib import Path

import numpy as np

from cache_middleware.semantic.embedding.transformer import Array, Transformer, gelu, softmax

# Up to this distance, the model's relative positions are exact rather than bucketed.
MAX_TOKENS = 128


class Deberta(Transformer):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "deberta.")
        centre = self._config["position_buckets"]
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
        x = self._encode(self._norm(x, "deberta.embeddings.LayerNorm"))
        logits = self._linear(gelu(self._linear(x[0], "pooler.dense")), "classifier")
        return float(softmax(logits)[self._config["label2id"][label]])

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
        mixed: Array = softmax(scores / (3 * query.shape[-1]) ** 0.5) @ value
        return mixed

    def _project(self, x: Array, layer: str, role: str) -> Array:
        return self._by_head(x, f"{layer}attention.self.{role}_proj")
