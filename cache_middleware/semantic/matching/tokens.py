"""Text into tokens: plain words in lower case, names as typed, and literals that no rule sees."""

import re
import unicodedata
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import FORMS, FUNCTION_WORDS, WORDS

LITERAL = "§"
BOUNDARIES = frozenset(".,")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\uff1f\uff01\uff0c", "''\"\"?!,")
_CHUNK = re.compile(r"""`+[^`]*`+|(?<!\S)(?:"[^"]*"|'[^']*'(?!\w))[.,?!]*|\S+|\n""")
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")
_CAMEL_CASE = re.compile(r"[a-z]{2,}[A-Z][a-z]")
_GROUPED_NUMBER = re.compile(r"\W?[1-9]\d{0,2}(,\d{3})+")
_CODE_LINE = re.compile(r"\n[ \t]+\S|```")
_QUOTE_AHEAD = re.compile(r"""(?: +\w+){0,4}:? +["'`]""")
_SMILES = frozenset("🙂😊😀🙏👋") | {":)", ":-)"}
_LEAD_INS = {",", "hi", "hey", "hello", "please"}
_OPENERS = FUNCTION_WORDS | WORDS["request"] | {"is", "are", "does"}
_CUES = WORDS["literal"] | WORDS["naming"]


class Tokens(NamedTuple):
    words: list[str]
    literals: list[str]


def tidy(text: str) -> str:
    """The text with one spelling for each accent and quotation mark."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return text.replace("\r\n", "\n").strip()


def works_on_text(text: str) -> bool:
    """Whether an instruction makes the words that follow it its object, as translating does."""
    lowered = text.lower()
    return any(cue in lowered for cue in WORDS["instruction"])


def tokenize(text: str) -> Tokens:
    """Split a tidy text. A literal leaves a numbered mark among the words."""
    tokens = Tokens([], [])
    words = tokens.words
    caseless = text.isupper() or (text.istitle() and text.count(" ") > 2)
    has_code = "\n" in text and _CODE_LINE.search(text) is not None
    for match in _CHUNK.finditer(text):
        chunk = match[0]
        if chunk.isalpha() and chunk.islower() and chunk not in _CUES:
            words += FORMS.get(chunk, chunk).split()
            continue
        rest = text[match.end() :]
        core = chunk.rstrip(".,;:?!…")
        ending = chunk[len(core) :]
        lowered = core.lower()
        if chunk == "\n":
            if has_code or _last_word(words) in WORDS["pointer"]:
                return _add_literal(tokens, rest)
            if words and words[-1] not in FUNCTION_WORDS:
                words.append(".")
            continue
        if lowered in FORMS or (_WORD.fullmatch(core) and not _CAMEL_CASE.match(core)):
            _add_word(words, lowered if caseless else core)
        elif _is_pause(chunk, words, rest):
            words.append(",")
            continue
        elif not core or (ending[:1] == "!" and core[-1].isdigit()):
            _add_literal(tokens, core + "!" if core else chunk)
        elif core.isdecimal() or _GROUPED_NUMBER.fullmatch(core):
            words.append(core.replace(",", ""))
        elif core[0] == core[-1] in "'\"" and len(core) > 2:
            _add_literal(tokens, f'"{core[1:-1]}"')
        else:
            _add_literal(tokens, core)
        if rest and _opens_literal(lowered, ending, rest):
            return _add_literal(tokens, rest.strip() if ending else rest.strip().rstrip(".?"))
        if ending:
            words.append("," if ending[0] in ",;" else ".")
    return tokens


def _last_word(words: list[str]) -> str:
    return next((word for word in reversed(words) if word not in BOUNDARIES), "")


def _add_literal(tokens: Tokens, literal: str) -> Tokens:
    tokens.words.append(f"{LITERAL}{len(tokens.literals)}")
    tokens.literals.append(literal)
    return tokens


def _add_word(words: list[str], word: str) -> None:
    lowered = word.lower()
    previous = words[-1] if words else "."
    opens_clause = previous == "." or (previous in _LEAD_INS and lowered in _OPENERS)
    if (opens_clause and word[1:] == lowered[1:]) or lowered.partition("'")[0] == "i":
        word = lowered
    if word in FORMS or (lowered in FORMS and not word.isalpha()):
        words += FORMS[lowered].split()
    elif word.endswith("'s"):
        words += [word[:-2], "'s"]
    else:
        parts = word.split("-")
        forms = " ".join(FORMS.get(part, part) for part in parts)
        words += forms.split() if max(map(len, parts)) > 1 else [word]


def _is_pause(chunk: str, words: list[str], rest: str) -> bool:
    """Whether a mark that stands alone is punctuation, not an operator or a path."""
    if chunk == "," or (chunk in _SMILES and not rest and words[-1:] == ["."]):
        return True
    if chunk in ("-", "\u2013", "\u2014"):
        return "".join(rest.lower().split()[:1]) in FUNCTION_WORDS - {"a", "i", "the"}
    return not chunk.strip("?!") and not rest and _last_word(words) not in FUNCTION_WORDS


def _opens_literal(word: str, ending: str, rest: str) -> bool:
    if ending[:1] == ":":
        return word not in WORDS["speaker"]
    if word in _CUES:
        return not _QUOTE_AHEAD.match(rest)
    return ending == "." and word in WORDS["pointer"] - {"this", "email", "message"}
