"""Takes greetings, apologies and thanks off a request, by the phrases in data/courtesies.txt."""

import functools
import re
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import FUNCTION_WORDS, WORDS, any_of, sections
from cache_middleware.semantic.matching.tokens import Tokens, mentions_words, works_on_text

_MOST_PHRASES = 6
_CLOSING_LENGTH = 120
_OPENER = any_of({*WORDS["wh"], *WORDS["auxiliary"], *WORDS["request"], *WORDS["opener"]})
_STARTS_REQUEST = re.compile(rf"{_OPENER}\b", re.I)
_CLOSING_PAUSE = re.compile(r"[,.!?;…]+\s+|\s[-\u2013\u2014]+\s|[、。،\n]\s*|(?<![ -~])[,?!]")

# Where the courtesy is what the request is about: "Hello, Dolly", "hello, hi or hey",
# "Hi, how are you in French", "a note of thanks", "text Ann that I am late, sorry".
_GOES_ON = re.compile(r"(?:[A-Z][a-z]+|world)\b|\w+,? (?:and|or|vs) ")
_INTO_A_LANGUAGE = re.compile(rf"\b(?:in|into) {any_of(WORDS['language'])}\W*$", re.I)
_POINTS_BACK = re.compile(r"\b(?:that|this|it|above)\b[^:\"'`\n]*$", re.I)
_TAKES_OBJECT = (FUNCTION_WORDS | WORDS["takes_object"]) - WORDS["ends_sentence"]
_DICTATION = re.compile(rf"\b{any_of(WORDS['dictation'])} (?!me\b|us\b)[^?]*[^?.]$", re.I)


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
    """A tidy text without the courtesies around it. Empty if it holds nothing else."""
    return _without_closing(_without_opening(text))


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
    if request is text or _is_about_its_opening(request):
        return text
    return request


def _is_about_its_opening(request: str) -> bool:
    if works_on_text(request) or mentions_words(request):
        return _POINTS_BACK.search(request) is not None
    is_order = request.partition(" ")[0].lower() in WORDS["request"]
    return not is_order and _INTO_A_LANGUAGE.search(request) is not None


def _without_closing(text: str) -> str:
    patterns, request = _patterns(), text
    if patterns.closing.fullmatch(text):
        return ""
    start = max(0, len(text) - _CLOSING_LENGTH)
    for pause in _CLOSING_PAUSE.finditer(text, start):
        if patterns.closing.fullmatch(text, pause.end()):
            request = text[: pause.end()].rstrip(" \n,;、،-\u2013\u2014")
            break
    if match := patterns.afterthought.search(request, max(0, len(request) - 40)):
        before = request[: match.start()]
        if before.rpartition(" ")[2].lower() not in _TAKES_OBJECT:
            request = before.rstrip(",")
    if request is text or Tokens(text).ends_in_literal or _DICTATION.search(request):
        return text
    return request
