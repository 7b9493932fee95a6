"""How far apart two short texts are, when every difference must be accounted for."""

import re
from collections import Counter

from cache_middleware.semantic.matching import findings
from cache_middleware.semantic.matching.courtesy import is_about_a_courtesy
from cache_middleware.semantic.matching.findings import Distance, Finding
from cache_middleware.semantic.matching.foreign import plain_form
from cache_middleware.semantic.matching.grammar import asks_what, compare_grammar, names_a_term
from cache_middleware.semantic.matching.lexicon import WORDS, analyse, any_of, dictionary, synonyms
from cache_middleware.semantic.matching.order import restore_order
from cache_middleware.semantic.matching.questions import differ_by_a_question_mark
from cache_middleware.semantic.matching.reading import Reading, Term
from cache_middleware.semantic.matching.retyping import retyped
from cache_middleware.semantic.matching.tokens import works_on_text

_SAME_ALTERNATIVES = re.compile(r" ((?:\S+ ){1,2})(?:or|and|vs) \1")
_IMPLIED_PAUSE = re.compile(
    rf"(?<! no)(?<! not)(?<!^no) [,.](?= (?:{any_of(WORDS['wh'] | WORDS['auxiliary'])}|please)\b)"
)
_SENTENCE_WORDS = WORDS["wh"] | WORDS["auxiliary"] | WORDS["subject"]


def evened(a: Reading, b: Reading) -> tuple[Reading, Reading]:
    """Both without the differences of typography and the typos that the other shows up."""
    if a.text == b.text:
        return a, b
    a, b = retyped(a, b), retyped(b, a)
    return (a.corrected(b), b.corrected(a)) if a.is_english or b.is_english else (a, b)


def compare(a: Reading, b: Reading) -> Finding:
    if a.text == b.text:
        return findings.HARMLESS
    if not (a.text and b.text):
        return findings.MISSING
    if sorted(numbers_in(a)) != sorted(numbers_in(b)):
        return findings.NUMBER
    if _differ_in_telling_case(a, b):
        return findings.CASE
    if differ_by_a_question_mark(a.text, b.text):
        return findings.MARK
    if not (a.is_english and b.is_english):
        return _compare_foreign(a, b)
    if sorted(a.literals) != sorted(b.literals) or compares_spellings(a) or compares_spellings(b):
        return findings.LITERAL
    finding = _compare_english(a, b)
    if finding.distance is not Distance.UNKNOWN:
        return finding
    if numbers_in(a) != numbers_in(b):  # they have traded places, which no verifier may allow
        return findings.NUMBER
    return finding if a.literals == b.literals else findings.LITERAL


def _differ_in_telling_case(a: Reading, b: Reading) -> bool:
    """As "REST" and "rest", or "Nm" and "nm". A longer text with no capital at all says nothing."""
    spellings = Counter(word.lower() for word in {*a.words, *b.words})
    changed = {word.lower() for word in {*a.words} ^ {*b.words}}
    recased = {w for w in (*a.words, *b.words) if w.lower() in changed and spellings[w.lower()] > 1}
    if not recased:
        return False
    if not WORDS["assigning"].isdisjoint(a.words[:2]):
        return True
    is_careful = len(a.words) <= 4 or not any(t.islower() or t.isupper() for t in (a.text, b.text))
    return any(
        word.lower() in WORDS["case_matters"]
        or (is_careful and (len(word) <= 2 or (word.isupper() and dictionary().get(word.lower()))))
        for word in recased
    )


def _compare_english(a: Reading, b: Reading) -> Finding:
    if a.literals == b.literals and _spelling(a) == _spelling(b):
        return findings.HARMLESS
    forms = a.phrasings.answer_form, b.phrasings.answer_form
    if all(forms) and forms[0] != forms[1]:
        return findings.FORM
    exact = a.exact_words | b.exact_words
    finding = _compare_terms(a.terms, b.terms, exact)
    reworded = a.reworded_terms is not a.terms or b.reworded_terms is not b.terms
    if finding.distance is Distance.UNKNOWN and reworded:
        return max(findings.CLOSE, _compare_terms(a.reworded_terms, b.reworded_terms, exact))
    return finding


def _spelling(reading: Reading) -> str:
    return _IMPLIED_PAUSE.sub("", " ".join(reading.words).lower().rstrip(" ."))


def compares_spellings(reading: Reading) -> bool:
    """As in "color or colour", whose two sides the rules would even out."""
    lemmas = (analyse(word)[0] + " " for word in reading.words)
    has_pair = not reading.lemmas.isdisjoint(("or", "and", "vs"))
    return has_pair and _SAME_ALTERNATIVES.search("".join(lemmas)) is not None


def numbers_in(reading: Reading) -> list[str]:
    return [word for word in reading.words if word[-1].isdigit() and word[0] != "§"]


def _compare_foreign(a: Reading, b: Reading) -> Finding:
    if re.findall(r"\d+", a.text) != re.findall(r"\d+", b.text):
        return findings.NUMBER
    if code_in(a) != code_in(b) or is_about_words(a) or is_about_words(b):
        return findings.LITERAL
    is_same = plain_form(a.text) == plain_form(b.text) != ""
    return findings.HARMLESS if is_same else findings.LANGUAGE


def is_about_words(reading: Reading) -> bool:
    return reading.has_quotation or works_on_text(reading.text) or is_about_a_courtesy(reading.text)


def code_in(reading: Reading) -> list[str]:
    return [text for text in reading.literals if text.isascii() and text.strip("?!.,")]


def _compare_terms(a: list[Term], b: list[Term], exact: set[str]) -> Finding:
    if not a and not b:
        return findings.COURTESIES
    a, b = _as_question(a, b), _as_question(b, a)
    if not a or not b or abs(len(a) - len(b)) > 1:
        return findings.WORDING
    a, b = _fold_past(a, b), _fold_past(b, a)
    lemmas_a, lemmas_b = {term.lemma for term in a}, {term.lemma for term in b}
    only_a = [] if names_a_term(a) else [term for term in a if term.lemma not in lemmas_b]
    finding, unmatched, b = findings.HARMLESS, 0, list(b)
    for at, term in enumerate(b):
        if term.lemma in lemmas_a or term.lemma in ("'s", "of", "for"):
            continue
        for other in only_a:
            is_free = not (term.is_name or other.is_name or exact & {term.word, other.word})
            if is_free and other.lemma in synonyms(term.lemma):
                is_mass = not WORDS["uncountable"].isdisjoint((term.lemma, other.lemma))
                b[at] = other if is_mass else term._replace(lemma=other.lemma)
                finding = findings.CLOSE
                break
        else:
            unmatched += 1
    if unmatched:
        return findings.WORDING
    aligned = restore_order(a, b)
    if aligned is None:
        return findings.ORDER if lemmas_a == lemmas_b else findings.WORDING
    return max(finding, compare_grammar(*aligned, exact))


def _as_question(terms: list[Term], other: list[Term]) -> list[Term]:
    """Read the keywords "capital of Peru" as "what is the capital of Peru", if the other is so."""
    if not (
        asks_what(other) and len(other) > 3 and other[2].determiner == "the" and len(terms) > 1
    ):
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
