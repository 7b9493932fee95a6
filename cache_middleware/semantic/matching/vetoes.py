"""Differences that are known to matter, and that no verifier may overrule."""

import itertools

from cache_middleware.semantic.matching.grammar import names_a_term
from cache_middleware.semantic.matching.lexicon import (
    FUNCTION_WORDS,
    WORDS,
    are_opposites,
    synonyms,
)
from cache_middleware.semantic.matching.order import moves_whole_phrases
from cache_middleware.semantic.matching.reading import Reading, Term

_DECISIVE = frozenset(" ".join(WORDS["decisive"]).split()) | WORDS["time"]
_FEW_WORDS = 3
_MANY_WORDS = 7  # from here on, a small change hides from both the cosine and a verifier
_RIVALS = [
    ("the kind of question differs", {"when", "where", "why", "who", "whether"}),
    ("ability and obligation differ", {"can", "should", "must", "need"}),
    ("and and or differ", {"and", "or"}),
    ("a direction differs", {"to", "from"}),
    ("the person differs", {"me", "you"}),
    ("a unit differs", WORDS["unit"]),
]
_STANCES = [{"can", "should"}, *({"possible", word} for word in ("okay", "safe", "legal"))]
_ASKING_IF_ONE_WILL = {"whether", "can", "will", "you", "someone", "anyone"}
_OPPOSED = [("on", "off"), ("in", "out"), ("up", "down"), ("over", "under"), ("before", "after")]


def veto(a: Reading, b: Reading, *, is_near: bool) -> str | None:
    """Why these texts must not be put to a verifier. `is_near`: they reach the threshold."""
    if not (a.is_english and b.is_english):
        return None
    x, y = a.reworded_terms, b.reworded_terms
    lemmas_x, lemmas_y = {term.lemma for term in x}, {term.lemma for term in y}
    only_x, only_y = lemmas_x - lemmas_y, lemmas_y - lemmas_x
    changed = [term for term in (*x, *y) if term.lemma in only_x or term.lemma in only_y]
    if any(term.is_name or term.inflection == "?" for term in changed):
        return "a name or a rare word differs"
    if x == y or (not changed and _verb_forms(x) == _verb_forms(y) and moves_whole_phrases(x, y)):
        return None
    if a.text.replace("'", "") == b.text.replace("'", ""):
        return "an apostrophe makes another word"
    exact = a.exact_words | b.exact_words
    swaps_a_term = names_a_term(x) and names_a_term(y) and _content(changed)
    if swaps_a_term or any(t.word in exact and t.lemma not in FUNCTION_WORDS for t in changed):
        return "a word that may be the subject of the question differs"
    if _marked_forms(x, lemmas_y) != _marked_forms(y, lemmas_x):
        return "a name's form or a degree of comparison differs"
    # In a sentence written anew, a "their" or a stray opposite is only part of the new wording.
    is_edit = len(_content(changed)) <= _FEW_WORDS
    persons = WORDS["third_person"] & only_x, WORDS["third_person"] & only_y
    if not _DECISIVE.isdisjoint(only_x | only_y) or (any if is_edit else all)(persons):
        return "a person, a time, an amount or a format differs"
    for one, other in itertools.product(only_x, only_y) if is_edit else ():
        if are_opposites(one, other) or (one, other) in _OPPOSED or (other, one) in _OPPOSED:
            return "the texts use opposite words"
    if a.lemmas ^ b.lemmas in _STANCES:  # as typed, since phrase rules even some of these out
        return "what is possible and what is advisable differ"
    for reason, rivals in _RIVALS:
        if rivals & only_x and rivals & only_y:
            return reason
    if _changes_preposition_of_a_number(x, y):
        return "a number has another role"
    if _content(x) == _content(y) and _verb_forms(x) != _verb_forms(y):
        return "the tense differs"
    if _trades_places(_content(x), _content(y)):
        return "words have traded places"
    shared_x, shared_y = ([w for w in _content(t) if w in lemmas_x & lemmas_y] for t in (x, y))
    is_long = len(shared_x) >= _MANY_WORDS
    if is_long and shared_x != shared_y and len(_content(changed)) <= len(shared_x) / 2:
        return "the same words are arranged differently"
    if len(_content(x)) == len(_content(y)) and len(_content(changed)) == 1:
        return "one text repeats a word where the other has two"
    if (is_long or not is_near) and _is_substitution(x, y):
        return "one word is replaced by another that is not its synonym"
    return _lone_difference(x, y, only_x | only_y)


def _content(terms: list[Term]) -> list[str]:
    return [term.lemma for term in terms if term.lemma not in FUNCTION_WORDS and term.lemma != ","]


def _marked_forms(terms: list[Term], shared: set[str]) -> set[tuple[str, str]]:
    """As in "Aliens" beside "Alien", and "best" beside "good"."""
    marked = (
        t for t in terms if t.inflection in ("er", "est") or (t.is_name and t.inflection == "s")
    )
    return {(term.lemma, term.inflection) for term in marked if term.lemma in shared}


def _verb_forms(terms: list[Term]) -> list[str]:
    return [term.inflection for term in terms if term.inflection in ("ed", "ing")]


def _changes_preposition_of_a_number(x: list[Term], y: list[Term]) -> bool:
    """As in "cut it by 5" and "cut it to 5"."""
    before_x, before_y = (
        {
            term.lemma: previous.lemma
            for previous, term in itertools.pairwise(terms)
            if term.is_literal and previous.lemma in WORDS["preposition"]
        }
        for terms in (x, y)
    )
    return any(before_y.get(number, word) != word for number, word in before_x.items())


def _is_substitution(x: list[Term], y: list[Term]) -> bool:
    if len(x) != len(y):
        return False
    swaps = [(p.lemma, q.lemma) for p, q in zip(x, y, strict=True) if p.lemma != q.lemma]
    return len(swaps) == 1 and swaps[0][0] not in synonyms(swaps[0][1], loose=True)


def _trades_places(x: list[str], y: list[str]) -> bool:
    """Whether two words stand on each other's side of a third, as in "A owes B"."""
    positions = [y.index(lemma) for lemma in dict.fromkeys(x) if lemma in y]
    return any(
        max(positions[:at]) > position > min(positions[at + 1 :])
        for at, position in enumerate(positions[1:-1], 1)
    )


def _lone_difference(x: list[Term], y: list[Term], changed: set[str]) -> str | None:
    """Where one small thing is all that changed, it was changed on purpose."""
    if changed <= {",", "of", "to"} or changed == {"'s"}:
        same_order = _content(x) == _content(y)
        return "tense, number or an article differs" if same_order else "the word order differs"
    if changed & WORDS["negation"] and changed <= WORDS["negation"] | {"with", "if", "did"}:
        return "one text is negated"
    if changed <= {"be", "was", "did", "will", "have"} and changed & {"was", "did", "will"}:
        return "the tense differs"
    if changed <= _ASKING_IF_ONE_WILL:
        return "one text asks what the other orders"
    if changed in ({"to", "for"}, {"can", "could"}, {"what", "time", "when"}):
        return "one small word differs, and nothing else"
    if changed <= {"i", "you", "we", "me", "your", "our"}:
        return "the person differs"
    return None
