"""Cache points, whatever their markers look like: how many fit, and how long each one lives."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple, Protocol

from cache_middleware.core.errors import warn_once
from cache_middleware.prompt.models import Target
from cache_middleware.prompt.options import MESSAGES, SECTION_OPTIONS, Options
from cache_middleware.prompt.request import (
    Path,
    Request,
    UnsafeToMarkError,
    as_sent,
    edited,
    is_editable,
)

MAX_POINTS = 4
# Nova reads an entry only at a point, so the points of earlier turns have to stay in place.
_NOVA_TURNS = 3

_BY_HAND, _ON_SECTION, _INHERITED = range(3)  # ranks of a lifetime, highest first


class Point(NamedTuple):
    section: int
    message: int  # the index of its message; with the section, its place in the prefix
    path: Path  # of the block that holds it, or is to hold it; empty for the whole request
    lifetime: str | None = None


class Dialect(Protocol):
    """One way of writing points into a request."""

    MARKER: str

    def find(self, request: Request) -> list[Point]:
        """The points that the request has, in prefix order."""

    def propose(self, request: Request, target: Target, found: list[Point]) -> Iterator[Point]:
        """Where points are missing, the most valuable first."""

    def add(self, request: Request, path: Path, fields: Request) -> Request:
        """A copy with a new point, which leaves the paths of the other points as they are."""


class _Wish(NamedTuple):
    rank: int
    lifetime: str | None


def place(request: Request, dialect: Dialect, target: Target, options: Options) -> Request:
    """Fill the free slots with points, and give every point a lifetime in an accepted order."""
    sent = as_sent(request)
    found = dialect.find(sent)
    if len(found) > MAX_POINTS:
        raise UnsafeToMarkError(f"it has more than {MAX_POINTS} cache points: remove some")
    new = [
        point
        for point in dialect.propose(sent, target, found)
        if options.marks(point.section) and is_editable(request, point.path)
    ][: MAX_POINTS - len(found)]
    points = sorted(found + new, key=lambda point: (point.section, point.message))

    wishes = []
    for point in points:
        if point.lifetime not in (None, "5m", *target.model.lifetimes):
            raise UnsafeToMarkError(f"one of its points has a ttl that {target.name} does not take")
        if point.lifetime or not (point in new or is_editable(request, _marker(point, dialect))):
            wishes.append(_Wish(_BY_HAND, point.lifetime))
        else:
            wishes.append(_wish(point.section, target, options))
    _tie_to_whole_request_point(points, wishes)

    for point, wish, lifetime in zip(points, wishes, _settle(points, wishes), strict=True):
        if point in new:
            request = dialect.add(request, point.path, {"ttl": lifetime} if lifetime else {})
        elif lifetime and wish.rank != _BY_HAND:
            request = _with_lifetime(request, _marker(point, dialect), lifetime)
    return request


def message_points(
    turns: Iterator[int], place_in: Callable[[int], Path | None], held: set[int], target: Target
) -> Iterator[Point]:
    """New points for the latest turn, or for Nova the last few. `turns` starts at the latest."""
    latest = next(turns, None)
    if latest is None or latest in held:
        return
    candidates = chain([latest], turns if target.model.family == "nova" else ())
    points = (Point(MESSAGES, index, path) for index in candidates if (path := place_in(index)))
    yield from (point for point in islice(points, _NOVA_TURNS) if point.message not in held)


def _marker(point: Point, dialect: Dialect) -> Path:
    return (*point.path, dialect.MARKER)


def _with_lifetime(request: Request, marker: Path, lifetime: str) -> Request:
    changed: Request = edited(request, marker, lambda fields: {**fields, "ttl": lifetime})
    return changed


def _wish(section: int, target: Target, options: Options) -> _Wish:
    usable = target.model.lifetimes
    if own := options.own_lifetime(section, usable, target.name):
        return _Wish(_ON_SECTION, own)
    return _Wish(_INHERITED, options.shared_lifetime(usable, target.name))


def _tie_to_whole_request_point(points: list[Point], wishes: list[_Wish]) -> None:
    """A top-level point lands on the last block, and a point already there must agree with it."""
    if len(points) < 2 or points[-1].path or points[-2].section != MESSAGES:
        return
    if wishes[-1].rank == _BY_HAND and wishes[-2].rank != _BY_HAND:
        wishes[-2] = wishes[-2]._replace(lifetime=wishes[-1].lifetime)


def _settle(points: list[Point], wishes: list[_Wish]) -> list[str | None]:
    """Providers refuse 1h behind 5m, and no lifetime means 5m. A lower rank gives way."""
    settled: dict[int, str | None] = {}
    for index in sorted(range(len(wishes)), key=lambda index: wishes[index].rank):
        rank, lifetime = wishes[index]
        if lifetime == "1h":
            clashes = any(other != "1h" for place, other in settled.items() if place < index)
        else:
            clashes = any(other == "1h" for place, other in settled.items() if place > index)
        if clashes and rank == _BY_HAND:
            raise UnsafeToMarkError("it has a 1h point behind a 5m one: put the longer one first")
        if clashes:
            lifetime = "5m" if lifetime == "1h" else "1h"
            option = SECTION_OPTIONS[points[index].section]
            warn_once(
                f"PromptCache used {option}={lifetime!r}, "
                "because providers refuse a 1h point behind a 5m one"
            )
        settled[index] = lifetime
    return [settled[index] for index in range(len(wishes))]
