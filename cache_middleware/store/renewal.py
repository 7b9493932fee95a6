"""One thread a process renews the leases that the process holds, in one round trip."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol
from weakref import WeakKeyDictionary

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Request, Store, to_ms

_RENEW = Script("store/renew", when_full=True)
_LEASES_PER_SCRIPT = 50
_RENEWALS_PER_LEASE = 4


class Renewable(Protocol):
    store: Store
    key: Key
    serial: str
    token: str
    seconds: float


def renew(
    store: Store, leases: Sequence[Renewable], back_off: float | None = None
) -> list[Renewable]:
    """Extend leases, and return those that are lost."""
    by_namespace: dict[Namespace, list[Renewable]] = defaultdict(list)
    for lease in leases:
        by_namespace[lease.key.namespace].append(lease)
    requests = [
        Request(
            _RENEW,
            namespace,
            {
                "leases": [
                    (lease.serial, lease.token, to_ms(lease.seconds))
                    for lease in its_leases[start : start + _LEASES_PER_SCRIPT]
                ],
                "back_off": None if back_off is None else to_ms(back_off),
            },
        )
        for namespace, its_leases in by_namespace.items()
        for start in range(0, len(its_leases), _LEASES_PER_SCRIPT)
    ]
    held = [is_held for [each] in store.run_many(requests) for is_held in each]
    in_order = [lease for its_leases in by_namespace.values() for lease in its_leases]
    return [lease for lease, is_held in zip(in_order, held, strict=True) if not is_held]


class Renewer:
    """Most leases end before their first renewal, so holding one costs only a dict entry."""

    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        # Weak, so that a lease which an interruption has orphaned is not renewed for ever.
        self._due: WeakKeyDictionary[Renewable, float] = WeakKeyDictionary()
        self._changed = threading.Condition()
        self._wakes_at: float | None = None  # None while there is no thread

    def hold(self, lease: Renewable) -> None:
        due = time.monotonic() + _interval(lease)
        with self._changed:
            self._due[lease] = due
            if self._wakes_at is None:
                self._wakes_at = due
                threading.Thread(target=self._run, name="cache-leases", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()

    def release(self, lease: Renewable) -> None:
        with self._changed:
            self._due.pop(lease, None)

    def _run(self) -> None:
        while self._renew(self._wait_for_due()):
            pass

    def _renew(self, leases: list[Renewable]) -> bool:
        for store in {lease.store for lease in leases}:
            with suppress(CacheUnavailableError):  # the next try may still be in time
                for lost in renew(store, [lease for lease in leases if lease.store is store]):
                    self.release(lost)
        return bool(leases)

    def _wait_for_due(self) -> list[Renewable]:
        """Once one lease is due, all that are halfway there. Empty when no lease is held."""
        with self._changed:
            while True:
                now = time.monotonic()
                self._wakes_at = min(self._due.values(), default=self._wakes_at)
                if self._wakes_at is None or self._wakes_at <= now:
                    break
                self._changed.wait(self._wakes_at - now)
            leases = [each for each, due in self._due.items() if due <= now + _interval(each) / 2]
            self._due.update((lease, now + _interval(lease)) for lease in leases)
            if not leases:
                self._wakes_at = None
            return leases


def _interval(lease: Renewable) -> float:
    return lease.seconds / _RENEWALS_PER_LEASE


renewer = Renewer()
