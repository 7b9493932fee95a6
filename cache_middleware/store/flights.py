"""The one step in front of every call, and what a follower can learn of its flight."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgpack

from cache_middleware.core import context
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.store.hits import Hits
from cache_middleware.store.keyspace import Key
from cache_middleware.store.known import Known, known
from cache_middleware.store.scripts import Facts, Script
from cache_middleware.store.store import Request, Store, new_token, to_ms
from cache_middleware.store.values import Stored

_LOOK = Script("store/look", on_primary=True)
_PEEK = Script("store/peek", when_full=True)
_SERVED = Script("store/served", when_full=True)
_FALL_BACK = Script("store/fall_back", when_full=True)

_READ_MANY = Script("store/read_many", when_full=True)
_CALLS_PER_READ = 250

_REASONS = {b"rerun": Uncached("unshared"), b"own_key": Uncached("own_key")}


class Ticket(NamedTuple):
    """What a follower remembers from one look to the next. As text it can travel in a message."""

    serial: str  # of the flight that it follows
    term: int = 0  # which of that flight's leaders
    leaders: int = 1  # how many it has waited for
    after: str = ""  # for refresh(): the flight that was under way before the call

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, text: object) -> "Ticket | None":
        """A bare serial is a ticket too."""
        match str(text).split(":"):
            case [serial] if serial.isdecimal():
                return cls(serial)
            case [serial, term, leaders, after] if (serial + term + leaders + after).isdecimal():
                return cls(serial, int(term or 0), int(leaders or 0), after)
        return None


class Flight(NamedTuple):
    """A run that is under way elsewhere."""

    key: Key
    ticket: Ticket
    is_backing_off: bool = False
    age: float = 0
    leader: str | None = None  # its task id, if `peek` has told
    span: str | None = None  # its leader's

    @property
    def serial(self) -> str:
        return self.ticket.serial


class Granted(NamedTuple):
    """The caller leads the flight of this serial, and must now hold a `Lease` on it."""

    serial: str
    token: str
    wants_sample: bool = False


class PreparedResult(NamedTuple):
    """Bytes made from an entry, to be stored under a Redis key if that entry still answers."""

    entry: bytes  # its token
    redis_key: bytes
    data: bytes
    expiry: tuple[Any, ...]
    meanwhile: Callable[[], None]  # the caller's own work, done while the server decides
    span: str | None = None  # in a reply: of the run that made the entry


class Missed(NamedTuple):
    """A miss for a caller that stores the value itself."""

    mark: bytes  # see lua/fences.lua


Found = Stored | Flight | Granted | PreparedResult | Missed | Uncached | None


class Lookup:
    """One sending of lua/look.lua, which lists the `args`. It does no I/O of its own.

    With a `lease` the caller may lead, and counts as hung after `patience` seconds.
    With `hits`, a plain hit is counted there and not by the script.
    """

    def __init__(
        self,
        key: Key,
        args: dict[str, Any],
        ticket: Ticket | None = None,
        lease: float = 0,
        patience: float = 0,
        prepared: PreparedResult | None = None,
        hits: Hits | None = None,
    ) -> None:
        self.key, self._prepared, self._hits = key, prepared, hits
        args = key.args() | args
        if hits and not ticket:
            args["counts_hits"] = True
        if lease:
            args["token"] = new_token()
            args["lease"], args["patience"] = to_ms(lease), to_ms(patience)
            if span := context.span.get():
                args["span"] = span
        if ticket:
            args["waited"], args["term"], args["leaders"] = ticket[:3]
            args["after"] = ticket.after or None
        if prepared:
            args["prepared"] = prepared.entry, prepared.redis_key, prepared.expiry
            self.request = Request(_LOOK, key.namespace, args, (prepared.data,), prepared.meanwhile)
        else:
            self.request = Request(_LOOK, key.namespace, args)

    def read(self, reply: Sequence[Any]) -> Found:
        """None is a miss for a caller that may not lead."""
        if reply[0] == b"plain_hit":
            return self._read_hit(*reply[1:])
        if stored := Stored.read(reply):
            return stored
        match reply:
            case [b"lead", serial, *wants_sample]:
                return Granted(serial.decode(), self.request.args["token"], any(wants_sample))
            case [b"follow", serial, term, leaders, after, is_backing_off, age, span]:
                ticket = Ticket(serial.decode(), term, leaders, (after or b"").decode())
                return Flight(
                    self.key, ticket, bool(is_backing_off), age / 1000, None, span and span.decode()
                )
            case [b"miss", mark]:
                return Missed(mark)
            case [b"prepared", span] if self._prepared:
                return self._prepared._replace(span=span.decode()) if span else self._prepared
        return _REASONS.get(reply[0])

    def _read_hit(
        self, serial: bytes, packed: bytes, valid_from: bytes, server: bytes, value: Any = None
    ) -> Found:
        """See lua/hit.lua."""
        assert self._hits
        record, name = msgpack.unpackb(packed, unicode_errors="replace"), serial.decode()
        self._hits.add(
            self.key, self.request.args["place"], name, valid_from, record.get("credits")
        )
        span = record.get("span")
        if value is None and self._prepared:
            return self._prepared._replace(span=span) if span else self._prepared
        stored = Stored(Outcome.HIT, name, record["token"].encode(), None, span=span)
        known.add(self.key, Known(stored, record, valid_from, Facts(server.decode())))
        return Stored._make((*stored[:3], value, *stored[4:])) if type(value) is bytes else stored


def read_many(
    store: Store, key: Key, names: Sequence[tuple[str, str]], place: str
) -> list[Stored | None]:
    """The plain entries of calls and variants of `key`'s task, each counted as a hit."""
    requests = []
    for start in range(0, len(names), _CALLS_PER_READ):
        calls, variants = zip(*names[start : start + _CALLS_PER_READ], strict=True)
        args: dict[str, Any] = {"task": key.task, "place": place, "calls": calls}
        args["once"] = new_token()
        args |= {"variants": variants} if len(set(variants)) > 1 else {"variant": variants[0]}
        requests.append(Request(_READ_MANY, key.namespace, args))
    replies = store.run_many(requests)
    spans = {serial: span.decode() for *_, pairs in replies for serial, span in pairs}
    return [
        data and Stored(Outcome.HIT, serial.decode(), b"", data, span=spans.get(serial))
        for values, serials, _ in replies
        for data, serial in zip(values, serials, strict=True)
    ]


