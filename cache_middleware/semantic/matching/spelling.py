"""What a misspelt word was meant to be. A word that any list knows is never a typo."""

import functools
import re
import string
from collections.abc import Iterator

from cache_middleware.semantic.matching.lexicon import (
    FUNCTION_WORDS,
    WORDS,
    data_words,
    dictionary,
    known_names,
)

_LONGEST_WORD = 24
_VOWELS = "aeiou"
_KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_SOUND_ALIKE = {"b": "p", "c": "sk", "k": "c", "p": "b", "s": "cz", "y": "i", "z": "s", "i": "y"}
# Ethanol and ethanal, sulfate and sulfite: here one letter makes another substance.
_CHEMICAL_ENDING = re.compile(r"(?:[aeioy](?:n|t|d|s)e|[aoy]l|[aeio]n)s?$")
_SMALL_WORDS = FUNCTION_WORDS | {"is", "are", "does"}
_SHORT_WORDS = _SMALL_WORDS | WORDS["request"] | WORDS["everyday"]


@functools.lru_cache(maxsize=4096)
def meanings(typed: str) -> tuple[str, ...]:
    """What `typed` may be a slip for, in lower case, the likeliest first."""
    word = typed.lower()
    is_plain = 2 < len(word) <= _LONGEST_WORD and word.isascii() and word.isalpha()
    if not is_plain or is_listed(word) or not dictionary():
        return ()
    # People's and products' names differ by a letter on purpose, so only famous ones are meant.
    names, is_name = _famous_names(), typed != word
    if is_name and len(word) > 7 and _name_ends().isdisjoint(_ends(word)):
        return ()  # one slip leaves one end whole
    slips = [*_small_slips(word), *(_wider_slips(word) if not is_name or len(word) > 7 else ())]
    found = [slip for slip in slips if slip in names or (not is_name and dictionary().get(slip))]
    found = [slip for slip in found if slip in _SHORT_WORDS or _is_plain_slip(word, slip)]
    found.sort(key=lambda slip: slip not in _SHORT_WORDS)
    return (*dict.fromkeys(found), *(() if is_name else _run_together(word)))


def _is_plain_slip(typed: str, word: str) -> bool:
    """A short word is one slip away from many, so only a swap of its letters counts."""
    return min(len(typed), len(word)) > 4 or (len(typed) == 4 and sorted(typed) == sorted(word))


def is_listed(word: str) -> bool:
    words = dictionary()
    listed = word in known_names() or word in data_words("jargon.txt")
    return listed or bool(words.get(word) or words.get(word.title()))


@functools.cache
def _famous_names() -> frozenset[str]:
    return known_names() | WORDS["everyday"]


@functools.cache
def _name_ends() -> frozenset[str]:
    return frozenset(end for name in _famous_names() for end in _ends(name))


def _ends(word: str) -> tuple[str, str]:
    return word[:4], f"{word[0]}-{word[-3:]}"


def _small_slips(word: str) -> Iterator[str]:
    """Two letters swapped, one doubled or not, or one left out. The first letter stays."""
    for at in range(1, len(word) - 1):
        yield word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    single = re.sub(r"(.)\1+", r"\1", word)
    for base in dict.fromkeys((word, single)):
        for at in range(1, len(base)):
            yield base[:at] + base[at] + base[at:]
    for at in range(1, len(word)):
        if word[at] == word[at - 1]:
            yield word[:at] + word[at + 1 :]
    for at in range(1, len(word) if len(word) > 3 else 0):  # three letters are often an acronym
        start, end = word[:at], word[at:]
        yield from (start + letter + end for letter in string.ascii_lowercase)


def _wider_slips(word: str) -> Iterator[str]:
    """A wrong or an extra letter, which only a long word shows to be a slip."""
    if len(word) < 6:
        return
    ending = _CHEMICAL_ENDING.search(word)
    for at in range(1, len(word)):
        start, letter, end = word[:at], word[at], word[at + 1 :]
        is_stray = letter in _VOWELS or word[at - 1] in _near(letter) or len(word) > 8
        if end and is_stray and len(word) > 6:
            yield start + end
        is_telling = ending is not None and at >= ending.start() and letter in _VOWELS
        if end and not is_telling and not (at == 1 and word[2:5] == "cro"):  # micro-, macro-
            vowels = _VOWELS if letter in _VOWELS and len(word) > 6 else ""
            others = vowels + _near(letter) + _SOUND_ALIKE.get(letter, "")
            yield from (start + other + end for other in others)
    if word[-1] in "mn":
        yield word[:-1] + "mn".replace(word[-1], "")
    if len(word) > 8:
        yield word + "e"
        for run in re.finditer("(?<=.)[aeiou]{2}(?=..)", word):
            yield from (word[: run.start()] + vowel + word[run.end() :] for vowel in _VOWELS)


@functools.cache
def _near(letter: str) -> str:
    """The keys on either side of it."""
    row = next(row for row in _KEYS if letter in row)
    at = row.index(letter)
    return row[max(at - 1, 0) : at] + row[at + 1 : at + 2]


def _run_together(word: str) -> Iterator[str]:
    """As in "inthe" and "mypassport"."""
    for at in range(1, len(word)):
        left, right = word[:at], word[at:]
        for small, other in (left, right), (right, left):
            if small in _SMALL_WORDS and (other in _SMALL_WORDS or _is_long_word(other)):
                yield f"{left} {right}"


def _is_long_word(word: str) -> bool:
    return len(word) > 3 and dictionary().get(word) is not None
