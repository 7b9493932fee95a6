"""Evens out what is harmless in any language, and the phrases in data/foreign.txt."""

import functools
import re
import unicodedata

from cache_middleware.semantic.matching.lexicon import data_lines

_WORD = re.compile(r"(?<![\w./@-])[^\W\d_]++(?![\w@]|\.\w)")
_ACCENT = re.compile("[\u0300-\u036f]")
_STROKES = str.maketrans("łđıøŁĐ", "ldioLD")
_UMLAUTS = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue"}
)
_EDGES = re.compile(r"^[¡¿ ]+|[ .?!。؟।;]+$")
# Alone, these may be the whole difference: drucken and drücken, cancelo and canceló.
_TELLING = re.compile(r"[äöüÄÖÜ]|[^\x00-\x7f](?:e?s|e)?$")
_LONG_WORD = 6


def with_accents(text: str, other: str) -> str:
    """`text` with the accents that `other` has, if its writer just did not type any."""
    if other.isascii():
        return text
    marked = {word for word in _WORD.findall(other.lower()) if _bare(word) != word or "ß" in word}
    words = _WORD.findall(text.lower())
    restored = {word.translate(_UMLAUTS): word for word in marked - {"maße", "maßen", "buße"}}
    if all(_bare(word) == word for word in words) and (
        sum(_bare(letter) != letter for word in marked for letter in word) > 1
        or any(map(_is_unmistakable, marked))
    ):
        restored |= {_bare(word): word for word in sorted(marked) if not word.endswith("ó")}
    if restored.keys().isdisjoint(words):
        return text
    return _WORD.sub(lambda word: _cased(restored.get(word[0].lower()), word[0]), text)


def _is_unmistakable(word: str) -> bool:
    return "ão" in word or (len(word) >= _LONG_WORD and not _TELLING.search(word))


def _cased(word: str | None, typed: str) -> str:
    return typed if word in (None, typed.lower()) else word.title() if typed.istitle() else word


@functools.lru_cache(maxsize=4096)
def _bare(word: str) -> str:
    """Only Latin and Greek letters lose their marks: й is not a kind of и."""
    if max(word) >= "\u0400" and not "\u1e00" <= max(word) <= "\u1fff":
        return word
    return _ACCENT.sub("", unicodedata.normalize("NFD", word)).translate(_STROKES)


def plain_form(text: str) -> str:
    text = _EDGES.sub("", " ".join(text.lower().split()))
    for pattern, replacement in _rules():
        text = pattern.sub(replacement, text)
    return _EDGES.sub("", text)


@functools.cache
def _rules() -> list[tuple[re.Pattern[str], str]]:
    rules = (line.partition(" =>") for line in data_lines("foreign.txt"))
    return [(re.compile(pattern), replacement.strip()) for pattern, _, replacement in rules]
