"""A short text as the rules compare it: a list of terms, each clause's auxiliary at its head."""

import functools
import itertools
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.courtesy import request_in
from cache_middleware.semantic.matching.lexicon import FORMS, FUNCTION_WORDS, WORDS, analyse
from cache_middleware.semantic.matching.phrasing import Phrasings, rephrase
from cache_middleware.semantic.matching.spelling import is_listed, meanings
from cache_middleware.semantic.matching.tokens import BOUNDARIES, LITERAL, Tokens

_AUXILIARIES = WORDS["auxiliary"]
_DETERMINERS = WORDS["determiner"]
_CLAUSE_OPENERS = WORDS["wh"] | WORDS["joiner"] - {"and", "or", "vs", "that"}
_QUANTIFIERS = {"all", "every", "both", "many", "everyone", "everything"}
_IDIOMS = [idiom.split() for idiom in WORDS["idiom"]]
_QUOTATION = re.compile(r"""["`«„「『\uff1a]|: |(?<!\w)'""")
_ONE_THING = re.compile(r"what(?:'?s| is) (\w+s)\W*$", re.IGNORECASE)  # "what is pandas"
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
        tokens = Tokens(text)
        self.text, self.literals, self.mentions_words = text, tokens.literals, tokens.mentions_words
        self.has_quotation = tokens.ends_in_literal or _QUOTATION.search(text) is not None
        self._look_up(tokens.words)

    def _look_up(self, words: list[str]) -> None:
        entries = [analyse(word.lower()) for word in words]
        self.words, self.lemmas = words, {lemma for lemma, _ in entries}
        self._unknown = {w for w, (_, ending) in zip(words, entries, strict=True) if ending == "?"}
        strange = [w for w in self._unknown if w.islower() and not is_listed(w)]
        unquoted = " ".join(words) if self.has_quotation else self.text
        self.is_english = (
            len(strange) * 3 <= len(words)
            and WORDS["foreign"].isdisjoint(words)
            and (unquoted.isascii() or not _NOT_LATIN.search(unquoted))
        )

    def corrected(self, other: "Reading") -> "Reading":
        """This reading with its typos replaced by the words that the other text has."""
        if not self._unknown:
            return self
        theirs = {word.lower(): word for word in other.words}
        # A slip spares the first letter, and is made in a known word that this text lacks.
        lacking = {*other.words} - {*self.words}
        initials = {word[0].lower() for word in lacking if is_listed(word.lower())}
        typos = {w for w in self._unknown if w[0].lower() in initials and w.lower() not in theirs}
        fixes = {}
        for typo in (typo for typo in typos if typo not in self.exact_words):
            for meaning in meanings(typo):
                meant = [word for part in meaning.split() for word in FORMS.get(part, part).split()]
                if all(word in theirs for word in meant):
                    fixes[typo] = [theirs[word] for word in meant]
                    break
        if not fixes:
            return self
        reading = Reading(self.text)
        reading._look_up([fix for word in self.words for fix in fixes.get(word, [word])])
        return reading

    @functools.cached_property
    def exact_words(self) -> set[str]:
        """Those that may be the subject of the question, and so have no typo and no synonym."""
        if self.mentions_words:
            return set(self.words)
        exact = {verb for verb, noun in _IDIOMS if noun in self.lemmas}
        for one, other in itertools.pairwise(self.words):
            if one.lower() in WORDS["code"] or one.lower() in WORDS["before_code"]:
                exact.add(other)
            if other.lower() in WORDS["code"]:
                exact.add(one)
        if singular := _ONE_THING.match(self.text):
            exact.add(singular[1])
        if not WORDS["assigning"].isdisjoint(self.words[:1]) and "to" in self.words:
            exact.update(self.words[self.words.index("to") :])
        if not WORDS["addressing"].isdisjoint(self.lemmas):
            exact.update(word for word in self.words if word.istitle())
        if "for" in self.words and not WORDS["searching"].isdisjoint(self.lemmas):
            exact.update(self.words[self.words.index("for") :])
        return exact

    @functools.cached_property
    def phrasings(self) -> Phrasings:
        return rephrase(self.words)

    @functools.cached_property
    def terms(self) -> list[Term]:
        """What is left once everything harmless is evened out."""
        return self._terms(self.phrasings.harmless)

    @functools.cached_property
    def reworded_terms(self) -> list[Term]:
        harmless, reworded, _ = self.phrasings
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
                lemma, inflection = analyse(word.lower())
                is_counted = lemma in WORDS["unit"] and bool(terms) and terms[-1].is_literal
                terms.append(Term(lemma, "" if is_counted else inflection, determiner, word))
                determiner = ""
        return terms


@functools.lru_cache(maxsize=1024)  # one lookup reads its text twice, and candidates recur
def read_request(text: str) -> Reading:
    """A short, tidy text without its courtesies."""
    return Reading(request_in(text))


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
        else:
            result.append(word)
    return result
