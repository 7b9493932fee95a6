"""The few changes of word order that leave who does what to whom alone."""

from cache_middleware.semantic.matching.lexicon import FUNCTION_WORDS, WORDS, shared_start
from cache_middleware.semantic.matching.reading import Term

_BEFORE_A_PAIR = {"between", "with", "compare", "of", "for", "about", "accept", "support"}


def restore_order(a: list[Term], b: list[Term]) -> tuple[list[Term], list[Term]] | None:
    """Both lists in one order, if a single harmless move is all that parts them."""
    for first, second, flip in ((a, b, 1), (b, a, -1)):
        lemmas, wanted = [term.lemma for term in first], [term.lemma for term in second]
        if lemmas == wanted:
            return a, b
        start = shared_start(lemmas, wanted)
        shared_end = min(shared_start(lemmas[::-1], wanted[::-1]), len(second) - start)
        end = len(first) - shared_end
        for begin in {start, max(start - 1, 0)}:
            for middle in _moves(first, begin, end):
                moved = [*first[:begin], *middle, *first[end:]]
                if [term.lemma for term in moved] == wanted:
                    return (moved, second) if flip == 1 else (second, moved)
    return None


def _moves(terms: list[Term], begin: int, end: int) -> list[list[Term]]:
    """Every harmless rearrangement of terms[begin:end]."""
    lemmas = [term.lemma for term in terms]
    before = lemmas[begin - 1] if begin else ""
    ends_phrase = end == len(terms) or lemmas[end] in FUNCTION_WORDS or lemmas[end] == ","
    moves = []
    for cut in range(begin + 1, end if ends_phrase and end - begin <= 10 else 0):
        left, link, right = terms[begin:cut], lemmas[cut], terms[cut + 1 : end]
        if _may_pass(lemmas[begin:cut], lemmas[cut:end]):
            moves.append([*terms[cut:end], *left])
        if not (_is_noun_phrase(left) and _is_noun_phrase(right)):
            continue
        if link in ("or", "vs") or (link == "and" and before in _BEFORE_A_PAIR):
            alone = sum(lemma in ("and", "or", "vs") for lemma in lemmas) == 1
            numbers = any(term.is_literal for term in terms)
            if alone and not numbers and WORDS["ordered"].isdisjoint(lemmas):
                moves.append([*right, terms[cut], *left])
        elif before in FUNCTION_WORDS or not before:
            owned = [left[0]._replace(determiner=""), *left[1:]]
            if link == "of" and left[-1].lemma not in WORDS["depiction"]:
                moves.append([*right, Term("'s", word="'s"), *owned])
            if link in ("of", "for") and len(left) == 1 and left[0].lemma in WORDS["attribute"]:
                determiner = right[0].determiner or left[0].determiner
                moves.append([right[0]._replace(determiner=determiner), *right[1:], *owned])
    if end - begin == 1 and lemmas[begin] == "'s" and WORDS["depiction"].isdisjoint(lemmas):
        moves.append([])
    return moves


def _is_noun_phrase(terms: list[Term]) -> bool:
    lemmas = {term.lemma for term in terms}
    return 0 < len(terms) <= 3 and lemmas.isdisjoint(FUNCTION_WORDS - {"up"} | {",", "'s"})


def _is_phrase(lemmas: list[str], prepositions: frozenset[str] | set[str]) -> bool:
    return len(lemmas) > 1 and lemmas[0] in prepositions and FUNCTION_WORDS.isdisjoint(lemmas[1:])


def _may_pass(mover: list[str], passed: list[str]) -> bool:
    """Whether `mover` means the same on either side of `passed`."""
    if len(mover) == 1 and mover[0] in WORDS["manner"]:
        return FUNCTION_WORDS.isdisjoint(passed)
    is_route = _is_phrase(passed, {"from"}) or (
        "to" in passed
        and _is_phrase(passed[: passed.index("to")], {"from"})
        and _is_phrase(passed[passed.index("to") :], {"to"})
    )
    if mover[-1] in WORDS["time"] and mover[:-1] in ([], ["on"], ["in"]):
        is_place = _is_phrase(passed, {"in", "at", "near"})
        return (is_route or is_place) and WORDS["time"].isdisjoint(passed)
    return _is_phrase(mover, {"to"}) and _is_phrase(passed, {"from"})
