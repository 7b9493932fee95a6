"""What the rules know about single words: lists, lemmas, synonyms and opposites."""

import functools
import hashlib
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

from cache_middleware.core.errors import warn_once

_BRITISH = re.compile(r"(?<=\w{3})(?:our|is(?=e$|ation$)|ys(?=e$))|(?<=\w\wt)re$")
_AMERICAN = {"our": "or", "is": "iz", "ys": "yz", "re": "er"}
_CLAUSE_START = r"(?:^|[,;:] | - )(?:(?:and|but|so) )?¿?"


def read_data(name: str) -> str:
    return resources.files(__package__).joinpath("data", name).read_text(encoding="utf-8")


def rules_version() -> str:
    """A digest of this package's code and data, so that no change can forget to raise it."""
    folder = resources.files(__package__)
    code = [file for file in folder.iterdir() if file.name.endswith(".py")]
    files = sorted([*code, *folder.joinpath("data").iterdir()], key=lambda file: file.name)
    texts = (file.read_text(encoding="utf-8") for file in files if file.name[0] != ".")
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def data_lines(name: str) -> list[str]:
    return [line for line in read_data(name).splitlines() if line and not line.startswith("#")]


def sections(name: str) -> dict[str, list[str]]:
    """The lines of a data file, by the [heading] above them."""
    found: dict[str, list[str]] = {}
    for line in data_lines(name):
        if heading := re.fullmatch(r"\[([a-z ]+)\]", line):
            lines = found.setdefault(heading[1], [])
        else:
            lines.append(line)
    return found


@functools.cache
def data_words(*names: str) -> frozenset[str]:
    return frozenset(word for name in names for line in data_lines(name) for word in line.split())


def known_names() -> frozenset[str]:
    """Well-known places and products, in lower case."""
    return data_words("names.txt", "wordnet_places.txt")


def any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words))})"


@functools.cache
def cue(name: str) -> re.Pattern[str]:
    source = "|".join(sections("cues.txt")[name]).replace("<clause>", _CLAUSE_START)
    source = re.sub(r"<(\w+)>", lambda listed: any_of(WORDS[listed[1]]), source)
    return re.compile(rf"(?<![a-z])(?:{source})", re.IGNORECASE)


def _forms(lines: list[str]) -> dict[str, str]:
    rows = (line.split(" = ") for line in lines)
    return {spelling: form for spellings, form in rows for spelling in spellings.split()}


_LISTS = tomllib.loads(read_data("words.toml"))
WORDS = {
    name: frozenset(value.split() if isinstance(value, str) else value)
    for name, value in _LISTS.items()
}
FUNCTION_WORDS = frozenset({"have", "not", "me", "please", "thanks", "thank"}).union(
    *(WORDS[name] for name in ("wh", "auxiliary", "subject", "determiner", "possessive")),
    *(WORDS[name] for name in ("preposition", "joiner")),
)
_FORM_LINES = sections("forms.txt")
GRAMMAR, SHORTHAND, UNITS, ORDINALS = (
    _forms(_FORM_LINES[name]) for name in ("grammar", "shorthand", "units", "ordinals")
)
FORMS = GRAMMAR | _forms(_FORM_LINES["contractions"])
FORMS |= {
    spelling: " ".join(FORMS.get(word, word) for word in words.split())
    for spelling, words in SHORTHAND.items()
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
    # A listed synonym is a lemma itself: "lower" is not always more "low".
    if word in FUNCTION_WORDS or not word.isalpha() or word in data_words("synonyms.txt"):
        return word, ""
    lemma = dictionary().get(word)
    if lemma is None:
        return word, "?"
    lemma = lemma.lower()
    american = _BRITISH.sub(lambda match: _AMERICAN[match[0]], lemma)
    endings = (ending for ending in ("ing", "est", "er", "s") if word.endswith(ending))
    inflection = "" if word == lemma else next(endings, "s" if word.endswith("ren") else "ed")
    return (american if len(lemma) > 4 and american in dictionary() else lemma), inflection


def _related(lines: list[str]) -> dict[str, set[str]]:
    related: dict[str, set[str]] = defaultdict(set)
    for group in map(str.split, lines):
        for word in group:
            related[word].update(other for other in group if other != word)
    return dict(related)


@functools.cache
def _synonyms(*, loose: bool) -> dict[str, set[str]]:
    lines = sections("synonyms.txt")
    return _related(lines["equal"] + lines["close"] + (lines["loose"] if loose else []))


def synonyms(lemma: str, *, loose: bool = False) -> set[str]:
    return _synonyms(loose=loose).get(lemma, set())


@functools.cache
def usual_words() -> dict[str, str]:
    """For each word that has other names, the first of them."""
    groups = map(str.split, sections("synonyms.txt")["equal"])
    return {word: group[0] for group in groups for word in group[1:]}


@functools.cache
def _opposites() -> dict[str, set[str]]:
    return _related(data_lines("wordnet_opposites.txt"))


def are_opposites(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    negated = long.removesuffix(short) in ("un", "in", "im", "il", "ir", "dis", "de", "non")
    return negated or b in _opposites().get(a, ())


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    """How many leading items are equal."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))
