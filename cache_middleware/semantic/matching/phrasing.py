"""Rewrites phrases that say the same into one form, by the rules in data/phrasing.txt."""

import functools
import heapq
import re
from collections import defaultdict
from typing import NamedTuple

from cache_middleware.semantic.matching.lexicon import (
    FUNCTION_WORDS,
    WORDS,
    any_of,
    sections,
)

_PAUSES = re.compile(r"(?:[.,] )+([.,] )")
_SYMBOLS = {
    "^^": r"(?<=^\. )",
    "^": r"(?<=[.,] )",
    "$$": r"(?=\. $)",
    "$": r"(?=[.,] )",
    "X": r"(?P<X>(?:[^ .,]+ )+?)",
    "Y": r"(?P<Y>(?:[^ .,]+ )+?)",
}
_CLASSES = {
    "W": "[^ .,]+",
    "ED": "[a-z]{2,}[^e ]ed|sent|made|paid|lost|stolen|taken|gone|forgotten|bought|written|built",
    "ING": "[a-z]{3,}ing",
    "ER": "[a-z]{3,}er|more|less|worse",
    "PLURAL": "[a-z]{3,}s",
    "LANGUAGE": any_of(map(str.title, WORDS["language"])),
    "LASTPLURAL": "[a-z]{3,}s [.,]",
    "NAME": "[A-Z][a-z]+",
    "NUMBER": r"\d+",
    "LITERAL": r"§\d+",
}


class Phrasings(NamedTuple):
    harmless: list[str]
    reworded: list[str]
    answer_form: list[str]
    """Whether the text asks for a list, a definition or the like. A plain question is open."""


class _Rule:
    def __init__(self, line: str, *, harmless: bool) -> None:
        pattern, _, replacement = line.partition("=>")
        self.harmless = harmless
        self._elements = pattern.split()
        self._replacement = [word for word in replacement.split() if word[0] != "@"]
        self.answer_form = [word for word in replacement.split() if word[0] == "@"]
        required = [e for e in self._elements if e[-1] != "?" and e[0] != "!" and e not in _SYMBOLS]
        choices = [_choices(element) for element in required]
        self.needs = sorted(
            (
                frozenset(max(phrase.split(), key=_rarity) for phrase in phrases)
                for phrases in choices
                if _CLASSES.keys().isdisjoint(phrases)
            ),
            key=lambda words: (-min(map(_rarity, words)), len(words)),
        )
        """The rule can match only a text that has a word of each set. The rarest comes first."""

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        parts, kept = ["(?<= )"], 0
        for element in self._elements:
            choice = "|".join(_CLASSES.get(c) or re.escape(c) for c in _choices(element))
            if element in _SYMBOLS:
                parts.append(_SYMBOLS[element])
            elif element[0] == "(":
                kept += 1
                parts.append(f"(?P<k{kept}>(?:{choice}) )")
            elif element[0] == "!":
                parts.append(f"(?!(?:{choice}) )")
            else:
                parts.append(f"(?:(?:{choice}) )" + "?" * element.endswith("?"))
        return re.compile("".join(parts))

    def replace(self, match: re.Match[str]) -> str:
        kept = match.groupdict()
        return "".join(kept.get(w) or kept.get(f"k{w}") or f"{w} " for w in self._replacement)


def _rarity(word: str) -> int:
    return 0 if word in ".," else 1 if word in FUNCTION_WORDS else 2


def _choices(element: str) -> list[str]:
    return [
        phrase.replace("_", " ")
        for choice in element.strip("()!?").split("|")
        for phrase in (sorted(WORDS[choice[1:-1]]) if choice[0] == "<" else [choice])
    ]


@functools.cache
def _rules() -> tuple[list[_Rule], dict[str, list[int]]]:
    rules = [
        _Rule(line, harmless=name == "harmless")
        for name, lines in sections("phrasing.txt").items()
        for line in lines
    ]
    triggered_by = defaultdict(list)
    for number, rule in enumerate(rules):
        for word in rule.needs[0]:
            triggered_by[word].append(number)
    return rules, dict(triggered_by)


def _one_pause(text: str) -> str:
    return _PAUSES.sub(r"\1", text)


def rephrase(words: list[str]) -> Phrasings:
    """The words after the harmless rules, and after the rewordings too."""
    rules, triggered_by = _rules()
    text = harmless = _one_pause(" ".join([".", *words, ". "]))
    present, answer_form = {".", *words}, []
    pending = sorted({number for word in present for number in triggered_by.get(word, ())})
    while pending:
        number = heapq.heappop(pending)
        rule = rules[number]
        if any(map(present.isdisjoint, rule.needs)):
            continue
        text, count = rule.pattern.subn(rule.replace, text)
        if not count:
            continue
        text = _one_pause(text + ". ")
        answer_form += rule.answer_form
        harmless = text if rule.harmless else harmless
        new = set(text.split()) - present
        present |= new
        later = {n for word in new for n in triggered_by.get(word, ()) if n > number}
        pending = sorted(later.union(pending))
    return Phrasings(harmless.split()[1:-1], text.split()[1:-1], answer_form)
