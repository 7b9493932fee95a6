"""What invalidations do to learning, beyond what its records' tags do. It needs no numpy."""

from cache_middleware.store.keyspace import Namespace, tag_id
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

SHARED_EXAMPLES = tag_id("learning", "shared examples")
MARK_BYTES = 8  # as in lua/learning.lua

_BAR = Script("semantic/learning_bar", when_full=True)
_FORGET = Script("semantic/learning_forget", when_full=True)


def barrier_tag(call: str) -> str:
    return tag_id("barrier", call)


def owner_mark(owner: str | None) -> bytes:
    return bytes.fromhex(owner)[:MARK_BYTES] if owner else bytes(MARK_BYTES)


def bar(store: Store, namespace: Namespace, task: str, call: str) -> None:
    """Give this call no learned hit until its body has run."""
    args = {"barrier": barrier_tag(call), "task": task, **store.quota_args}
    store.run(_BAR, namespace, args, ignore_breaker=True)


def forget_examples(store: Store, namespace: Namespace, owner: str) -> None:
    """Call it after the user's tag is invalidated, which drops the examples that are private."""
    place: list[object] = ["0", 0]
    while place:
        args = {"shared": SHARED_EXAMPLES, "mark": owner_mark(owner)}
        step = dict(zip(("serial", "cursor"), place, strict=True))
        place = store.run(_FORGET, namespace, args | step, ignore_breaker=True)
