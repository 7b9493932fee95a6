"""The few changes of word order that leave who does what to whom alone."""

import itertools
from collections.abc import Iterator

from cache_middleware.semantic.matching.lexicon import (
    FUNCTION_WORDS,
    WORDS,
    known_names,
    shared_start,
)
from cache_middleware.semantic.matching.reading import Term

_LONGEST_MOVE = 12
_LINKS = {",", "and", "or", "vs"}
_WHEN = WORDS["time"] | WORDS["period"]
_BETWEEN_PHRASES = FUNCTION_WORDS | {","}
_MAY_TAKE_A_TIME = {"from", "to", "until", "since", "of", "for", "by", "about"}
_PASSED_BY_A_TIME = WORDS["preposition"] - _MAY_TAKE_A_TIME


def restore_order(a: list[Term], b: list[Term]) -> tuple[list[Term], list[Term]] | None:
    """Both lists in one order, if a single harmless move is all that parts them."""
    for first, second, flip in ((a, b, 1), (b, a, -1)):
        lemmas, wanted = _lemmas(first), _lemmas(second)
        if lemmas == wanted:
            return a, b
        start = shared_start(lemmas, wanted)
        shared_end = min(shared_start(lemmas[::-1], wanted[::-1]), len(second) - start)
        # What has moved may begin or end with the same word as what it has passed.
        begins = {start, max(start - 1, 0)}
        ends = {len(first) - shared_end, len(first) - max(shared_end - 1, 0)}
        for begin, end in itertools.product(begins, ends):
            for middle in _moves(first, begin, end) if end - begin <= _LONGEST_MOVE else ():
                moved = [*first[:begin], *middle, *first[end:]]
                if _lemmas(moved) == wanted:
                    return (moved, second) if flip == 1 else (second, moved)
    return None


def moves_whole_phrases(a: list[Term], b: list[Term]) -> bool:
    """Whether the texts differ only in the order of phrases with different prepositions."""
    (head_a, *phrases_a), (head_b, *phrases_b) = _phrases(a), _phrases(b)
    is_plain = len({phrase[0] for phrase in phrases_a}) == len(phrases_a)
    has_moved = head_a == head_b and phrases_a != phrases_b
    return is_plain and has_moved and sorted(phrases_a) == sorted(phrases_b)


def _phrases(terms: list[Term]) -> list[list[str]]:
    phrases: list[list[str]] = [[]]
    for lemma in _lemmas(terms):
        if lemma in WORDS["preposition"] and lemma != "of":
            phrases.append([])
        phrases[-1].append(lemma)
    return phrases


def _lemmas(terms: list[Term]) -> list[str]:
    return [term.lemma for term in terms]


def _moves(terms: list[Term], begin: int, end: int) -> Iterator[list[Term]]:
    """Every harmless rearrangement of terms[begin:end]."""
    lemmas = _lemmas(terms)
    before, after = lemmas[begin - 1] if begin else ",", lemmas[end] if end < len(terms) else ","
    if lemmas[begin:end] == ["'s"] and after in WORDS["attribute"]:
        yield []
    if end - begin > 1 and WORDS["adjective"].issuperset(set(lemmas[begin:end]) - {",", "and"}):
        first, *middle, last = terms[begin:end]  # "a short, funny toast"
        yield [last._replace(determiner=first.determiner), *middle, first._replace(determiner="")]
    if (begin, end) == (0, len(terms)) and _are_keywords_about(terms[0], terms[1:]):
        yield [*terms[1:], terms[0]]
    ends_phrase = after in _BETWEEN_PHRASES
    is_two_verbs = before == "to" and lemmas[begin + 1 : end - 1] == ["or"]
    ends_list = ends_phrase or is_two_verbs or after in WORDS["after_a_list"]
    if _is_list(lemmas, begin, end, before, ends_list):
        yield from _reorderings(terms[begin:end])
    for cut in range(begin + 1, end if ends_phrase else 0):
        left, link, right = terms[begin:cut], lemmas[cut], terms[cut + 1 : end]
        if _may_pass(lemmas[begin:cut], lemmas[cut:end]):
            yield [*terms[cut:end], *left]
        if _is_noun_phrase(left) and _is_noun_phrase(right) and before in _BETWEEN_PHRASES:
            owned = [left[0]._replace(determiner=""), *left[1:]]
            if link == "of" and left[-1].lemma not in WORDS["depiction"]:
                yield [*right, Term("'s", word="'s"), *owned]
            if link in ("of", "for") and len(left) <= 2 and left[-1].lemma in WORDS["attribute"]:
                determiner = right[0].determiner or left[0].determiner
                yield [right[0]._replace(determiner=determiner), *right[1:], *owned]


