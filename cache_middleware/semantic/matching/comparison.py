"""How far apart two short texts are, when every difference must be accounted for."""

import enum
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.foreign import plain_form
from cache_middleware.semantic.matching.glance import plainly_differ
from cache_middleware.semantic.matching.lexicon import WORDS, analyse, any_of, synonyms
from cache_middleware.semantic.matching.order import restore_order
from cache_middleware.semantic.matching.reading import Reading, Term
from cache_middleware.semantic.matching.retyping import retyped
from cache_middleware.semantic.matching.tokens import works_on_text

_SAME_ALTERNATIVES = re.compile(r" ((?:\S+ ){1,2})(?:or|and|vs) \1")
_IMPLIED_PAUSE = re.compile(
    rf"(?<! no)(?<! not)(?<!^no) [,.](?= (?:{any_of(WORDS['wh'] | WORDS['auxiliary'])}|please)\b)"
)
_SENTENCE_WORDS = WORDS["wh"] | WORDS["auxiliary"] | WORDS["subject"]
_ASKING = WORDS["wh"] | {"i", "be", "was", "did"}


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


HARMLESS = Finding(Distance.HARMLESS, "only politeness, spelling or sentence form differs")
_CLOSE = Finding(Distance.CLOSE, "an everyday synonym or idiom")
_REWORDED = Finding(Distance.REWORDED, "a known rewording")
_WORDS = Finding(Distance.UNKNOWN, "the words differ")
_ORDER = Finding(Distance.UNKNOWN, "the word order differs")
_GRAMMAR = Finding(Distance.UNKNOWN, "tense, number or an article differs")
_LANGUAGE = Finding(Distance.UNKNOWN, "the words differ, in a language that the rules do not know")
_CASE = Finding(Distance.DIFFERENT, "a word differs in a capital that changes its meaning")
_NUMBER = Finding(Distance.DIFFERENT, "a number differs")
_LITERAL = Finding(Distance.DIFFERENT, "an identifier, a symbol or literal text differs")
COURTESIES = Finding(Distance.DIFFERENT, "the texts are different courtesies")
_MISSING = Finding(Distance.DIFFERENT, "one text asks something where the other does not")
_FORM = Finding(Distance.DIFFERENT, "another form of answer is asked for")


def compare(a: Reading, b: Reading) -> Finding:
    if a.text == b.text:
        return HARMLESS
    if not (a.text and b.text):
        return _MISSING
    a, b = retyped(a, b), retyped(b, a)
    if a.is_english or b.is_english:
        a, b = a.corrected(b), b.corrected(a)
    if sorted(_numbers(a)) != sorted(_numbers(b)):
        return _NUMBER
    changed = {*a.words} ^ {*b.words}
    assigns = not WORDS["assigning"].isdisjoint(a.words[:2])
    cased = {word for word in changed if assigns or word.lower() in WORDS["case_matters"]}
    if len(cased) > len({word.lower() for word in cased}):
        return _CASE
    if not (a.is_english and b.is_english):
        return _compare_foreign(a, b)
    if sorted(a.literals) != sorted(b.literals) or _compares_spellings(a) or _compares_spellings(b):
        return _LITERAL
    finding = _compare_english(a, b)
    if finding.distance is not Distance.UNKNOWN:
        return finding
    if _numbers(a) != _numbers(b):  # they have traded places, which no verifier may allow
        return _NUMBER
    return finding if a.literals == b.literals else _LITERAL


def _compare_english(a: Reading, b: Reading) -> Finding:
    if plainly_differ(" ".join(a.words), " ".join(b.words)):
        return _WORDS
    if a.literals == b.literals and _spelling(a) == _spelling(b):
        return HARMLESS
    forms = a.phrasings.answer_form, b.phrasings.answer_form
    if all(forms) and forms[0] != forms[1]:
        return _FORM
    exact = a.exact_words | b.exact_words
    finding = _compare_terms(a.terms, b.terms, exact)
    reworded = a.reworded_terms is not a.terms or b.reworded_terms is not b.terms
    if finding.distance is Distance.UNKNOWN and reworded:
        return max(_CLOSE, _compare_terms(a.reworded_terms, b.reworded_terms, exact))
    return finding


def _spelling(reading: Reading) -> str:
    return _IMPLIED_PAUSE.sub("", " ".join(reading.words).lower().rstrip(" ."))


def _compares_spellings(reading: Reading) -> bool:
    """As in "color or colour", whose two sides the rules would even out."""
    lemmas = (analyse(word)[0] + " " for word in reading.words)
    has_pair = not reading.lemmas.isdisjoint(("or", "and", "vs"))
    return has_pair and _SAME_ALTERNATIVES.search("".join(lemmas)) is not None


def _numbers(reading: Reading) -> list[str]:
    return [word for word in reading.words if word[-1].isdigit() and word[0] != "§"]


def _compare_foreign(a: Reading, b: Reading) -> Finding:
    if re.findall(r"\d+", a.text) != re.findall(r"\d+", b.text):
        return _NUMBER
    if _code_in(a) != _code_in(b):
        return _LITERAL
    if any(works_on_text(each.text) or each.has_quotation for each in (a, b)):
        return _LITERAL
    return HARMLESS if plain_form(a.text) == plain_form(b.text) != "" else _LANGUAGE


def _code_in(reading: Reading) -> list[str]:
    return [text for text in reading.literals if text.isascii() and text.strip("?!.,")]


