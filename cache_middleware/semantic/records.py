"""A tenant's latest decisions about matches, kept so that people can judge them."""

import os.path
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgpack

from cache_middleware.errors import CacheUnavailableError
from cache_middleware.store.keyspace import Space
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

Kind = Literal["hit", "refusal", "shadow"]

_RECORD = Script("semantic/record", when_full=True)
_DAY = 86_400_000
_EXCERPT_BYTES = 1000
_LEAD_IN = 200  # characters shown before the first difference between two long texts
_LISTS_PER_PIPELINE = 300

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
    space: Space
    task: str
    text: str  # what was asked
    stored_text: str
    similarity: float
    reason: str
    call: str  # of the stored entry, for `upkeep.invalidate_call`
    answer: str | None = None  # in shadow mode: what the body returned
    stored_answer: str | None = None  # ... and what a hit would have
    at: float = 0  # seconds since the epoch, by the server's clock


def keep_record(store: Store, record: MatchRecord, flight: str | None = None) -> None:
    """Count a decision and keep it, unless the two texts are equal and leave nothing to judge."""
    packed = b""
    if record.text != record.stored_text:
        text, stored_text = _excerpts(record.text, record.stored_text)
        fields = record._replace(text=text, stored_text=stored_text)[2:-1]
        packed = msgpack.packb(fields, unicode_errors="replace")
    args = {"task": record.task, "kind": record.kind, "serial": flight}
    with suppress(CacheUnavailableError):
        store.run(_RECORD, record.space, args | KINDS[record.kind]._asdict(), packed)


def read_records(
    store: Store, spaces: Iterable[Space], kinds: Iterable[Kind] = KINDS, most: int = 100
) -> list[MatchRecord]:
    """The `most` latest records of these tenants, newest first."""
    kinds = list(kinds)
    lists = [(kind, space) for space in spaces for kind in kinds]
    records: list[MatchRecord] = []
    for at in range(0, len(lists), _LISTS_PER_PIPELINE):
        batch = lists[at : at + _LISTS_PER_PIPELINE]
        with store.server.client() as client:
            pipeline = client.pipeline(transaction=False)
            for kind, space in batch:
                pipeline.lrange(f"{space.prefix}matches:{kind}", 0, most - 1)
            replies = pipeline.execute()
        for (kind, space), reply in zip(batch, replies, strict=True):
            for packed in reply:
                with suppress(ValueError, TypeError):  # not a record
                    record = MatchRecord(kind, space, *msgpack.unpackb(packed[8:]))
                    records.append(record._replace(at=int.from_bytes(packed[:8]) / 1000))
        records = sorted(records, key=lambda record: -record.at)[:most]
    return records


def shown_answer(answer: Any) -> str:
    return _cut(answer if isinstance(answer, str) else _shortener.repr(answer))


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
