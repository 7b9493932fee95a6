"""Reads labelled pairs of texts, or requests with their answers, from CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from cache_middleware.core.errors import CacheError
from cache_middleware.semantic.messages import MAX_TEXT_LENGTH

MAX_REQUESTS = 50_000

_PAIR_COLUMNS, _REQUEST_COLUMNS = ("a", "b", "same"), ("text", "answer")
_LABELS = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0", "same"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0", "different"), False),
}


class PairsError(CacheError, ValueError):
    """A file cannot be read. The message names the line, the cause and the fix."""


class Exchange(NamedTuple):
    text: str
    answer: str


class Pair(NamedTuple):
    a: str
    b: str
    same: bool
    line: int = 0


def read_pairs(path: Path, encoding: str = "utf-8-sig") -> list[Pair]:
    pairs, _ = read_labelled(path, encoding)
    if not pairs:
        raise PairsError(f"{path.name} holds no pairs. Add rows under the header a,b,same.")
    return pairs


def read_labelled(path: Path, encoding: str = "utf-8-sig") -> tuple[list[Pair], list[Exchange]]:
    """One of the two lists is empty: the columns say which."""
    records = _records(path, encoding)
    if (first := next(records, None)) is None:
        raise PairsError(f"{path.name} holds no pairs or requests. Add rows under its header.")
    records = chain([first], records)
    if first[1].keys() >= {*_PAIR_COLUMNS} or first[1].keys().isdisjoint(_REQUEST_COLUMNS):
        return [_pair(*each) for each in records], []
    exchanges = [_exchange(*each) for each in islice(records, MAX_REQUESTS + 1)]
    if len(exchanges) > MAX_REQUESTS:
        raise PairsError(f"{path.name} has over {MAX_REQUESTS:,} requests. Keep the first so many.")
    return [], exchanges


def _records(path: Path, encoding: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    try:
        text = path.read_text(encoding=encoding)
    except LookupError:
        raise PairsError(f"{encoding!r} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        raise PairsError(
            f'{path.name} is not {encoding.removesuffix("-sig")} text. Save it as "CSV UTF-8", '
            "or name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    if re.match(r"\s*\[\s*{", text):
        raise PairsError(f"{path.name} is a JSON array. Write one object a line, without brackets.")
    return _json_records(text) if text.lstrip().startswith("{") else _csv_records(text)


def _json_records(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    for line, source in enumerate(text.split("\n"), 1):
        if not source.strip():
            continue
        try:
            record = json.loads(source)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise PairsError(f"Line {line} is not a JSON object. Write one whole object a line.")
        yield line, {name.strip().lower(): value for name, value in record.items()}


def _csv_records(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    """The header is the first row that names every column, with whichever separator it takes."""
    lines = io.StringIO(text).readlines()
    for skipped, source in enumerate(lines):
        for separator in ",;\t|":
            header = [cell.strip().strip('"').lower() for cell in source.split(separator)]
            for columns in _PAIR_COLUMNS, _REQUEST_COLUMNS:
                if all(header.count(column) == 1 for column in columns):
                    return _rows(lines, skipped + 1, separator, header)
    raise PairsError(
        "No row names the columns a, b and same, or text and answer, once each. Add a header, "
        'or write JSON Lines such as {"a": "...", "b": "...", "same": true}.'
    )


def _rows(
    lines: list[str], start: int, separator: str, header: list[str]
) -> Iterator[tuple[int, Mapping[str, object]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise PairsError(
                    f"Line {line} has more cells than the header. "
                    f"Put quotes around a text that holds {separator!r}."
                )
            if any(cells) and [cell.lower() for cell in cells] != header:
                yield line, dict(zip_longest(header, cells[: len(header)], fillvalue=""))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise PairsError(f"Line {line} is not valid CSV ({error}). Check its quotes.") from None


def _exchange(line: int, record: Mapping[str, object]) -> Exchange:
    text, answer = (record.get(column) for column in _REQUEST_COLUMNS)
    if not (isinstance(text, str) and text.strip()) or answer == "" or "answer" not in record:
        raise PairsError(f"Line {line} needs both a text and an answer. Complete or remove it.")
    if len(text) > MAX_TEXT_LENGTH:
        raise PairsError(f"Line {line} has a text of over {MAX_TEXT_LENGTH:,} characters.")
    return Exchange(text, json.dumps(answer, sort_keys=True))


def _pair(line: int, record: Mapping[str, object]) -> Pair:
    a, b, label = (record.get(column) for column in _PAIR_COLUMNS)
    if not (isinstance(a, str) and isinstance(b, str) and a.strip() and b.strip()):
        raise PairsError(f"Line {line} needs a text in both a and b. Complete or remove it.")
    if max(len(a), len(b)) > MAX_TEXT_LENGTH:
        raise PairsError(f"Line {line} has a text of over {MAX_TEXT_LENGTH:,} characters.")
    same = _LABELS.get(str(label).strip().lower())
    if same is None:
        found = "empty" if label in (None, "") else repr(str(label)[:40])
        raise PairsError(f"Line {line}: same is {found}. Write true or false, yes or no, 1 or 0.")
    return Pair(a, b, same, line)
