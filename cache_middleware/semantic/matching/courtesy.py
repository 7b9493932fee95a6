"""Takes greetings, apologies and thanks off a request, by the phrases in data/courtesies.txt."""

import functools
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import FUNCTION_WORDS, WORDS, any_of, cue, sections
from cache_middleware.semantic.matching.tokens import Tokens

_MOST_PHRASES = 6
_CLOSING_LENGTH, _AFTERTHOUGHT_LENGTH = 120, 40
_OPENER = any_of({*WORDS["wh"], *WORDS["auxiliary"], *WORDS["request"], *WORDS["opener"]})
_STARTS_REQUEST = re.compile(rf"{_OPENER}\b", re.I)
_CLOSING_PAUSE = re.compile(r"[,.!?;…]+\s+|\s[-\u2013\u2014]+\s|[、。،\n]\s*|(?<![ -~])[,?!]")
_GOES_ON = re.compile(r"(?:[A-Z][a-z]+|world)\b|\w+,? (?:and|or|vs) ")  # "Hello, Dolly"
_TAKES_OBJECT = (FUNCTION_WORDS | WORDS["takes_object"]) - WORDS["ends_sentence"]  # "of thanks"


class _Patterns(NamedTuple):
    opening: re.Pattern[str]
    interjection: re.Pattern[str]
    closing: re.Pattern[str]
    afterthought: re.Pattern[str]


@functools.cache
def _patterns() -> _Patterns:
    lines = sections("courtesies.txt")
    parts = dict(line.split(" ", 1) for line in lines["parts"]) | {"opener": _OPENER}
    for place in "opening", "closing":
        parts[place] = f"({'|'.join(lines[place] + lines['anywhere'])})"

    def compiled(source: str) -> re.Pattern[str]:
        while (expanded := re.sub(r"<(\w+)>", lambda name: parts[name[1]], source)) != source:
            source = expanded
        return re.compile(re.sub(r"\((?!\?)", "(?:", source).replace("'", "'?"), re.I)

    pause = r"( ?[,.!?:;…]+(\s+|$|(?![ -~]))| ?[、。،\n]\s*| ?<smile>\s*| [-\u2013\u2014]+ )"
    return _Patterns(
        compiled(rf"¡?<opening>({pause}+((but|and|so) )?| (but|and) (?=<opener>\b)| (?=wh|how))"),
        compiled(r"<interjection> +|<smile>\s*"),
        compiled(rf"(¡?<closing>(\W++|$)){{1,{_MOST_PHRASES}}}"),
        compiled(r"( +<afterthought>| *<smile>)+[\s,.!?…]*$"),
    )


def request_in(text: str) -> str:
    """A short, tidy text without the courtesies around it. Empty if it holds nothing else."""
    request = _without_closing(_without_opening(text))
    return text if request != text and is_about_a_courtesy(request) else request


def is_about_a_courtesy(request: str) -> bool:
    return cue("about a courtesy").search(request) is not None


def _without_opening(text: str) -> str:
    patterns, at, request = _patterns(), 0, text
    for _ in range(_MOST_PHRASES):
        if match := patterns.opening.match(text, at):
            is_set_apart = not (match[0].endswith(", ") and _GOES_ON.match(text, match.end()))
        elif match := patterns.interjection.match(text, at):
            is_set_apart = False
        else:
            break
        at = match.end()
        if is_set_apart or _STARTS_REQUEST.match(text, at):
            request = text[at:]
    return request


def _without_closing(text: str) -> str:
    patterns, request = _patterns(), text
    if patterns.closing.fullmatch(text):
        return ""
    for pause in _CLOSING_PAUSE.finditer(text, max(0, len(text) - _CLOSING_LENGTH)):
        if patterns.closing.fullmatch(text, pause.end()):
            request = text[: pause.end()].rstrip(" \n,;、،-\u2013\u2014")
            break
    if match := patterns.afterthought.search(request, max(0, len(request) - _AFTERTHOUGHT_LENGTH)):
        before = request[: match.start()]
        if before.rpartition(" ")[2].lower() not in _TAKES_OBJECT:
            request = before.rstrip(",")
    if request is text or Tokens(text).ends_in_literal:
        return text
    return request + "?" if text.endswith("?") and request[-1:].isalnum() else request
