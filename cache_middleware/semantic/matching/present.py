"""Whether a request is about the present moment, so that its answer soon goes out of date."""

import re

from cache_middleware.semantic.matching.lexicon import cue
from cache_middleware.semantic.matching.passages import SHORT_TEXT
from cache_middleware.semantic.matching.tokens import tidy

_SENTENCE_END = re.compile(r"(?<=[.?!])\s|(?<=[\n。\uff1f])")


def is_about_now(text: str) -> bool:
    """As "What time is it?" or "the latest news". It errs toward yes, which only costs hits.

    Nearly every long document says "now" somewhere, so only its two ends and its questions count.
    """
    if len(text) > SHORT_TEXT:
        questions = (s for s in _SENTENCE_END.split(text) if s.endswith(("?", "\uff1f")))
        text = "\n".join([text[: SHORT_TEXT // 2], *questions, text[-SHORT_TEXT // 2 :]])
    return cue("about now").search(tidy(text)) is not None
