"""A text's normal form, by which a harmless rewording is found without an embedding."""

import re

from cache_middleware.semantic.matching.comparison import (
    code_in,
    compares_spellings,
    is_about_words,
    numbers_in,
)
from cache_middleware.semantic.matching.foreign import plain_form
from cache_middleware.semantic.matching.passages import SHORT_TEXT
from cache_middleware.semantic.matching.present import is_about_now
from cache_middleware.semantic.matching.questions import questions_in
from cache_middleware.semantic.matching.reading import Reading, read_request
from cache_middleware.semantic.matching.tokens import tidy


def normal_form(text: str) -> str | None:
    """Equal only for texts that differ harmlessly, and None for a long text or a bare courtesy.

    Unequal forms prove nothing: a typo or a synonym shows only beside the other text.
    A threshold of 1 allows less than this does. The form holds the text's words.
    """
    if len(text) > SHORT_TEXT or not (reading := read_request(text := tidy(text))).text:
        return None
    questions = questions_in(reading.text)
    marks = questions.sentences if questions.rest_on_marks else None
    return ascii((_wording(reading), numbers_in(reading), marks, is_about_now(text)))


def _wording(reading: Reading) -> object:
    if not reading.is_english:
        if is_about_words(reading) or not (plain := plain_form(reading.text)):
            return reading.text
        capitals = [word for word in reading.words if word != word.lower()]
        return plain, capitals, code_in(reading), re.findall(r"\d+", reading.text)
    if not reading.terms or compares_spellings(reading):
        return reading.text
    terms = [f"{term.determiner} {term.word or term.lemma}" for term in reading.terms]
    return terms, reading.literals, reading.phrasings.answer_form
