"""A record's value on its way to the server and back."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgpack

from cache_middleware.core import codec
from cache_middleware.core.failures import encode_error, rebuild_error
from cache_middleware.core.outcomes import Outcome
from cache_middleware.store.keyspace import Key
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store, new_token, stores_of

_CHECK_SOURCES = Script("store/check_sources", when_full=True)
_TAKE_BACK = Script("store/take_back", when_full=True)
_ERROR_KINDS = ("error", "direct_error")
_OUTCOMES = {outcome.encode(): outcome for outcome in Outcome if outcome is not Outcome.MISS}


class Source(NamedTuple):
    """A record that a value was made from."""

    server: str  # see `Store.id`
    prefix: str  # of its namespace
    serial: str

    @classmethod
    def of(cls, store: Store, key: Key, serial: str) -> "Source":
        return cls(store.id, key.namespace.prefix, serial)


class Stored(NamedTuple):
    """A record that answers a call, as lua/answers.lua describes it."""

    outcome: Outcome
    serial: str
    token: bytes
    data: bytes | None  # None where the value is large, and must be fetched
    kind: str | None = None  # None for a value; see `Ending`
    needs: Sequence[str] = ()  # serials of its sources in the same namespace
    foreign: Sequence[Sequence[str]] = ()  # its other sources, which no script has checked
    is_outcome: bool = False  # it is no fresh entry
    should_renew: bool = False  # it is stale, and this caller is to renew it
    span: str | None = None  # of the run that made it
    stream: Sequence[Any] = ()  # the `Stream.name` of its chunks

    @classmethod
    def read(cls, reply: Sequence[Any]) -> "Stored | None":
        """None if the reply is no answer."""
        if not reply or (outcome := _OUTCOMES.get(reply[0])) is None:
            return None
        data = reply[3] if type(reply[3]) is bytes else None
        if len(reply) == 4:
            return cls(outcome, reply[1].decode(), reply[2], data)
        return cls(outcome, reply[1].decode(), reply[2], data, **msgpack.unpackb(reply[4]))

    @property
    def is_error(self) -> bool:
        return self.kind in _ERROR_KINDS

    @property
    def is_at_hand(self) -> bool:
        """Whether `load` needs no round trip, and little time."""
        return self.data is not None and not self.foreign

    def sources(self, store: Store, key: Key) -> list[Source]:
        """All that it was made from, and last the record itself."""
        local = [Source.of(store, key, serial) for serial in (*self.needs, self.serial)]
        return [*map(Source._make, self.foreign), *local]


class Loaded(NamedTuple):
    value: Any  # or the error
    size: int  # as stored


def dump(
    store: Store, key: Key, value: Any, kind: str | None = None, stream: Sequence[Any] = ()
) -> bytes:
    """Raises EncodingError."""
    data = encode_error(value) if kind in _ERROR_KINDS else codec.encode(value)
    return store.cipher.seal(data, key.namespace, kind or "value", key.call, key.variant, *stream)


def load(store: Store, key: Key, stored: Stored) -> Loaded | None:
    """None if it has just been dropped, or a source has. Raises DecodingError."""
    if stored.foreign:
        left = lifetime_of(map(Source._make, stored.foreign))
        # An entry that was slow to arrive would outlive its sources by as much.
        if left is None or (left == 0 and not stored.is_outcome):
            return None
    data = stored.data if stored.data is not None else store.download(key.namespace, stored.token)
    return None if data is None else decoded(store, key, stored, data)


def decoded(store: Store, key: Key, stored: Stored, data: bytes) -> Loaded:
    place = key.call, key.variant, *stored.stream
    data = store.cipher.open(data, key.namespace, stored.kind or "value", *place)
    return Loaded(rebuild_error(data) if stored.is_error else codec.decode(data), len(data))


def take_back(store: Store, key: Key, stored: Stored, *, drop: bool) -> None:
    """Undo the count of an answer that could not be used."""
    args = {"task": key.task, "serial": stored.serial, "outcome": stored.outcome.value}
    store.hits.flush()
    args["once"] = new_token()
    store.run(_TAKE_BACK, key.namespace, args | {"drop": drop, "quiet": stored.kind == "private"})


def lifetime_of(sources: Iterable[Source]) -> float | None:
    """Seconds until the first stops being fresh. None if one has gone, or cannot be checked."""
    left = float("inf")
    for place, group in groupby(sorted(sources), key=lambda source: source[:2]):
        needs = [source.serial for source in group]
        replies = (
            store.run(_CHECK_SOURCES, namespace, {"needs": needs})[0]
            for store, namespace in stores_of(*place)
        )
        if (milliseconds := next((each for each in replies if each is not None), None)) is None:
            return None
        left = min(left, milliseconds / 1000)
    return left
