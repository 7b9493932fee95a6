"""How far apart two short texts are, when every difference must be accounted for."""

import enum
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import WORDS, analyse, synonyms
from cache_middleware.semantic.matching.order import restore_order
from cache_middleware.semantic.matching.phrasing import rule_words
from cache_middleware.semantic.matching.reading import Reading, Term
from cache_middleware.semantic.matching.tokens import works_on_text

_COURTESY = "|".join(map(re.escape, sorted(WORDS["foreign_courtesy"])))
_FOREIGN_EDGES = re.compile(
    rf"^(?:[¡¿ ]|(?:{_COURTESY})[,!.、]|请问)+|(?:[,.?] ?(?:{_COURTESY}))?[ .?!。؟।]*$",
    re.IGNORECASE,
)
_SAME_ALTERNATIVES = re.compile(r" ((?:\S+ ){1,2})or \1")
_ASKING = WORDS["wh"] | {"i", "be", "was", "did"}


class Distance(enum.IntEnum):
    HARMLESS = enum.auto()
    REWORDED = enum.auto()
    """The same request, provided that the embeddings agree."""
    UNKNOWN = enum.auto()
    """The rules cannot account for a difference; a verifier may."""
    DIFFERENT = enum.auto()


class Finding(NamedTuple):
    distance: Distance
    reason: str


HARMLESS = Finding(Distance.HARMLESS, "only politeness, spelling or sentence form differs")
_REWORDED = Finding(Distance.REWORDED, "a known rewording")
_WORDS = Finding(Distance.UNKNOWN, "the words differ")
_ORDER = Finding(Distance.UNKNOWN, "the word order differs")
_GRAMMAR = Finding(Distance.UNKNOWN, "tense, number or an article differs")
_LANGUAGE = Finding(Distance.UNKNOWN, "the words differ, in a language that the rules do not know")
_CASE = Finding(Distance.DIFFERENT, "a word differs in a capital that changes its meaning")
_NUMBER = Finding(Distance.DIFFERENT, "a number differs")
_LITERAL = Finding(Distance.DIFFERENT, "an identifier, a symbol or literal text differs")
COURTESIES = Finding(Distance.DIFFERENT, "the texts are different courtesies")
_FORM = Finding(Distance.DIFFERENT, "another form of answer is asked for")


def compare(a: Reading, b: Reading) -> Finding:
    if a.text == b.text:
        return HARMLESS
    if _numbers(a) != _numbers(b):
        return _NUMBER
    changed = {*a.words} ^ {*b.words}
    assigns = not WORDS["assigning"].isdisjoint(a.words[:2])
    cased = {word for word in changed if assigns or word.lower() in WORDS["case_matters"]}
    if len(cased) > len({word.lower() for word in cased}):
        return _CASE
    if not (a.is_english and b.is_english):
        return _compare_foreign(a, b)
    if a.literals != b.literals:
        return _LITERAL
    if _compares_spellings(a) or _compares_spellings(b):
        return _LITERAL
    mentions = a.mentions_words or b.mentions_words
    if not mentions:
        a, b = a.corrected(b), b.corrected(a)
    if _has_stray_word(a, b) or _has_stray_word(b, a):
        return _WORDS
    if " ".join(a.words).lower().rstrip(" .") == " ".join(b.words).lower().rstrip(" ."):
        return HARMLESS
    if a.answer_form and b.answer_form and a.answer_form != b.answer_form:
        return _FORM
    finding = _compare_terms(a.terms, b.terms, mentions)
    reworded = a.reworded_terms is not a.terms or b.reworded_terms is not b.terms
    if finding.distance is Distance.UNKNOWN and reworded:
        return max(_REWORDED, _compare_terms(a.reworded_terms, b.reworded_terms, mentions))
    return finding


def _compares_spellings(reading: Reading) -> bool:
    """As in "color or colour", whose two sides the rules would even out."""
    lemmas = (analyse(word)[0] + " " for word in reading.words)
    return "or" in reading.lemmas and _SAME_ALTERNATIVES.search("".join(lemmas)) is not None


def _has_stray_word(a: Reading, b: Reading) -> bool:
    """A quick refusal: `a` has a word that neither a phrase rule nor a synonym can explain."""
    strays = a.lemmas - b.lemmas - rule_words()
    return any(word.isalpha() and synonyms(word).isdisjoint(b.lemmas) for word in strays)


