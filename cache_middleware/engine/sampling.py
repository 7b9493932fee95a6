"""Digests each part of a call's key on its own, for a task that never hits."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from cache_middleware.core.errors import is_interruption
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.plan import Plan
from cache_middleware.keys.chats import carries_ids
from cache_middleware.keys.digests import digest
from cache_middleware.store.changes import add_sample
from cache_middleware.store.store import Store

_MOST_PARTS, _LONGEST_NAME = 32, 60
_DIGITS = 4  # enough to tell a dozen values apart, and too few to confirm a guess


def sample(store: Store, plan: Plan, admitted: Admitted) -> None:
    """Before the body, which may change its arguments. Only an interruption is raised."""
    try:
        parts = {
            name[:_LONGEST_NAME]: (digest(value, sort_keys=plan.policy.sort_keys)[:_DIGITS], kind)
            for name, value, kind in islice(_parts(plan, admitted), _MOST_PARTS)
        }
        add_sample(store, admitted.key, parts)
    except Exception as error:
        if is_interruption(error):
            raise


def _parts(plan: Plan, admitted: Admitted) -> Iterator[tuple[str, Any, str]]:
    """Each with its name, and its kind as store/changes.py knows it."""
    yield "vary" if plan.policy.vary else "version", admitted.key.variant.partition("|")[0], ""
    for name, value in admitted.arrivals.items():
        yield name, value, name.partition(" ")[0]
    for name, value in plan.keyed_parts(admitted.passed).items():
        yield name, value, "" if name == "key=" else "chat" if carries_ids(value) else "argument"
