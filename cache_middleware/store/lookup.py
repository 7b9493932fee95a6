"""The one step in front of every call: hit, follow or lead."""

from typing import Any, NamedTuple

from cache_middleware.core import codec, context
from cache_middleware.core.codec import DecodingError
from cache_middleware.core.failures import rebuild_error
from cache_middleware.store.caller import Caller, Flight, Outcome
from cache_middleware.store.keyspace import Key
from cache_middleware.store.lease import Lease
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store, new_token, to_ms

_LOOK = Script("store/look")
_PEEK = Script("store/peek", when_full=True)
_SERVED = Script("store/served", when_full=True)

_VALUES = {b"hit": Outcome.HIT, b"shared": Outcome.SHARED}
_REASONS = {b"rerun": "unshared", b"own_key": "own_key"}


class Answer(NamedTuple):
    value: Any
    outcome: Outcome
    size: int  # as stored
    token: bytes  # of the row that holds it


class Failure(NamedTuple):
    """The error that ended the flight which the caller followed."""

    error: Exception


class Refusal(NamedTuple):
    """The call must do without the cache."""

    reason: str
    detail: str = ""


class Offer(NamedTuple):
    """Bytes made from an entry, to be stored under a Redis key if that entry still answers."""

    entry: bytes  # its token
    redis_key: bytes
    data: bytes
    expiry: tuple[Any, ...]


def look(
    store: Store,
    key: Key,
    caller: Caller,
    may_follow: bool = True,
    *,
    may_lead: bool = True,
    offer: Offer | None = None,
) -> Answer | Failure | Flight | Lease | Offer | Refusal | None:
    """None is a miss for a caller that may not lead; `offer` comes back if it was taken.

    Raises CacheUnavailableError.
    """
    args = key.args()
    args["place"], args["follow"] = caller.place, may_follow
    if may_lead:
        args["token"], args["lease"] = new_token(), to_ms(caller.lease)
    for name in ("waited", "refresh", "can_retry", "quiet", "counts_misses"):
        if value := getattr(caller, name):
            args[name] = value
    if ancestors := context.current.get().ancestors:
        args["ancestors"] = ancestors
    if caller.id:
        args["id"], args["attempt"] = caller.id, caller.attempt
    if offer:
        args["offer"] = offer.entry, offer.redis_key, offer.expiry

    while True:
        kind, *details = store.run(_LOOK, key.namespace, args, offer.data if offer else b"")
        if kind not in _VALUES:
            break
        serial, token, value = details
        stored = store.download(key.namespace, token, value)
        try:
            if stored is not None:
                return Answer(codec.decode(stored), _VALUES[kind], len(stored), token)
        except DecodingError as error:
            store.counter.note(key.namespace, key.task, "corrupt", str(error))
        args |= {"distrust": serial, "take_back": kind}

    if kind == b"taken":
        return offer
    if kind == b"lead":
        return Lease(store, Flight(key, details[0].decode()), args["token"], caller)
    if kind == b"follow":
        serial, is_backing_off, age = details
        return Flight(key, serial.decode(), bool(is_backing_off), age / 1000)
    if kind == b"error":
        return _failure(store, key, *details[1:])
    return Refusal(_REASONS[kind]) if kind in _REASONS else None


def peek(store: Store, flight: Flight, *, want_value: bool) -> Answer | Flight | None:
    """A flight's value, the flight while it runs, or None: its followers must look themselves."""
    args = flight.key.args() | {"serial": flight.serial, "want_value": want_value}
    kind, *details = store.run(_PEEK, flight.key.namespace, args)
    if kind == b"running":
        return flight
    try:
        stored = store.download(flight.key.namespace, *details) if details else None
        return (
            Answer(codec.decode(stored), Outcome.SHARED, len(stored), details[0])
            if stored
            else None
        )
    except DecodingError:
        return None


def count_served(store: Store, flight: Flight, followers: int) -> None:
    """Count the followers that were given the value from `peek`."""
    args = flight.key.args() | {"serial": flight.serial, "followers": followers, "place": "caller"}
    store.run(_SERVED, flight.key.namespace, args)


def _failure(store: Store, key: Key, token: bytes, value: bytes | int) -> Failure | Refusal:
    try:
        error = rebuild_error(store.download(key.namespace, token, value) or b"")
    except DecodingError as problem:
        return Refusal("unshared", str(problem))
    store.counter.count(key.namespace, key.task, Outcome.SHARED.value)
    return Failure(error)
