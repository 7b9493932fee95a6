"""What the rules can find between two texts. A reason never quotes either."""

import enum
from typing import NamedTuple


class Distance(enum.IntEnum):
    HARMLESS = enum.auto()
    CLOSE = enum.auto()
    """An everyday synonym or idiom, which the embeddings need only find plausible."""
    REWORDED = enum.auto()
    """The same request, provided that the embeddings agree."""
    UNKNOWN = enum.auto()
    """The rules cannot account for a difference; a verifier may."""
    DIFFERENT = enum.auto()


class Finding(NamedTuple):
    distance: Distance
    reason: str


EQUAL = Finding(Distance.HARMLESS, "the texts are equal")
HARMLESS = Finding(Distance.HARMLESS, "only politeness, spelling or sentence form differs")
CLOSE = Finding(Distance.CLOSE, "an everyday synonym or idiom")
REWORDED = Finding(Distance.REWORDED, "a known rewording")

BELOW_THRESHOLD = Finding(Distance.UNKNOWN, "a rewording, but below the threshold")
UNMEASURED = Finding(Distance.UNKNOWN, "a rewording in a long prompt needs a verifier")
WORDING = Finding(Distance.UNKNOWN, "the words differ")
ORDER = Finding(Distance.UNKNOWN, "the word order differs")
GRAMMAR = Finding(Distance.UNKNOWN, "tense, number or an article differs")
LANGUAGE = Finding(Distance.UNKNOWN, "the words differ, in a language that the rules do not know")

FAR = Finding(Distance.DIFFERENT, "the texts are far apart")
STRICT = Finding(Distance.DIFFERENT, "a threshold of 1 allows only case and spacing")
BODY = Finding(Distance.DIFFERENT, "the body of a long prompt differs")
CASE = Finding(Distance.DIFFERENT, "a word differs in a capital that changes its meaning")
NUMBER = Finding(Distance.DIFFERENT, "a number differs")
LITERAL = Finding(Distance.DIFFERENT, "an identifier, a symbol or literal text differs")
COURTESIES = Finding(Distance.DIFFERENT, "the texts are different courtesies")
MISSING = Finding(Distance.DIFFERENT, "one text asks something where the other does not")
FORM = Finding(Distance.DIFFERENT, "another form of answer is asked for")
MARK = Finding(Distance.DIFFERENT, "only its mark makes one text a question")
NOW = Finding(Distance.DIFFERENT, "only the new text is about the present moment")
