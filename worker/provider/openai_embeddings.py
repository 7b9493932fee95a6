"""OpenAI's Embeddings API. A vector is a hash of its text, and means nothing."""

import base64
import hashlib
import struct
from collections.abc import Iterator
from typing import Any

from worker.provider.answers import Answer
from worker.provider.billing import Bill
from worker.provider.prompt import Json, Prompt, RejectedError, require

STREAM_TYPE = "application/json"


def parse(request: Json) -> Prompt:
    require(request["input"] and all(_inputs(request)), "input must not be empty")
    return Prompt(request["model"], blocks=[str(each) for each in _inputs(request)])


def respond(request: Json, answer: Answer, bill: Bill) -> Json:
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": _vector(request, each)}
            for index, each in enumerate(_inputs(request))
        ],
        "model": request["model"],
        "usage": {"prompt_tokens": bill.input, "total_tokens": bill.input},
    }


def stream(request: Json, answer: Answer, bill: Bill) -> Iterator[bytes]:
    raise RejectedError("embeddings are not streamed")


def _inputs(request: Json) -> list[Any]:
    """One text may be given as a string, or as a list of tokens."""
    given = request["input"]
    return [given] if isinstance(given, str) or isinstance(given[0], int) else given


def _vector(request: Json, text: object) -> str | list[float]:
    digest = hashlib.shake_128(repr(text).encode()).digest(request.get("dimensions", 8))
    numbers = [byte / 256 for byte in digest]
    if request.get("encoding_format") == "base64":
        return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
    return numbers
