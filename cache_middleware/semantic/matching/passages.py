"""Finds the request in a long prompt. The document or instructions around it are literal."""

import re

from cache_middleware.semantic.matching.courtesy import is_about_a_courtesy
from cache_middleware.semantic.matching.lexicon import WORDS, any_of, cue, shared_start
from cache_middleware.semantic.matching.tokens import Tokens, mentions_words, tidy, works_on_text

SHORT_TEXT = 600
_SENTENCE_START = re.compile(r"(?<=\n)|(?<=[.?!] )|(?<=。)")
_SPEAKER = re.compile(rf"\s*(?:[\w']+ ){{0,3}}{any_of(WORDS['speaker'])} ?:", re.IGNORECASE)
_POINTS_AHEAD = re.compile(r":$|\b(?:following|below|this)(?: \w+)?\W*$", re.IGNORECASE)


def differing_passages(a: str, b: str) -> list[tuple[str, str]] | None:
    """The opening and closing passages that differ, or None if the body between them does."""
    x, y = _SENTENCE_START.split(a), _SENTENCE_START.split(b)
    anchor = max(sorted({*x} & {*y}), key=len, default="")
    if not anchor:
        return None
    at_x, at_y = x.index(anchor), y.index(anchor)
    before = shared_start(x[:at_x][::-1], y[:at_y][::-1])
    after = shared_start(x[at_x:], y[at_y:])
    head = "".join(x[: at_x - before]), "".join(y[: at_y - before])
    tail = "".join(x[at_x + after :]), "".join(y[at_y + after :])
    body = "".join(x[at_x - before : at_x + after])
    if len(body) < len(a) / 2:
        return None
    if tail[0] != tail[1] and _is_material(head[0] + body, tail[0]):
        return None
    passages = [_unlabelled(*pair) for pair in (head, tail) if pair[0] != pair[1]]
    if any(len(text) > SHORT_TEXT for pair in passages for text in pair):
        return None
    return passages


def introduces_material(block: str) -> bool:
    """Whether the text after this block of a message is worked on, as after "Say in French:"."""
    ending = tidy(block[-SHORT_TEXT:])
    if len(block) > SHORT_TEXT:  # a document, of which only the last sentence can introduce
        ending = _SENTENCE_START.split(ending)[-1]
    if _SPEAKER.fullmatch(ending):
        return False
    is_about_words = mentions_words(ending) or is_about_a_courtesy(ending)
    return is_about_words or _POINTS_AHEAD.search(ending) is not None or _makes_literal(ending)


def _makes_literal(instruction: str) -> bool:
    return Tokens(f"{instruction}\nsome text").ends_in_literal


def _unlabelled(a: str, b: str) -> tuple[str, str]:
    """Both passages without a label that they share, such as "Customer:"."""
    label = _SPEAKER.match(a)
    if label and b.startswith(label[0]):
        a, b = a[label.end() :], b[label.end() :]
    return a.strip(), b.strip()


def _is_material(instructions: str, ending: str) -> bool:
    """Whether a prompt's ending is part of what it works on, not a request."""
    last_line = instructions.rpartition("\n")[2] + ending
    introduced = re.search(r"(?:following|below|this \w+)[.:]\s", instructions[:SHORT_TEXT])
    in_code = instructions.count("```") % 2 == 1 or last_line[:1] in (" ", "\t")
    is_corrected = works_on_text(instructions) or cue("material follows").search(instructions)
    return bool(is_corrected or in_code or (introduced and not _SPEAKER.match(last_line)))
