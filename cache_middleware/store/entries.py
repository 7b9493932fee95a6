"""Looks at a call's entry without using it."""

from collections import Counter
from typing import NamedTuple

import msgpack

from cache_middleware.store.keyspace import Key
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store
from cache_middleware.store.values import Source, lifetime_of

_INSPECT = Script("store/inspect", when_full=True)


class Entry(NamedTuple):
    serial: str
    seconds_left: float  # negative for a stale entry that would be served while it is renewed
    kind: str | None  # None for a value; see `Ending`
    depends_on: dict[str, int]  # how many of the calls that it was made from are of each task


class Inspection(NamedTuple):
    entry: Entry | None
    followers: int | None  # of the call's flight, if it has one
    other_variants: list[str]  # under which the same arguments are stored


def inspect_call(store: Store, key: Key) -> Inspection:
    followers, variants, *found = store.run(
        _INSPECT, key.namespace, key.args(), ignore_breaker=True
    )
    entry = None
    if found:
        milliseconds, kind, tasks, serial, packed = found
        foreign = [Source(*each) for each in msgpack.unpackb(packed)]
        if lifetime_of(foreign) is not None:
            depends_on = Counter(task.decode() for task in tasks)
            depends_on.update("a call of another scope or cache" for _ in foreign)
            entry = Entry(serial.decode(), milliseconds / 1000, kind and kind.decode(), depends_on)
    others = {variant.decode() for variant in variants} - {key.variant}
    return Inspection(entry, followers, sorted(others))
