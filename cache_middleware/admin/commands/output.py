"""Tables and JSON on standard output; progress on standard error, if that is a terminal."""

import json
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import click

from cache_middleware.admin import formats
from cache_middleware.admin.savings import Row
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.store import Store

_WIDEST_CELL = 60
_MANY = 500  # tenants or entries; fewer are done before a progress bar could be read
_POLL_SECONDS = 0.2

T = TypeVar("T")


class Column(NamedTuple):
    title: str
    cell: Callable[[Row], str]
    is_figure: bool = False


def figure(title: str, name: str, show: Callable[[Any], str] = formats.count) -> Column:
    return Column(title, lambda row: show(row[name]), is_figure=True)


TASK = Column("Task", lambda row: row["task"] + (" (off)" if row.get("disabled") else ""))
TENANT = Column("Tenant", lambda row: formats.tenant(row["tenant"], row["tenant_id"]))


def say(text: str = "") -> None:
    """Whatever `text` holds, it stays one line of text."""
    click.echo(formats.printable(text))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_message(reply: Mapping[str, Any]) -> None:
    say(reply["message"])


def print_fields(fields: Mapping[str, str | None]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            say(f"{name:{width}}  {value}")


def print_table(columns: Sequence[Column], rows: Sequence[Row]) -> None:
    lines = [[column.title for column in columns]]
    lines += [[_cell(column.cell(row)) for column in columns] for row in rows]
    widths = [max(map(_width, cells)) for cells in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = []
        for column, width, text in zip(columns, widths, line, strict=True):
            padding = " " * (width - _width(text))
            cells.append(padding + text if column.is_figure else text + padding)
        row = "  ".join(cells).rstrip()
        click.echo(row if number else click.get_current_context().obj.style(row, bold=True))


def with_progress(items: Sequence[T], label: str = "Tenants") -> Iterator[T]:
    if len(items) < _MANY or not sys.stderr.isatty():
        yield from items
        return
    with click.progressbar(items, label=label, file=sys.stderr, update_min_steps=100) as bar:
        yield from bar


@contextmanager
def showing_entries_go(store: Store, namespace: Namespace, entries: int) -> Iterator[None]:
    """Follow a tenant's count of entries down from `entries` while the block drops some."""
    if entries < _MANY or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()

    def watch() -> None:
        with click.progressbar(length=entries, label="Entries", file=sys.stderr) as bar:
            with suppress(CacheUnavailableError):  # the block meets it too, and reports it
                while not done.wait(_POLL_SECONDS):
                    left = int(store.server.call("HGET", namespace.prefix + "book", "entries") or 0)
                    bar.update(entries - left - bar.pos)
            if has_succeeded:
                bar.update(entries - bar.pos)

    has_succeeded, watcher = False, threading.Thread(target=watch)
    watcher.start()
    try:
        yield
        has_succeeded = True
    finally:
        done.set()
        watcher.join()


def _cell(text: str) -> str:
    text = formats.printable(text)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _width(text: str) -> int:
    """In a terminal's cells."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
