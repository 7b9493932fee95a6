"""Judges articles and endings, where two texts have the same lemmas in the same order."""

import enum

from cache_middleware.semantic.matching.findings import (
    CLOSE,
    GRAMMAR,
    HARMLESS,
    REWORDED,
    WORDING,
    Finding,
)
from cache_middleware.semantic.matching.lexicon import WORDS
from cache_middleware.semantic.matching.reading import Term

_ASKING = WORDS["wh"] | {"i", "be", "was", "did"}
_HOW_TO = (["how", "to"], ["whether", "can"], ["where", "can"])
_ANY_ONE = {("a", ""), ("", "s")}
_VAGUE = {"", "a", "any", "some"}


class _Sentence(enum.Enum):
    DEFINITION = enum.auto()  # "what is iron" is not "what is an iron"
    ORDER = enum.auto()  # "delete a file" is not "delete the files"
    QUESTION = enum.auto()
    HOW_TO = enum.auto()  # the steps for one file are those for many


def names_a_term(terms: list[Term]) -> bool:
    """As in "what is a gift tax", which is a question about those very words."""
    return len(terms) < 5 and asks_what(terms) and terms[-2].determiner != "the"


def compare_grammar(a: list[Term], b: list[Term], exact: set[str]) -> Finding:
    sentence, finding = _sentence(a), HARMLESS
    for at, (x, y) in enumerate(zip(a, b, strict=True)):
        forms = {(x.determiner, x.inflection), (y.determiner, y.inflection)}
        if {x.word, y.word} & exact and (len(forms) > 1 or x.word.lower() != y.word.lower()):
            return GRAMMAR if len(forms) > 1 else WORDING
        if len(forms) == 1 or (forms == {("", ""), ("", "s")} and _is_verb(a, at)):
            continue
        if sentence is _Sentence.DEFINITION and forms == _ANY_ONE:
            if x.lemma in WORDS["plural_differs"]:  # otherwise "what are mutexes" asks what one is
                return GRAMMAR
        elif sentence in (_Sentence.DEFINITION, _Sentence.ORDER):
            return GRAMMAR
        elif sentence is _Sentence.QUESTION and forms == _ANY_ONE and a[at - 1].lemma == "of":
            finding = max(finding, CLOSE)  # "the lifespan of a cat" is that of cats
        else:
            articles = _compare_articles(x, y, sentence, a[0].lemma)
            finding = max(finding, articles, _compare_endings(x, y, sentence, a[at - 1].lemma))
    return finding


def asks_what(terms: list[Term]) -> bool:
    return [term.lemma for term in terms[:2]] == ["what", "be"]


def _sentence(terms: list[Term]) -> _Sentence:
    if len(terms) < 4 and asks_what(terms):
        return _Sentence.DEFINITION
    if [term.lemma for term in terms[:2]] in _HOW_TO:
        return _Sentence.HOW_TO
    return _Sentence.QUESTION if terms[0].lemma in _ASKING else _Sentence.ORDER


def _compare_articles(x: Term, y: Term, sentence: _Sentence, first_word: str) -> Finding:
    articles, is_how_to = {x.determiner, y.determiner}, sentence is _Sentence.HOW_TO
    if len(articles) == 1 or articles == {"a", "any"}:
        return HARMLESS
    if articles == {"my", "the"}:  # "what is my rate" is not "what is the rate"
        return HARMLESS if is_how_to or first_word in ("when", "where", "why") else GRAMMAR
    if articles <= _VAGUE:  # "how to get cold" is not "how to get a cold"
        return HARMLESS if is_how_to and x.inflection != y.inflection else REWORDED
    if is_how_to and articles in ({"a", "the"}, {"", "my"}):
        return CLOSE
    return CLOSE if articles in ({"", "the"}, {"this", "the"}, {"this", "my"}) else GRAMMAR


def _compare_endings(x: Term, y: Term, sentence: _Sentence, previous: str) -> Finding:
    endings, is_how_to = {x.inflection, y.inflection}, sentence is _Sentence.HOW_TO
    if len(endings) == 1 or (is_how_to and previous == "to" and endings == {"", "ing"}):
        return HARMLESS
    if endings != {"", "s"} or x.is_name or y.is_name or x.lemma in WORDS["plural_differs"]:
        return GRAMMAR
    if not (x.lemma in WORDS["attribute"] or {x.determiner, y.determiner} <= _VAGUE - {"some"}):
        return GRAMMAR
    return HARMLESS if is_how_to or x.lemma in WORDS["either_number"] else REWORDED


def _is_verb(terms: list[Term], at: int) -> bool:
    """Whether an -s is the verb's, as in "how does it work" and "how it works"."""
    helpers = WORDS["auxiliary"] | WORDS["preposition"] | {"i", "you", "we"}
    following = terms[at + 1 : at + 2]
    ends_clause = all(term.determiner or term.lemma in WORDS["preposition"] for term in following)
    return (
        at > 1
        and terms[0].lemma in ("how", "why", "when", "where")
        and helpers.isdisjoint(term.lemma for term in terms[:at])
        and (terms[at - 1].determiner == "a" or ends_clause)
    )
