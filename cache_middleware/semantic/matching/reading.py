"""A short text as the rules compare it: a list of terms, each clause's auxiliary at its head."""

import functools
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import FUNCTION_WORDS, WORDS, analyse, is_typo
from cache_middleware.semantic.matching.phrasing import rephrase
from cache_middleware.semantic.matching.tokens import BOUNDARIES, LITERAL, tokenize

_AUXILIARIES = WORDS["auxiliary"]
_DETERMINERS = WORDS["determiner"]
_CLAUSE_OPENERS = WORDS["wh"] | WORDS["joiner"] - {"and", "or", "vs", "that"}
_QUANTIFIERS = {"all", "every", "both", "many", "everyone", "everything"}
_NOT_LATIN = re.compile(r"[\u0370-\u1dff\u3000-\ud7ff]")


class Term(NamedTuple):
    lemma: str
    inflection: str = ""
    determiner: str = ""
    word: str = ""
    """As typed, so a name keeps its capital."""

    @property
    def is_literal(self) -> bool:
        return self.lemma[0] == LITERAL or not (self.lemma[-1].isalpha() or self.lemma in ".,")

    @property
    def is_name(self) -> bool:
        return self.word != self.word.lower()


class Reading:
    def __init__(self, text: str) -> None:
        self.text = text
        self.words, self.literals = tokenize(text)
        self._look_up()

    def _look_up(self) -> None:
        entries = [analyse(word.lower()) for word in self.words]
        self.lemmas = {lemma for lemma, _ in entries}
        self._unknown = {
            word
            for word, (_, inflection) in zip(self.words, entries, strict=True)
            if inflection == "?" and word.islower()
        }
        self.is_english = (
            len(self._unknown) * 3 <= len(entries)
            and WORDS["foreign"].isdisjoint(self.words)
            and (self.text.isascii() or not _NOT_LATIN.search(" ".join(self.words)))
        )

    def corrected(self, other: "Reading") -> "Reading":
        """This reading with its typos replaced by the words that the other text has."""
        if not self._unknown:
            return self
        meant = [word for word in other.words if word.islower() and word not in self.words]
        fixes = {
            typed: word
            for typed in self._unknown.difference(other.words)
            for word in meant
            if is_typo(typed, word)
        }
        if not fixes:
            return self
        reading = Reading(self.text)
        reading.words = [fixes.get(word, word) for word in self.words]
        reading._look_up()
        return reading

    @property
    def mentions_words(self) -> bool:
        return not WORDS["mention"].isdisjoint(self.lemmas)

    @functools.cached_property
    def _phrasings(self) -> tuple[list[str], list[str]]:
        return rephrase(self.words)

    @property
    def answer_form(self) -> list[str]:
        """Whether the text asks for a list, a definition or the like. A plain question is open."""
        return [word for word in self._phrasings[0] if word[0] == "@"]

    @functools.cached_property
    def terms(self) -> list[Term]:
        """What is left once everything harmless is evened out."""
        return self._terms(self._phrasings[0])

    @functools.cached_property
    def reworded_terms(self) -> list[Term]:
        harmless, reworded = self._phrasings
        return self.terms if harmless == reworded else self._terms(reworded)

    def _terms(self, words: list[str]) -> list[Term]:
        terms: list[Term] = []
        determiner = ""
        words = _hoist_auxiliaries(words)
        for word, following in zip(words, [*words[1:], "."], strict=False):
            if word in _DETERMINERS and following not in FUNCTION_WORDS and following not in ".,":
                determiner += word
            elif word[0] == LITERAL:
                terms.append(Term(LITERAL + self.literals[int(word[1:])], "", determiner))
                determiner = ""
            elif word in BOUNDARIES:
                terms.append(Term(","))
            else:
                terms.append(Term(*analyse(word.lower()), determiner, word))
                determiner = ""
        return terms


def _hoist_auxiliaries(words: list[str]) -> list[str]:
    """Give "what is X" and "what X is" one order, and drop pauses that grammar implies."""
    result: list[str] = []
    head, hoisted = 0, False
    for at, word in enumerate(words):
        previous = words[at - 1] if at else "."
        following = words[at + 1] if at + 1 < len(words) else "."
        if word in BOUNDARIES:
            if following not in FUNCTION_WORDS or previous in ("no", "not"):
                result.append(word)
            head, hoisted = len(result), False
        elif word in _CLAUSE_OPENERS:
            result.append(word)
            head, hoisted = len(result), False
        elif word in _AUXILIARIES and not hoisted:
            if previous in BOUNDARIES and following != "not":
                result.append("whether")
                head += 1
            if word != "do":
                result.insert(head, word)
                head += 1
            hoisted = True
        elif (
            word == "not" and hoisted and result[:1] == ["why"] and head <= 2 and following != "to"
        ):
            result.insert(head if _QUANTIFIERS.isdisjoint(result) else len(result), word)
        elif word[0] != "@":
            result.append(word)
    return result
