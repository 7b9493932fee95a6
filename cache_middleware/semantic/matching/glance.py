"""Spots at a glance most of the texts that the rules would refuse, to save reading them."""

import functools
import re

from cache_middleware.semantic.matching.lexicon import (
    FUNCTION_WORDS,
    WORDS,
    analyse,
    data_lines,
    synonyms,
)
from cache_middleware.semantic.matching.spelling import is_listed

_RULE_FILES = "phrasing.txt", "forms.txt", "courtesies.txt", "foreign.txt"
_WORD = re.compile(r"[A-Za-z]+")
_LONG_NUMBER = re.compile(r"\d{3,}")


def plainly_differ(a: str, b: str) -> bool:
    """Whether either has a number or a word that no rule, typo or synonym can explain."""
    if not (a.isascii() and b.isascii()):
        return False
    if _has_stray_number(a, b) or _has_stray_number(b, a):
        return True
    words_a, words_b = set(_WORD.findall(a)), set(_WORD.findall(b))
    return _has_stray_word(words_a, words_b, b) or _has_stray_word(words_b, words_a, a)


def _has_stray_number(text: str, other: str) -> bool:
    digits = other.replace(",", "")
    return any(number.strip("0") not in digits for number in _LONG_NUMBER.findall(text))


def _has_stray_word(words: set[str], others: set[str], other_text: str) -> bool:
    theirs = [word.lower() for word in others - words]
    for typed in words - others:
        word = typed.lower()
        lemma, inflection = analyse(word)
        if len(word) < 4 or lemma in _rule_words() or (inflection == "?" and typed == word):
            continue
        meanings = {lemma, *synonyms(lemma)}
        if word in other_text.lower() or not meanings.isdisjoint(_rule_words()):
            continue
        if not any(_may_pair(word, each) or analyse(each)[0] in meanings for each in theirs):
            return True
    return False


def _may_pair(a: str, b: str) -> bool:
    """A typo, another form and a first half start alike. Two unknown words are two names."""
    return a[0] == b[0] and (is_listed(a) or is_listed(b))


@functools.cache
def _rule_words() -> frozenset[str]:
    """The lemmas that some rule can add or remove."""
    rules = " ".join(line for name in _RULE_FILES for line in data_lines(name)).lower()
    words = _WORD.findall(rules.replace(r"\b", " "))
    return FUNCTION_WORDS.union(WORDS["speaker"], (analyse(word)[0] for word in words))
