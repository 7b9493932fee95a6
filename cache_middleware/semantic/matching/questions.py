"""Which sentences are questions. In "It has shipped?" nothing but the mark says so."""

import re
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import WORDS, cue

_NO_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in WORDS["dotted"])
_SENTENCE_END = re.compile(
    rf"(?<=[?!؟])\s+|(?<=\w\w\.){_NO_ABBREVIATION}\s+|(?<=。)|(?<=[^ -~][?!])(?=\w)", re.I
)
# A Greek question ends in a semicolon.
_QUESTION_MARK = re.compile(r"""¿|[?؟՞‽⁇⁈⁉❓❔][\W_]*$|[\u0370-\u03ff] ?;$""")
_FULL_STOP = re.compile(r"[.!。।]$")


class Questions(NamedTuple):
    sentences: list[bool]
    """Whether each sentence is a question."""
    rest_on_marks: bool
    """Whether any of them would be read the other way without its mark."""


def questions_in(text: str) -> Questions:
    sentences, rest_on_marks = [], False
    for sentence in filter(None, _SENTENCE_END.split(text)):
        is_question, rests_on_mark = _mood(sentence)
        sentences.append(is_question)
        rest_on_marks |= rests_on_mark
    return Questions(sentences, rest_on_marks)


def _mood(sentence: str) -> tuple[bool, bool]:
    """Whether it is a question, and whether its mark says otherwise than its words."""
    if cue("surely asks").search(sentence):
        return True, False
    seems_to_ask = cue("seems to ask").search(sentence) is not None
    if _QUESTION_MARK.search(sentence):
        return True, not seems_to_ask
    if _FULL_STOP.search(sentence):
        return False, seems_to_ask
    return seems_to_ask, False


def differ_by_a_question_mark(a: str, b: str) -> bool:
    """A question by its words may match an order, as "What is X?" does "Explain X"."""
    x, y = questions_in(a), questions_in(b)
    return (x.rest_on_marks or y.rest_on_marks) and x.sentences != y.sentences
