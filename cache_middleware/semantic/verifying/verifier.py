"""The ready `verify=`: two English texts ask the same if each entails the other."""

import functools
import os
from pathlib import Path

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic.embedding.model_files import ModelFiles, PerProcess, Release
from cache_middleware.semantic.embedding.models import encodable, load_tokenizer
from cache_middleware.semantic.matching.reading import Reading
from cache_middleware.semantic.verifying.deberta import MAX_TOKENS, Deberta

_RELEASE = Release(
    "cross-encoder/nli-deberta-v3-xsmall",
    "a150876415327c80daeff35ca6f68f5ed8cf5c24",
    ("config.json", "tokenizer.json", "model.safetensors"),
    folder_variable="TASK_CACHE_VERIFIER_FOLDER",
    extra="verify",
    modules=("threadpoolctl", "tokenizers", "huggingface_hub"),
)


class _CrossEncoder:
    def __init__(self, folder: Path) -> None:
        self._tokenizer, self._model = load_tokenizer(folder), Deberta(folder)

    def entailment(self, premise: str, hypothesis: str) -> float:
        tokens = self._tokenizer.encode(encodable(premise), encodable(hypothesis)).ids
        return self._model.probability("entailment", tokens) if len(tokens) <= MAX_TOKENS else 0.0


@functools.cache
def _shared_model(folder: Path | None) -> tuple[ModelFiles, PerProcess[_CrossEncoder]]:
    files = ModelFiles(_RELEASE, folder)
    return files, PerProcess(lambda: _CrossEncoder(files.folder()))


class EntailmentVerifier:
    def __init__(self, confidence: float, folder: Path | None) -> None:
        self._confidence = confidence
        self._files, self._model = _shared_model(folder)

    def prepare(self) -> None:
        """Block until the model's files are there, without loading it."""
        self._files.wait()

    def __call__(self, a: str, b: str) -> bool:
        if not (a and b and Reading(a).is_english and Reading(b).is_english):
            return False
        model = self._model.get()
        # The shorter text is the likelier not to entail the other, which saves the second pass.
        a, b = sorted((a, b), key=len)
        return all(model.entailment(*pair) >= self._confidence for pair in ((a, b), (b, a)))


def entailment_verifier(
    *, confidence: float = 0.8, folder: str | os.PathLike[str] | None = None
) -> EntailmentVerifier:
    """nli-deberta-v3-xsmall on one CPU thread, downloaded once or read from a copy in `folder`.

    It declines other languages, and pairs longer than 128 tokens.
    """
    if not isinstance(confidence, float) or not 0.5 <= confidence < 1:
        raise ConfigurationError(f"confidence must be from 0.5 to below 1, not {confidence!r}.")
    return EntailmentVerifier(confidence, _RELEASE.chosen_folder(folder))
