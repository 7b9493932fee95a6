"""A tenant's latest decisions about matches, kept so that people can judge them.

A record lives only as long as the entries that it quotes. lua/quotes.lua has the layout.
"""

import heapq
import os.path
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgpack

from cache_middleware.core.codec import DecodingError
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.keys.digests import short_digest
from cache_middleware.store.batches import read_each
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

Kind = Literal["hit", "refusal", "shadow"]

_RECORD = Script("semantic/record", when_full=True)
_READ = Script("semantic/read_records", when_full=True)
_FORGET = Script("semantic/forget_records", when_full=True)
_EXCERPT_BYTES = 1000
_LEAD_IN = 200  # characters shown before the first difference between two long texts

_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = _EXCERPT_BYTES
_shortener.maxdict = _shortener.maxlist = _shortener.maxtuple = 12
_shortener.maxlevel = 4


class _Keeping(NamedTuple):
    most: int  # for one tenant
    counter: str | None  # finishing its flight counts a hit


KINDS: dict[Kind, _Keeping] = {
    "hit": _Keeping(200, None),
    "refusal": _Keeping(25, "refusal"),
    "shadow": _Keeping(100, "shadow_hit"),
}


class MatchRecord(NamedTuple):
    """Texts and answers are excerpts of at most 1,000 bytes."""

    kind: Kind
    namespace: Namespace
    task: str
    text: str  # what was asked
    stored_text: str
    similarity: float
    reason: str
    answer: str | None = None  # in shadow mode: what the body returned
    stored_answer: str | None = None  # ... and what a hit would have
    # The rest is filled in when a record is read.
    call: str = ""  # of the stored entry, for `upkeep.invalidate_call`
    at: float = 0  # of the latest call, in seconds since the epoch by the server's clock
    calls: int = 1  # that met this same decision
    id: str = ""
    source: str = ""  # the serial of the stored entry
    scope: str = ""  # within which the two texts were compared
    asked_call: str = ""
    is_excerpt: bool = False  # whether `text` is less than what was asked


def keep_record(
    store: Store, record: MatchRecord, source: str, flight: str, owner: str | None = None
) -> None:
    """Count a decision and keep it, unless the two texts are equal and leave nothing to judge.

    `source` and `flight` are the serials of the stored entry and of the call's flight. `owner`
    is the digest of the user who asked.
    """
    kind, namespace, task = record[:3]
    args = {"task": task, "kind": kind, "source": source, "serial": flight, "owner": owner or ""}
    blobs = []
    if record.text != record.stored_text:
        text, stored_text = _excerpts(record.text, record.stored_text)
        own_entry = flight if kind == "refusal" else None
        whole = record.text.encode(errors="surrogatepass")
        args["id"] = short_digest(kind, source, own_entry, owner, whole)
        judged = record.similarity, record.reason, record.answer, record.stored_answer
        parts = (task, stored_text, *judged), (text, text != record.text)
        for name, part in zip(("match", "asked"), parts, strict=True):
            packed = msgpack.packb(part, unicode_errors="replace")
            blobs.append(store.cipher.seal(packed, namespace, name, kind, source, args["id"]))
    with suppress(CacheUnavailableError):
        store.run(_RECORD, namespace, args | KINDS[kind]._asdict(), *blobs)


def read_records(
    store: Store, namespaces: Iterable[Namespace], kinds: Iterable[Kind] = KINDS, most: int = 100
) -> list[MatchRecord]:
    """The `most` latest records of these tenants, newest first."""
    kinds = list(kinds)
    peeks = [("ZRANGE", f"matches:{kind}", -1, -1, "WITHSCORES") for kind in kinds]
    lists = [
        (float(newest[1]) / 1e6, kind, namespace)
        for namespace, replies in read_each(store, namespaces, *peeks)
        for kind, newest in zip(kinds, replies, strict=True)
        if newest
    ]
    latest: list[tuple[float, str, MatchRecord]] = []  # a heap, with the oldest on top
    for newest, kind, namespace in sorted(lists, reverse=True):
        if len(latest) == most and newest < latest[0][0]:
            break
        for record in _read(store, namespace, kind, most):
            push = heapq.heappush if len(latest) < most else heapq.heappushpop
            push(latest, (record.at, record.id, record))
    return [record for *_, record in sorted(latest, reverse=True)]


def forget_user(store: Store, namespace: Namespace, owner: str | None) -> None:
    """Erase what one user asked. End the user's flights first, or they could record it again."""
    for kind in KINDS:
        store.run(_FORGET, namespace, {"kind": kind, "owner": owner or ""}, ignore_breaker=True)


def shown_answer(answer: Any) -> str:
    return _cut(answer if isinstance(answer, str) else _shortener.repr(answer))


def _read(store: Store, namespace: Namespace, kind: Kind, most: int) -> Iterator[MatchRecord]:
    args = {"kind": kind, "most": min(most, KINDS[kind].most)}
    [found] = store.run(_READ, namespace, args, ignore_breaker=True)
    for id, micros, calls, source, call, scope, packed, asked in found:
        with suppress(ValueError, TypeError, DecodingError):  # not a record
            asked_call, _, packed_text = asked.partition(b"\0")
            place = kind, source.decode(), id.decode()
            packed = store.cipher.open(packed, namespace, "match", *place)
            packed_text = store.cipher.open(packed_text, namespace, "asked", *place)
            task, *compared = msgpack.unpackb(packed)
            text, is_excerpt = msgpack.unpackb(packed_text)
            yield MatchRecord(kind, namespace, task, text, *compared)._replace(
                call=call.decode(),
                at=float(micros) / 1e6,
                calls=int(calls),
                id=id.decode(),
                source=source.decode(),
                scope=scope.decode(),
                asked_call=asked_call.decode(),
                is_excerpt=is_excerpt,
            )


def _excerpts(*texts: str) -> list[str]:
    """Long texts are shown from where they begin to differ."""
    skipped = len(os.path.commonprefix(texts)) - _LEAD_IN  # noqa: RUF071 - they are not paths
    if skipped > 0 and any(_cut(text) != text for text in texts):
        return [_cut("…" + text[skipped:]) for text in texts]
    return [_cut(text) for text in texts]


def _cut(text: str) -> str:
    head = text[: _EXCERPT_BYTES + 1].encode(errors="replace")
    if len(head) <= _EXCERPT_BYTES:
        return head.decode()
    return head[: _EXCERPT_BYTES - 3].decode(errors="ignore") + "…"
