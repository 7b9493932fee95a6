"""A tenant's latest decisions about matches, kept so that people can judge them."""

import heapq
import os.path
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgpack

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.store.batches import read_each
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

Kind = Literal["hit", "refusal", "shadow"]

_RECORD = Script("semantic/record", when_full=True)
_DAY = 86_400_000
_EXCERPT_BYTES = 1000
_LEAD_IN = 200  # characters shown before the first difference between two long texts

_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = _EXCERPT_BYTES
_shortener.maxdict = _shortener.maxlist = _shortener.maxtuple = 12
_shortener.maxlevel = 4


class _Keeping(NamedTuple):
    most: int
    lifetime: int
    counter: str | None  # finishing its flight counts a hit


KINDS: dict[Kind, _Keeping] = {
    "hit": _Keeping(25, _DAY, None),
    "refusal": _Keeping(25, _DAY, "refusal"),
    "shadow": _Keeping(100, 7 * _DAY, "shadow_hit"),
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
    call: str = ""  # of the stored entry, for `upkeep.invalidate_call`; empty if it had gone
    at: float = 0  # seconds since the epoch, by the server's clock


def keep_record(store: Store, record: MatchRecord, source: str, flight: str) -> None:
    """Count a decision and keep it, unless the two texts are equal and leave nothing to judge.

    `source` and `flight` are the serials of the stored entry and of the call's flight.
    """
    packed = b""
    if record.text != record.stored_text:
        text, stored_text = _excerpts(record.text, record.stored_text)
        fields = record._replace(text=text, stored_text=stored_text)[2:-2]
        packed = msgpack.packb(fields, unicode_errors="replace")
    args = {"task": record.task, "kind": record.kind, "source": source, "serial": flight}
    with suppress(CacheUnavailableError):
        store.run(_RECORD, record.namespace, args | KINDS[record.kind]._asdict(), packed)


def read_records(
    store: Store, namespaces: Iterable[Namespace], kinds: Iterable[Kind] = KINDS, most: int = 100
) -> list[MatchRecord]:
    """The `most` latest records of these tenants, newest first."""
    kinds = list(kinds)
    peeks = [("LINDEX", f"matches:{kind}", 0) for kind in kinds]
    newest = (
        (_moment(packed), kind, namespace)
        for namespace, replies in read_each(store, namespaces, *peeks)
        for kind, packed in zip(kinds, replies, strict=True)
        if packed
    )
    lists = heapq.nlargest(most, newest)  # no other list can hold one of the latest
    records = []
    for kind in kinds:
        chosen = [namespace for _, its_kind, namespace in lists if its_kind == kind]
        for namespace, [reply] in read_each(
            store, chosen, ("LRANGE", f"matches:{kind}", 0, most - 1)
        ):
            for packed in reply or ():
                with suppress(ValueError, TypeError):  # not a record
                    call, _, fields = packed[8:].partition(b"\0")
                    record = MatchRecord(kind, namespace, *msgpack.unpackb(fields))
                    records.append(record._replace(call=call.decode(), at=_moment(packed)))
    return heapq.nlargest(most, records, key=lambda record: record.at)


def shown_answer(answer: Any) -> str:
    return _cut(answer if isinstance(answer, str) else _shortener.repr(answer))


def _moment(packed: bytes) -> float:
    return int.from_bytes(packed[:8]) / 1e6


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
