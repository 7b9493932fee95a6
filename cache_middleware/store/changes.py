"""Samples of the keys of a task that never hits, and which of their parts keep changing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgpack

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.store.keyspace import Key
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store, new_token

_SAMPLE = Script("store/sample")

FIELD = "changes:"  # in a tenant's statistics, before the task's name
HITS = ("hit", "semantic_hit", "shared", "stale")
_SAMPLES = 12
_CHANGING = 0.75  # the share of samples in which a part must be new

# For each part of a key, a digest too short to give its value away, and the kind of the part.
Sample = Mapping[str, Sequence[str]]
Packed = bytes  # a task's latest samples

_ADVICE = {
    "argument": "If `{}` does not shape the result, name it in `ignore`",
    "chat": "The messages in `{}` carry ids, which `key=chat_key` leaves out",
    "header": "If `{}` does not shape the result, name it in task_cache_ignore_headers",
    "user": 'If users may share results, say `scope="tenant"`',
}


class Changes(NamedTuple):
    parts: list[str]  # those that keep changing
    advice: str


def add_sample(store: Store, key: Key, sample: Sample) -> None:
    args = {"field": FIELD + key.task, "most": _SAMPLES, "once": new_token()}
    with suppress(CacheUnavailableError):
        store.run(_SAMPLE, key.namespace, args, msgpack.packb(sample))


def read_changes(store: Store, key: Key) -> Changes | None:
    store.hits.flush()
    counters = (f"{key.task}\x1f{name}" for name in HITS)
    stats = key.namespace.prefix + "stats"
    packed, *hits = store.server.call("HMGET", stats, FIELD + key.task, *counters)
    return changes_in(packed) if packed and not any(int(each or 0) for each in hits) else None


def changes_in(packed: Packed) -> Changes | None:
    """None while there are too few samples, or if no one part is to blame."""
    with suppress(TypeError, ValueError, IndexError, AttributeError):  # junk says nothing
        samples = [msgpack.unpackb(each) for each in msgpack.unpackb(packed, raw=True)]
        return _compare(samples) if len(samples) >= _SAMPLES else None
    return None


def _compare(samples: Sequence[Sample]) -> Changes | None:
    kinds = {name: part[1] for sample in samples for name, part in sample.items()}
    values = {name: len({each[name][0] for each in samples if name in each}) for name in kinds}
    parts = sorted(name for name in kinds if values[name] >= _CHANGING * len(samples))
    if not parts:
        return None
    others = sorted(kinds.keys() - parts)
    rests = {tuple(each.get(name, " ")[0] for name in others) for each in samples}
    names = " and ".join(f"`{name}`" for name in parts)
    found = f"{names} {'keeps' if len(parts) == 1 else 'keep'} changing"
    if not any(kinds[name] in ("argument", "chat") for name in others):
        # No other argument tells the calls apart, so ignoring these would give all one answer.
        kinds = {name: kind for name, kind in kinds.items() if kind != "argument"}
    else:
        found += f". In all else, {len(samples) - len(rests)} of {len(samples)} calls were repeats"
    advice = [_ADVICE[kinds[name]].format(name) for name in parts if kinds.get(name) in _ADVICE]
    return Changes(parts, ". ".join([f"It has never hit: {found}", *advice]))
