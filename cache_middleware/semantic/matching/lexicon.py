"""What the rules know about single words: lists, lemmas, synonyms, opposites and typos."""

import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources

from cache_middleware.errors import warn_once

_BRITISH = re.compile(r"(?<=\w{3})(?:our|is(?=e$|ation$)|ys(?=e$))|(?<=\w\wt)re$")
_AMERICAN = {"our": "or", "is": "iz", "ys": "yz", "re": "er"}
_VOWELS = frozenset("aeiou")


def read_data(name: str) -> str:
    return resources.files(__package__).joinpath("data", name).read_text(encoding="utf-8")


def data_lines(name: str) -> list[str]:
    return [line for line in read_data(name).splitlines() if line and not line.startswith("#")]


_LISTS = tomllib.loads(read_data("words.toml"))
WORDS = {
    name: frozenset(value.split() if isinstance(value, str) else value)
    for name, value in _LISTS.items()
}
FUNCTION_WORDS = frozenset({"have", "not", "me", "please", "thanks", "thank"}).union(
    *(WORDS[name] for name in ("wh", "auxiliary", "subject", "determiner", "possessive")),
    *(WORDS[name] for name in ("preposition", "joiner")),
)
FORMS = {
    spelling: form
    for spellings, form in (line.split(" = ") for line in data_lines("forms.txt"))
    for spelling in spellings.split()
}


@functools.cache
def dictionary() -> Mapping[str, str]:
    """Every English word form, with its lemma."""
    try:
        from simplemma.strategies.dictionaries import DefaultDictionaryFactory
    except ImportError:
        warn_once(
            "Semantic matching has no dictionary, so it catches few rewordings. "
            'Install celery-cache-middleware with its "semantic" extra.'
        )
        return {}
    return DefaultDictionaryFactory().get_dictionary("en")


@functools.lru_cache(maxsize=20_000)
def analyse(word: str) -> tuple[str, str]:
    """A word's lemma in American spelling, and its inflection: "?" if the word is unknown."""
    if word in FUNCTION_WORDS or not word.isalpha():
        return word, ""
    lemma = dictionary().get(word)
    if lemma is None:
        return word, "?"
    lemma = lemma.lower()
    american = _BRITISH.sub(lambda match: _AMERICAN[match[0]], lemma)
    endings = (ending for ending in ("ing", "est", "er", "s") if word.endswith(ending))
    inflection = "" if word == lemma else next(endings, "s" if word.endswith("ren") else "ed")
    return (american if len(lemma) > 4 and american in dictionary() else lemma), inflection


@functools.cache
def _related(*names: str) -> dict[str, set[str]]:
    related: dict[str, set[str]] = defaultdict(set)
    for group in (line.split() for name in names for line in data_lines(name)):
        for word in group:
            related[word].update(other for other in group if other != word)
    return dict(related)


def synonyms(lemma: str) -> set[str]:
    return _related("synonyms.txt", "wordnet_synonyms.txt").get(lemma, set())


def are_opposites(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    negated = long.removesuffix(short) in ("un", "in", "im", "il", "ir", "dis", "de", "non")
    return negated or b in _related("wordnet_opposites.txt").get(a, ())


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    """How many leading items are equal."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))


def is_typo(typed: str, word: str) -> bool:
    """Whether `typed`, which is no word, is one slip of the fingers away from `word`.

    Names and technical terms differ at their ends and in their consonants, so those slips are out.
    """
    if analyse(typed)[1] != "?" or analyse(word)[1] == "?" or dictionary().get(typed.title()):
        return False
    at = shared_start(typed, word)
    wrong, right = typed[at:], word[at:]
    if at == 0 or len(word) < 4:
        return False
    if len(typed) == len(word):
        swapped = wrong == right[1::-1] + right[2:]
        vowel = wrong[1:] == right[1:] and {wrong[0], right[0]} <= _VOWELS
        return swapped or (vowel and len(word) >= 8 and len(right) > 3)
    doubled = wrong[1:] == right and wrong[0] == typed[at - 1]
    extra_vowel = wrong[1:] == right != "" and wrong[0] in _VOWELS
    dropped = wrong == right[1:] != ""
    return len(word) >= 5 and (doubled or (len(word) >= 6 and (dropped or extra_vowel)))
