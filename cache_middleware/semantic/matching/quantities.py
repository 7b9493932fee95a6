"""One way to write an amount, a time or a date: "$1,500", "12-lb", "3:00pm", "July 4th"."""

import re

from cache_middleware.semantic.matching.lexicon import ORDINALS, UNITS, WORDS, analyse

FORMULA = r"\d[\w.]*+(?: ?[+*/=^] ?\d[\w.]*+)+"
_QUANTITY = re.compile(
    r"(?P<currency>[$€£]?)(?P<number>[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|\d+(?:[.:]\d+)?)"
    r"(?P<unit>[%°$€£]?[A-Za-z]*)(?P<words>(?:-[a-z]+)*)"
)
_ORDINAL_ENDINGS = {"st", "nd", "rd", "th"}
_FRACTIONS = {"½": "1/2", "¼": "1/4", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}


def spelled_out(chunk: str, previous: str, rest: str) -> list[str]:
    """A chunk's number and words, or nothing where it is an identifier."""
    if chunk in _FRACTIONS or re.fullmatch(FORMULA, chunk):
        return [_FRACTIONS.get(chunk) or chunk.replace(" ", "")]
    if not (match := _QUANTITY.fullmatch(chunk)):
        return []
    currency, number, unit, words = match.groups()
    following = [word.strip(".,?!").lower() for word in rest.split(maxsplit=2)[:2]]
    number = number.replace(",", "")
    if (unit or "".join(following[:1])).lower().replace(".", "") in ("am", "pm"):
        number = number.removesuffix(":00")
    if unit in _ORDINAL_ENDINGS and not WORDS["month"].isdisjoint([previous.lower(), *following]):
        unit = ""
    elif chunk in ORDINALS:
        return [ORDINALS[chunk]]
    if unit in ("k", "K") and currency and number.isdigit():
        number, unit = number + "000", ""
    units, hyphenated = [*filter(None, (unit, currency))], words.split("-")[1:]
    is_unknown = (word not in UNITS and analyse(word)[1] == "?" for word in hyphenated)
    if not all(unit in UNITS for unit in units) or any(is_unknown):
        return []
    return [number, *" ".join(UNITS.get(word, word) for word in units + hyphenated).split()]
