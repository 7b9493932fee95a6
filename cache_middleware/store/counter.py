"""Counts what the scripts on a call's way did not. It never raises."""

import collections
from collections.abc import Callable, Mapping
from contextlib import suppress
from secrets import token_hex
from typing import Any

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.store.breaker import Breaker
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script

_COUNT = Script("store/count", when_full=True)
_MAX_OWED = 10_000


class Counter:
    def __init__(self, run: Callable[[Script, Namespace, dict[str, Any]], Any], breaker: Breaker):
        self._run = run
        self.start_anew()
        breaker.on_recovery.append(self._pay)
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._owed: collections.Counter[tuple[Namespace, str, str, str | None]] = (
            collections.Counter()
        )

    def count(
        self,
        namespace: Namespace,
        task: str,
        outcome: str,
        amount: int = 1,
        *,
        reason: str | None = None,
        credits: Mapping[str, int] | None = None,
    ) -> None:
        """Calls that the server cannot be told about are counted when it is back."""
        args = {"task": task, "outcome": outcome, "amount": amount, "reason": reason}
        try:
            self._run(_COUNT, namespace, args | {"credits": credits, "once": token_hex(8)})
        except CacheUnavailableError:
            debt = namespace, task, outcome, reason
            if debt in self._owed or len(self._owed) < _MAX_OWED:
                self._owed[debt] += amount

    def add(
        self, namespace: Namespace, task: str, counters: Mapping[str, int], *, leads: bool = False
    ) -> None:
        """Add to counters that are not outcomes, such as tokens. `leads`: from within a flight."""
        with suppress(CacheUnavailableError):
            args = {"task": task, "counters": counters, "leads": leads, "once": token_hex(8)}
            self._run(_COUNT, namespace, args)

    def note(self, namespace: Namespace, task: str, reason: str, detail: str) -> None:
        """Warn of a fault that left a call an ordinary miss, and count it under `uncached` too."""
        warn_uncached(task, reason, detail)
        self.add(namespace, task, {"uncached": 1, "counted_twice": 1, f"reason:{reason}": 1})

    def _pay(self) -> None:
        owed, self._owed = self._owed, collections.Counter()
        for (namespace, task, outcome, reason), amount in list(owed.items()):
            self.count(namespace, task, outcome, amount, reason=reason)