def _are_keywords_about(topic: Term, others: list[Term]) -> bool:
    """As in "pandas drop duplicate rows", where the one name may as well come last."""
    names = known_names()
    words = [term.word for term in others]
    is_plain = " ".join(words).islower() and FUNCTION_WORDS.isdisjoint(words)
    return topic.word.lower() in names and len(words) > 1 and is_plain and names.isdisjoint(words)


def _is_list(lemmas: list[str], begin: int, end: int, before: str, ends_list: bool) -> bool:
    """Whether the span holds whole items of one list, whose order says nothing."""
    links = [lemma for lemma in lemmas[begin:end] if lemma in _LINKS]
    joiners = sum(lemma in ("and", "or", "vs") for lemma in lemmas)
    if not links or (not WORDS["ordered"].isdisjoint(lemmas) and "or" not in links):
        return False
    follows_verb = begin > 1 and lemmas[begin - 2] in ("i", "you")
    starts_list = before in WORDS["before_a_list"] or follows_verb or (before == "," and begin > 0)
    return joiners == 1 and ends_list and (starts_list or "or" in links or "vs" in links)


def _reorderings(terms: list[Term]) -> Iterator[list[Term]]:
    runs = [list(run) for _, run in itertools.groupby(terms, lambda term: term.lemma in _LINKS)]
    items, links = runs[::2], [*runs[1::2], []]
    is_plain = all(_is_noun_phrase(item) for item in items) and len(items) == len(links) <= 4
    if is_plain and not any(term.is_literal for term in terms):
        for order in itertools.permutations(items):
            yield [term for pair in zip(order, links, strict=True) for run in pair for term in run]


def _is_noun_phrase(terms: list[Term]) -> bool:
    lemmas = {term.lemma for term in terms}
    return 0 < len(terms) <= 3 and lemmas.isdisjoint(FUNCTION_WORDS - {"up"} | {",", "'s"})


def _is_phrase(lemmas: list[str], prepositions: frozenset[str] | set[str]) -> bool:
    return len(lemmas) > 1 and lemmas[0] in prepositions and FUNCTION_WORDS.isdisjoint(lemmas[1:])


def _is_time(lemmas: list[str]) -> bool:
    """As "tomorrow", "on Friday at 10 am" or "per day"."""
    if lemmas[0] == "per":
        return len(lemmas) == 2 and lemmas[1] in WORDS["unit"]
    is_filler = (word in ("on", "in", "at", "next", "last") or word.isdigit() for word in lemmas)
    named = sum(word in _WHEN for word in lemmas)
    return lemmas[-1] in _WHEN and named + sum(is_filler) == len(lemmas) and lemmas[0].isalpha()


def _may_pass(mover: list[str], passed: list[str]) -> bool:
    """Whether `mover` means the same on either side of `passed`, or the other way round."""
    for one, other in (mover, passed), (passed, mover):
        if len(one) == 1 and one[0] in WORDS["manner"] and "not" not in other:
            return WORDS["joiner"].isdisjoint(other)
        if _is_time(one) and _WHEN.isdisjoint(other):
            return _is_route(other) or _is_phrase(other, _PASSED_BY_A_TIME)
        if (
            _is_phrase(one, {"about"})
            and _is_phrase(other, {"for"})
            and other[-1] in WORDS["person"]
        ):
            return True
    return _is_phrase(mover, {"to"}) and _is_phrase(passed, {"from"})


def _is_route(lemmas: list[str]) -> bool:
    cut = lemmas.index("to") if "to" in lemmas else len(lemmas)
    return _is_phrase(lemmas[:cut], {"from"}) and (
        cut == len(lemmas) or _is_phrase(lemmas[cut:], {"to"})
    )
