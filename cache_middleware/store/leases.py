"""The leader's side of a flight: holding its lease, and ending it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from cache_middleware.core import context
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Uncached
from cache_middleware.store import values
from cache_middleware.store.chunks import Stream
from cache_middleware.store.flights import Flight, Granted, Ticket
from cache_middleware.store.keyspace import Key
from cache_middleware.store.renewal import renew, renewer
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Meaning, Request, Store, Upload, new_token, to_ms
from cache_middleware.store.texts import dump_meaning
from cache_middleware.store.values import Source

_FINISH = Script("store/finish", when_full=True)
_PUT = Script("store/put")
# How long an outcome waits for followers that are slow to come for it.
_LINGER_IN_LEASES = 10

# What a flight leaves in place of a value:
#   error         followers fail with it
#   direct_error  the same, but of a call that cannot retry: followers that can, take over
#   private       its value may not be shared so widely, so each call uses a key of its own user
#   rerun         nothing to share: followers run side by side
#   abandoned     the leader has gone: one follower takes over
Kind = Literal["error", "direct_error", "private", "rerun", "abandoned"]


class Ending(NamedTuple):
    """What a run has left, and for how long it may be kept."""

    value: Any = None  # or the error
    kind: Kind | None = None
    ttl: float = 0  # without one, only its followers get it
    stale_while_refresh: float = 0
    stale_if_error: float = 0
    credits: Mapping[str, int] | None = None  # added to the statistics each time it is served
    sources: Sequence[Source] = ()  # the last is the one that the run read last
    late_tags: Sequence[str] = ()  # those that the body named
    source: str | None = None  # the serial of the entry that matched by meaning
    meaning: Meaning | None = None
    stream: Stream | None = None


class Ended(NamedTuple):
    """What the server has made of an `Ending`."""

    serial: str | None = None  # of the record that is left for a cached body to depend on
    is_entry: bool = False
    followers: int = 0
    uncached: Uncached | None = None  # why a value that was wanted is not kept


class Lease:
    """Renewed from its making until it ends or backs off. No method raises for the server."""

    def __init__(self, store: Store, key: Key, granted: Granted, seconds: float) -> None:
        self.store, self.key, self.seconds = store, key, seconds
        self.serial, self.token, self.wants_sample = granted
        renewer.hold(self)

    @property
    def flight(self) -> Flight:
        return Flight(self.key, Ticket(self.serial))

    def end(self, ending: Ending, **args: Any) -> Ended:
        """`args` go to lua/finish.lua."""
        return end_all(self.store, [self], [ending], **args)[0]

    def let_lapse(self) -> None:
        renewer.release(self)


def end_all(
    store: Store, leases: Sequence[Lease], endings: Sequence[Ending], **common: Any
) -> list[Ended]:
    """End flights of one namespace in one round trip, besides uploads of large values."""
    requests, details = [], []
    try:
        for lease, ending in zip(leases, endings, strict=True):
            args, blobs, detail = _prepare(store, lease.key, ending, lease.token)
            args |= {"serial": lease.serial, "linger": to_ms(lease.seconds * _LINGER_IN_LEASES)}
            requests.append(Request(_FINISH, lease.key.namespace, common | args, blobs))
            details.append(detail)
        replies = store.run_many(requests)
    except CacheUnavailableError as error:
        return [Ended(uncached=Uncached("unavailable", str(error)))] * len(leases)
    finally:
        for lease in leases:
            lease.let_lapse()
    if replies:
        _tidy_if(replies[-1][2], store, leases[-1].key)
    return [
        Ended(
            left and lease.serial,
            left == b"entry",
            followers,
            refusal and Uncached(refusal.decode(), detail),
        )
        for lease, detail, (followers, refusal, _, left) in zip(
            leases, details, replies, strict=True
        )
    ]


def back_off(store: Store, leases: Sequence[Lease], seconds: float) -> None:
    """Keep flights until their leader's retry is due: followers must not run before it."""
    for lease in leases:
        lease.let_lapse()
    with suppress(CacheUnavailableError):
        renew(store, leases, back_off=seconds)


def put(store: Store, key: Key, ending: Ending, **more: Any) -> Ended:
    """Store an entry that no flight has led to. `more` goes to lua/put.lua."""
    try:
        args, blobs, detail = _prepare(store, key, ending, new_token())
        if args["refusal"]:
            return Ended(uncached=Uncached(args["refusal"], detail))
        refusal, is_over, serial = store.run(_PUT, key.namespace, args | more, *blobs)
    except CacheUnavailableError as error:
        return Ended(uncached=Uncached("unavailable", str(error)))
    _tidy_if(is_over, store, key)
    return Ended(uncached=Uncached(refusal.decode())) if refusal else Ended(serial.decode(), True)


def _prepare(
    store: Store, key: Key, ending: Ending, token: str
) -> tuple[dict[str, Any], tuple[bytes, bytes], str]:
    """A script's arguments and blobs, and the detail of a refusal. It uploads a large value."""
    args = _source_args(store, key, ending.sources)
    args |= key.args() | store.quota_args
    if ending.ttl and (used := store.hits.take_used(key.namespace)):
        args["used"] = used
    kind, ttl, upload, detail = ending.kind, ending.ttl, Upload(), ""
    if ttl and "foreign" in args:
        ttl = min(ttl, values.lifetime_of(args["foreign"]) or 0)
    stream = ending.stream if kind not in ("rerun", "abandoned", "private") else None
    if stream and (problem := stream.problem_in(key.namespace)):
        upload, detail = Upload(refusal=problem.reason), problem.detail
    elif kind not in ("rerun", "abandoned"):
        if stream:
            args["stream"] = stream.name
        try:
            data = values.dump(store, key, ending.value, kind, args.get("stream", ()))
            upload = store.upload(key.namespace, token, data, to_ms(ttl))
        except EncodingError as error:
            upload, detail = Upload(refusal="bad_result"), str(error)
            if kind == "direct_error":  # a follower that can retry may still do better
                kind = "abandoned"
    meaning = ending.meaning if ttl else None
    args |= {"token": token, "kind": kind, "ttl": to_ms(ttl), "credits": ending.credits}
    args |= {"large": upload.large, "refusal": upload.refusal, "source": ending.source}
    if meaning:
        args |= meaning.args()
    if span := context.span.get():
        args["span"] = span
    if ending.late_tags:
        args["late_tags"] = ending.late_tags
    for name in ("stale_while_refresh", "stale_if_error"):
        if seconds := getattr(ending, name):
            args[name] = to_ms(seconds)
    return args, (upload.inline, dump_meaning(store, key, meaning) if meaning else b""), detail


def _source_args(store: Store, key: Key, sources: Sequence[Source]) -> dict[str, Any]:
    """A script can check only the sources in its own namespace."""
    args: dict[str, Any] = {}
    for source in sources:
        if source == Source.of(store, key, source.serial):
            args.setdefault("needs", []).append(source.serial)
            args["last"] = source.serial
        else:
            args.setdefault("foreign", []).append(source)
            args["last"] = None
    return args


def _tidy_if(is_over_quota: int, store: Store, key: Key) -> None:
    if is_over_quota:
        with suppress(CacheUnavailableError):
            store.capacity.tidy(key.namespace)
