"""A request as a small model should read it. The rules still judge the text as it was typed."""

import re

from cache_middleware.semantic.matching.courtesy import request_in
from cache_middleware.semantic.matching.lexicon import SHORTHAND, WORDS, analyse, usual_words
from cache_middleware.semantic.matching.passages import SHORT_TEXT
from cache_middleware.semantic.matching.spelling import meanings
from cache_middleware.semantic.matching.tokens import tidy

_WORD = re.compile(r"(?<!\S)\w[\w/]*(?=[.,?!]*(?:\s|$))")
_QUOTE = re.compile(r"""(?<!\w)['"`*]+(?=\w)|(?<=\w)['"`*]+(?!\w)""")
_MOST_UNKNOWN_WORDS = 4  # more are another language


def without_courtesies(text: str) -> str:
    return (len(text) <= SHORT_TEXT and request_in(tidy(text))) or text


def gist(text: str) -> str:
    """The text without courtesies, typos and shorthand, any of which can halve a cosine."""
    if len(text) > SHORT_TEXT:
        return text
    unknown = 0

    def plain(match: re.Match[str]) -> str:
        nonlocal unknown
        word = match[0].lower() if match.start() == 0 else match[0]
        if word in SHORTHAND:
            return SHORTHAND[word]
        if word[:-1] in WORDS["wh"] and word[-1] == "s":
            return f"{word[:-1]} is"
        lemma, inflection = analyse(word.lower())
        if inflection == "?" and (unknown := unknown + 1) <= _MOST_UNKNOWN_WORDS:
            word = next(iter(meanings(word)), word)
            lemma = analyse(word.lower())[0]
        return usual_words().get(lemma, word) if word.islower() else word

    request = _QUOTE.sub("", request_in(tidy(text)))
    return _WORD.sub(plain, request) or text
