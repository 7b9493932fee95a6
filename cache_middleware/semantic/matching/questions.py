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


class Questions(NamedTuple):
    sentences: list[bool]
    """Whether each sentence is a question."""
    rest_on_marks: bool
    """Whether any of them would be a statement or an order without its mark."""


def questions_in(text: str) -> Questions:
    sentences, rest_on_marks = [], False
    for sentence in filter(None, _SENTENCE_END.split(text)):
        has_mark = _QUESTION_MARK.search(sentence) is not None
        has_words = cue("asks by its words").search(sentence) is not None
        sentences.append(has_mark or has_words)
        rest_on_marks |= has_mark and not has_words
    return Questions(sentences, rest_on_marks)


def differ_by_a_question_mark(a: str, b: str) -> bool:
    """A question by its words may match an order, as "What is X?" does "Explain X"."""
    x, y = questions_in(a), questions_in(b)
    return (x.rest_on_marks or y.rest_on_marks) and x.sentences != y.sentences
