"""Reads calls from JSON Lines. A bad line is reported, and loses no other."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

MOST_CHARACTERS = 16 * 1024 * 1024  # in a line
_ENVELOPE = {"args": list, "kwargs": dict, "tenant": str, "user": str}
# What a file in another encoding turns into, when it is read as UTF-8 with surrogateescape.
_NOT_UTF_8 = re.compile("[\0\udc80-\udcff]")


class Line(NamedTuple):
    number: int
    args: list[Any]
    kwargs: dict[str, Any]
    tenant: str | None = None
    user: str | None = None


class Failure(NamedTuple):
    line: int
    problem: str


def read_calls(file: TextIO) -> Iterator[Line | Failure]:
    """Blank lines are skipped."""
    for number, text in enumerate(iter(lambda: file.readline(MOST_CHARACTERS), ""), 1):
        if len(text) == MOST_CHARACTERS and not text.endswith("\n"):
            while (rest := file.readline(MOST_CHARACTERS)) and not rest.endswith("\n"):
                pass
            yield Failure(number, f"it is longer than {MOST_CHARACTERS:,} characters")
        elif _NOT_UTF_8.search(text):
            yield Failure(number, "it is not UTF-8: save the file as UTF-8")
        elif text.strip():
            try:
                yield _line(number, json.loads(text.strip()))
            except json.JSONDecodeError as error:
                hint = "Each line must be one whole call, with text in straight quotes"
                yield Failure(number, f"it is not JSON: {error.msg}, column {error.colno}. {hint}")
            except (ValueError, RecursionError) as error:
                yield Failure(number, str(error))


def _line(number: int, call: object) -> Line:
    if isinstance(call, list):
        return Line(number, call, {})
    if not isinstance(call, dict):
        raise ValueError('it must be an array or an object, such as ["text"] or {"name": "text"}')
    if not call.keys() & {"args", "kwargs"}:
        return Line(number, [], call)
    for name, value in call.items():
        if name not in _ENVELOPE:
            raise ValueError(
                f"beside args and kwargs it may have only tenant and user, not {name!r}"
            )
        if not isinstance(value, _ENVELOPE[name]):
            raise ValueError(f"{name} must be a {_ENVELOPE[name].__name__}")
    return Line(number, [], {})._replace(**call)