def peek(store: Store, flights: Sequence[tuple[Flight, bool]]) -> list[Stored | Flight | None]:
    """For each flight and whether its value is wanted: that value, or the flight while it runs.

    None says that its followers must look for themselves. All take one round trip.
    """
    requests = [
        Request(
            _PEEK,
            flight.key.namespace,
            flight.key.args() | {"serial": flight.serial, "want_value": want_value},
        )
        for flight, want_value in flights
    ]
    return [
        flight._replace(is_backing_off=bool(reply[1]), leader=reply[2] and reply[2].decode())
        if reply[0] == b"running"
        else Stored.read(reply)
        for (flight, _), reply in zip(flights, store.run_many(requests), strict=True)
    ]


def count_served(store: Store, served: Sequence[tuple[Flight, int]]) -> None:
    """Count the followers of each flight that were given the value from `peek`."""
    store.run_many(
        [
            Request(
                _SERVED,
                flight.key.namespace,
                flight.key.args()
                | {"serial": flight.serial, "followers": n, "place": "caller", "once": new_token()},
            )
            for flight, n in served
        ]
    )


def fall_back(store: Store, key: Key, place: str, counted: Outcome | None) -> Stored | None:
    """The old entry that may answer a call whose run has failed. The call then counts as stale."""
    args = key.args() | {"place": place, "counted": counted and counted.value, "once": new_token()}
    return Stored.read(store.run(_FALL_BACK, key.namespace, args))
