"""One text in the typography of another, wherever the two ways to type a thing say the same."""

import re

from cache_middleware.semantic.matching.foreign import with_accents
from cache_middleware.semantic.matching.lexicon import WORDS, dictionary
from cache_middleware.semantic.matching.reading import Reading

_START, _END = r"(?<!\S)", r"(?![^\s.,?!])"
_EMPHASIS = re.compile(rf"""{_START}(\*\*?|[`"'])(\w[^*`"\n]*?)\1{_END}""")
_ASIDE = re.compile(rf" \(((?![^)]*\b(?:and|or|not)\b)[\w' -]{{4,}})\){_END}")
_WHAT_IS_A = re.compile(r"what(?:'s| is) an? \S+", re.IGNORECASE)
_BRANDED = re.compile(r"[A-Za-z]{2,8}\d{0,2}|\dD")
# A mark, what it may be part of, and the other ways to type that.
_VARIANTS = [
    (mark, re.compile(_START + pattern + _END), spellings)
    for mark, pattern, spellings in [
        ("-", r"([A-Za-z][a-z]{2,})-([a-z]{2,})", [r"\1\2"]),  # not "re-sign"
        ("-", r"([A-Za-z])-([a-z]{3,})", [r"\1 \2"]),
        ("'s ", r"(\w+)'s (\w+)", [r"\1 is \2", r"\1 has \2"]),
        ("'d ", r"(\w+)'d (\w+)", [r"\1 would \2", r"\1 had \2"]),
        (".", r"([a-z]{2,}\.)([A-Z][a-z]* \w+)", [r"\1 \2"]),
        (".", r"([A-Z][a-z])\.([A-Z])\.?", [r"\1\2"]),
        (". ", r"([A-Z])\. ([A-Z])\.(?: ([A-Z])\.)?", [r"\1\2\3", r"\1.\2.\3"]),
    ]
]


def retyped(reading: Reading, other: Reading) -> Reading:
    text = reading.text
    if reading.literals and reading.literals != other.literals:
        text = _unmarked(reading, other.text)
    if not (reading.has_quotation or reading.mentions_words):
        text = with_accents(text, other.text)
        for mark, pattern, spellings in _VARIANTS:
            if mark in text:
                text = _respelled(text, other.text.lower(), pattern, spellings)
        if other.literals and text.islower():
            text = _with_capitals(text, other.literals)
    return reading if text == reading.text else Reading(text)


def _unmarked(reading: Reading, other: str) -> str:
    """Without brackets around an aside, or marks around code, a title or a term to define."""

    def bare(match: re.Match[str]) -> str:
        mark, words = match.groups()
        is_title = words[0].isupper() and " " in words
        is_term = words.islower() and (
            not WORDS["defining"].isdisjoint(reading.lemmas) or _WHAT_IS_A.fullmatch(reading.text)
        )
        is_needless = match[0] not in other and words in other
        is_code = mark == "`" and words not in dictionary()  # `cat` is not a cat
        is_marked_up = mark[0] == "*" or is_code or is_title or is_term
        return words if is_needless and is_marked_up else match[0]

    text = _EMPHASIS.sub(bare, reading.text)
    return text if "(" in other else _ASIDE.sub(r", \1," if "," in other else r" \1", text)


def _respelled(text: str, other: str, pattern: re.Pattern[str], spellings: list[str]) -> str:
    def theirs(match: re.Match[str]) -> str:
        if match[0].lower() in other:
            return match[0]
        return next((s for s in map(match.expand, spellings) if s.lower() in other), match[0])

    return pattern.sub(theirs, text)


def _with_capitals(text: str, literals: list[str]) -> str:
    """Whoever types no capital at all means "AirPods" and "PS5" too."""
    for name in filter(_BRANDED.fullmatch, literals):
        text = re.sub(_START + name.lower() + _END, name, text)
    return text