def _numbers(reading: Reading) -> list[str]:
    return [word for word in reading.words if word[-1].isdigit() and word[0] != "§"]


def _compare_foreign(a: Reading, b: Reading) -> Finding:
    if re.findall(r"\d+", a.text) != re.findall(r"\d+", b.text):
        return _NUMBER
    if [*filter(str.isascii, a.literals)] != [*filter(str.isascii, b.literals)]:
        return _LITERAL
    if any(works_on_text(text) or ":" in text or '"' in text for text in (a.text, b.text)):
        return _LITERAL
    bare_a, bare_b = (_FOREIGN_EDGES.sub("", " ".join(r.text.split())) for r in (a, b))
    return HARMLESS if bare_a and bare_a.lower() == bare_b.lower() else _LANGUAGE


def _compare_terms(a: list[Term], b: list[Term], mentions: bool) -> Finding:
    if not a and not b:
        return COURTESIES
    if not a or not b or abs(len(a) - len(b)) > 1:
        return _WORDS
    a, b = _fold_past(a, b), _fold_past(b, a)
    lemmas_a, lemmas_b = {term.lemma for term in a}, {term.lemma for term in b}
    only_a = [term for term in a if term.lemma not in lemmas_b]
    finding, unmatched, b = HARMLESS, 0, list(b)
    for at, term in enumerate(b):
        if term.lemma in lemmas_a or term.lemma in ("'s", "of", "for"):
            continue
        for other in () if mentions else only_a:
            if not (term.is_name or other.is_name) and other.lemma in synonyms(term.lemma):
                b[at], finding = term._replace(lemma=other.lemma), _REWORDED
                break
        else:
            unmatched += 1
    if unmatched:
        return _WORDS
    aligned = restore_order(a, b)
    if aligned is None:
        return _ORDER if lemmas_a == lemmas_b else _WORDS
    return max(finding, _compare_grammar(*aligned, mentions))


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


def _compare_grammar(a: list[Term], b: list[Term], mentions: bool) -> Finding:
    """Judge articles and inflections, given the same lemmas in the same order."""
    lemmas = [term.lemma for term in a]
    # "Delete a file" is not "delete the files", and "what is iron" is not "what is an iron".
    exacting = mentions or lemmas[0] not in _ASKING or (lemmas[:2] == ["what", "be"] and len(a) < 4)
    about_doing = lemmas[:2] in (["how", "to"], ["whether", "can"], ["where", "can"])
    finding = HARMLESS
    for at, (x, y) in enumerate(zip(a, b, strict=True)):
        determiners = {x.determiner, y.determiner}
        if len(determiners) > 1:
            vague = determiners <= {"", "a", "any", "some"} or determiners == {"", "the"}
            definite = determiners <= {"the", "my", "this"}
            if exacting or not (vague or definite or about_doing):
                return _GRAMMAR
            # "Reset my password" and "reset a password" are one how-to; "get cold" is another.
            same_steps = about_doing and ("" not in determiners or x.inflection != y.inflection)
            own = determiners == {"my", "the"} and lemmas[0] in ("when", "where", "why")
            finding = finding if same_steps or own or determiners == {"a", "any"} else _REWORDED
        if x.inflection == y.inflection:
            if mentions and x.word.lower() != y.word.lower():
                return _WORDS
            continue
        if {x.inflection, y.inflection} == {"", "ing"} and lemmas[at - 1] == "to" and about_doing:
            continue
        if {x.inflection, y.inflection} != {"", "s"} or x.is_name or y.is_name:
            return _GRAMMAR
        if lemmas[0] in WORDS["wh"] and at == len(a) - 1 > 1 and _is_agreement(a, determiners):
            continue
        countable = x.lemma in WORDS["attribute"] or determiners <= {"", "a", "any"}
        if exacting or not countable or x.lemma in WORDS["plural_differs"]:
            return _GRAMMAR
        finding = finding if about_doing or x.lemma in WORDS["either_number"] else _REWORDED
    return finding


def _is_agreement(terms: list[Term], determiners: set[str]) -> bool:
    """Whether a final -s is the verb's, as in "how does it work" and "how it works"."""
    helpers = WORDS["auxiliary"] | WORDS["preposition"] | {"i", "you", "we"}
    return (
        determiners == {""}
        and terms[0].lemma in ("how", "why", "when", "where")
        and (helpers.isdisjoint(term.lemma for term in terms))
    )
