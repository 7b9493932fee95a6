"""Figures and names as people read them."""

import re
from collections.abc import Mapping
from typing import Any

from cache_middleware.core.errors import RequestError
from cache_middleware.store.keyspace import GLOBAL_ID, NO_TENANT_ID

NOTHING = "-"
# Each outcome, and the column of a row of savings that counts it.
COLUMNS = {
    "hit": "hits",
    "semantic_hit": "semantic_hits",
    "shared": "shared",
    "stale": "stale",
    "miss": "misses",
    "uncached": "uncached",
}
MATCHES = {"hit": "Served", "refusal": "Refused", "shadow": "Shadow"}
KINDS = {"function": "Function", "client": "Wrapped client", "layer": "Standalone layer"}
PLACES = {"caller": "at the caller", "worker": "in a worker"}
SIZE_UNITS = {"TB": 1024**4, "GB": 1024**3, "MB": 1024**2, "KB": 1024, "B": 1}
_TIME_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1, "ms": 0.001}
_OPENING = 120  # characters
# Controls, line separators, direction overrides and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"


def counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def money(amount: float | None) -> str:
    if amount is None:
        return NOTHING
    return f"{amount:,.4f}" if 0 < abs(amount) < 0.1 else f"{amount:,.2f}"


def size(byte_count: int) -> str:
    return _in_largest_unit(byte_count, SIZE_UNITS) or "0 B"


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])I?B?|B)?\s*", text.upper())
    if not match:
        raise RequestError("write a size as 500000, 64KB, 100MB or 1.5GB")
    return int(float(match[1]) * SIZE_UNITS[f"{match[2] or ''}B"])


def duration(seconds: float) -> str:
    """Savings are negative where a judge has cost more."""
    size = _in_largest_unit(abs(seconds), _TIME_UNITS)
    return f"{'-' * (seconds < 0)}{size}" if size else "0 s"


def ago(seconds: float) -> str:
    return "just now" if seconds < 1 else f"{duration(int(seconds))} ago"


def outcome(name: str) -> str:
    return name.replace("_", " ").capitalize()


def tenant(name: str | None, id: str) -> str:
    if id == NO_TENANT_ID:
        return "(no tenant)"
    if id == GLOBAL_ID:
        return "(global entries)"
    return printable(name) if name and name.strip() else f"(unnamed {id[:8]})"


def notes(row: Mapping[str, Any]) -> list[str]:
    """The notes under a task's name: facts too rare to have a column of their own."""
    counts = (
        (row["stale"], "stale answer", "stale answers"),
        (row["renewals"], "renewal", "renewals"),
        (row["remembered_errors"], "remembered error", "remembered errors"),
    )
    kind = [KINDS[row["kind"]]] if row["kind"] in KINDS else []
    return kind + [counted(*each) for each in counts if each[0]]


def learning_state(row: Mapping[str, Any]) -> str:
    if not row["is_serving"]:
        return "holds back"
    return "would serve" if row["is_shadow"] else "serves"


def interval(shares: tuple[float, float]) -> str:
    return " to ".join(map(percent, shares))


def dependencies(calls: Mapping[str, int]) -> str:
    return ", ".join(f"{counted(n, 'call', 'calls')} of {task}" for task, n in calls.items())


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def paragraphs(text: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in text.splitlines())


def printable(text: str) -> str:
    """Spell out control and direction characters, which could steer a terminal or hide text."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def opening(text: str) -> str:
    """Enough of a prompt to know it by, on one line."""
    line = " ".join(text.splitlines())
    return printable(line if len(line) <= _OPENING else line[:_OPENING] + "…")


def name_parts(name: str) -> list[str]:
    """The pieces between which a line may break a task's name."""
    return re.split(r"(?<=[._])", name)


def _in_largest_unit(amount: float, units: dict[str, int] | dict[str, float]) -> str | None:
    for name, unit in units.items():
        if amount >= unit:
            digits = f"{amount / unit:,.{1 if amount < 100 * unit else 0}f}"
            return f"{digits.removesuffix('.0')} {name}"
    return None