def _compare_terms(a: list[Term], b: list[Term], exact: set[str]) -> Finding:
    if not a and not b:
        return COURTESIES
    a, b = _as_question(a, b), _as_question(b, a)
    if not a or not b or abs(len(a) - len(b)) > 1:
        return _WORDS
    a, b = _fold_past(a, b), _fold_past(b, a)
    lemmas_a, lemmas_b = {term.lemma for term in a}, {term.lemma for term in b}
    only_a = [term for term in a if term.lemma not in lemmas_b]
    finding, unmatched, b = HARMLESS, 0, list(b)
    for at, term in enumerate(b):
        if term.lemma in lemmas_a or term.lemma in ("'s", "of", "for"):
            continue
        for other in only_a:
            is_free = not (term.is_name or other.is_name or exact & {term.word, other.word})
            if is_free and other.lemma in synonyms(term.lemma):
                is_close = other.lemma in synonyms(term.lemma, close=True)
                is_mass = not WORDS["uncountable"].isdisjoint((term.lemma, other.lemma))
                b[at] = other if is_mass else term._replace(lemma=other.lemma)
                finding = max(finding, _CLOSE if is_close else _REWORDED)
                break
        else:
            unmatched += 1
    if unmatched:
        return _WORDS
    aligned = restore_order(a, b)
    if aligned is None:
        return _ORDER if lemmas_a == lemmas_b else _WORDS
    return max(finding, _compare_grammar(*aligned, exact))


def _as_question(terms: list[Term], other: list[Term]) -> list[Term]:
    """Read the keywords "capital of Peru" as "what is the capital of Peru", if the other is so."""
    asks = [term.lemma for term in other[:2]] == ["what", "be"] and len(other) > 3
    if not (asks and other[2].determiner == "the" and len(terms) > 1):
        return terms
    if not _SENTENCE_WORDS.isdisjoint(term.lemma for term in terms):
        return terms
    return [*other[:2], terms[0]._replace(determiner=terms[0].determiner or "the"), *terms[1:]]


def _fold_past(terms: list[Term], other: list[Term]) -> list[Term]:
    """Write "when did it fall" as "when it fell", if the other text has that verb's past form."""
    past = {term.lemma for term in other if term.inflection == "ed"}
    lemmas = [term.lemma for term in terms]
    verbs = [at for at, term in enumerate(terms) if term.lemma in past]
    if "did" not in lemmas or not verbs or any(term.lemma == "did" for term in other):
        return terms
    return [
        term._replace(inflection="ed") if at == verbs[-1] else term
        for at, term in enumerate(terms)
        if at != lemmas.index("did")
    ]


def _compare_grammar(a: list[Term], b: list[Term], exact: set[str]) -> Finding:
    """Judge articles and inflections, given the same lemmas in the same order."""
    lemmas = [term.lemma for term in a]
    # "Delete a file" is not "delete the files", and "what is iron" is not "what is an iron".
    defines = lemmas[:2] == ["what", "be"] and len(a) < 4
    about_doing = lemmas[:2] in (["how", "to"], ["whether", "can"], ["where", "can"])
    finding = HARMLESS
    for at, (x, y) in enumerate(zip(a, b, strict=True)):
        determiners, mentions = {x.determiner, y.determiner}, x.word in exact
        exacting = mentions or defines or lemmas[0] not in _ASKING
        kinds = {(x.determiner, x.inflection), (y.determiner, y.inflection)}
        if defines and kinds == {("a", ""), ("", "s")} and x.lemma not in WORDS["plural_differs"]:
            continue  # "what is a mutex" and "what are mutexes"
        if len(determiners) > 1:
            vague = determiners <= {"", "a", "any", "some"} or determiners == {"", "the"}
            definite = determiners <= {"the", "my", "this"}
            if exacting or not (vague or definite or about_doing):
                return _GRAMMAR
            # "Reset my password" and "reset a password" are one how-to; "get cold" is another.
            same_steps = about_doing and ("" not in determiners or x.inflection != y.inflection)
            own = determiners == {"my", "the"} and lemmas[0] in ("when", "where", "why")
            if not (same_steps or own or determiners == {"a", "any"}):
                finding = max(finding, _REWORDED if "a" in determiners else _CLOSE)
        if x.inflection == y.inflection:
            if mentions and x.word.lower() != y.word.lower():
                return _WORDS
            continue
        if {x.inflection, y.inflection} == {"", "ing"} and lemmas[at - 1] == "to" and about_doing:
            continue
        if {x.inflection, y.inflection} != {"", "s"} or x.is_name or y.is_name:
            return _GRAMMAR
        if determiners == {""} and _is_agreement(a, at):
            continue
        countable = x.lemma in WORDS["attribute"] or determiners <= {"", "a", "any"}
        if exacting or not countable or x.lemma in WORDS["plural_differs"]:
            return _GRAMMAR
        finding = finding if about_doing or x.lemma in WORDS["either_number"] else _REWORDED
    return finding


def _is_agreement(terms: list[Term], at: int) -> bool:
    """Whether an -s is the verb's, as in "how does it work" and "how it works"."""
    helpers = WORDS["auxiliary"] | WORDS["preposition"] | {"i", "you", "we"}
    following = terms[at + 1 : at + 2]
    return (
        at > 1
        and terms[0].lemma in ("how", "why", "when", "where")
        and helpers.isdisjoint(term.lemma for term in terms[:at])
        and all(term.determiner or term.lemma in WORDS["preposition"] for term in following)
    )
