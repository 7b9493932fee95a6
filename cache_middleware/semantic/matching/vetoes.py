"""Differences that are known to matter, and that no verifier may overrule."""

import itertools

from cache_middleware.semantic.matching.lexicon import FUNCTION_WORDS, WORDS, are_opposites
from cache_middleware.semantic.matching.reading import Reading, Term

_DECISIVE = frozenset(" ".join(WORDS["decisive"]).split()) | WORDS["time"]
_RIVALS = [
    ("the kind of question differs", {"when", "where", "why", "who", "whether"}),
    ("ability and obligation differ", {"can", "should", "must"}),
    ("and and or differ", {"and", "or"}),
    ("a direction differs", {"to", "from"}),
]
_OPPOSED = [("on", "off"), ("in", "out"), ("up", "down"), ("over", "under"), ("before", "after")]


def veto(a: Reading, b: Reading) -> str | None:
    """Why these texts must not be put to a verifier, if there is a reason."""
    if not (a.is_english and b.is_english):
        return None
    x, y = a.reworded_terms, b.reworded_terms
    lemmas_x, lemmas_y = {term.lemma for term in x}, {term.lemma for term in y}
    only_x, only_y = lemmas_x - lemmas_y, lemmas_y - lemmas_x
    changed = [term for term in (*x, *y) if term.lemma in only_x or term.lemma in only_y]
    if any(term.is_name or term.inflection == "?" for term in changed):
        return "a name or a rare word differs"
    if a.mentions_words and b.mentions_words and _content(changed):
        return "a word that may be the subject of the question differs"
    if not _DECISIVE.isdisjoint(only_x | only_y):
        return "a person, a time, an amount or a format differs"
    for one, other in itertools.product(only_x, only_y):
        if are_opposites(one, other) or (one, other) in _OPPOSED or (other, one) in _OPPOSED:
            return "the texts use opposite words"
    for reason, rivals in _RIVALS:
        if rivals & only_x and rivals & only_y:
            return reason
    if _trades_places(_content(x), _content(y)):
        return "words have traded places"
    return _lone_difference(x, y, only_x | only_y)


def _content(terms: list[Term]) -> list[str]:
    return [term.lemma for term in terms if term.lemma not in FUNCTION_WORDS and term.lemma != ","]


def _trades_places(x: list[str], y: list[str]) -> bool:
    """Whether two words stand on each other's side of a third, as in "A owes B"."""
    positions = [y.index(lemma) for lemma in dict.fromkeys(x) if lemma in y]
    return any(
        max(positions[:at]) > position > min(positions[at + 1 :])
        for at, position in enumerate(positions[1:-1], 1)
    )


def _lone_difference(x: list[Term], y: list[Term], changed: set[str]) -> str | None:
    """Where one small thing is all that changed, it was changed on purpose."""
    if not changed:
        same_order = [term.lemma for term in x] == [term.lemma for term in y]
        return "tense, number or an article differs" if same_order else "the word order differs"
    if changed & WORDS["negation"] and changed <= WORDS["negation"] | {"with", "if", "did"}:
        return "one text is negated"
    if changed <= {"be", "was", "did", "will", "have"} and changed & {"was", "did", "will"}:
        return "the tense differs"
    if changed <= {"i", "you", "we", "me", "your", "our"}:
        return "the person differs"
    return None
