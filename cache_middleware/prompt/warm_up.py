"""Fleet-wide warm-up: one call writes a cold prefix, and the others wait to read it.

The flight only decides who goes first. What is warm is kept apart from the entries, because a
provider extends a prefix's lifetime with every read, and because it must evict no result.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.prompt.prefixes import Prefix
from cache_middleware.store.flights import Flight, Granted, Lookup
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.leases import Ending, Lease
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store

FLIGHT_NAME = "prompt warm-up"

_WARM = Script("prompt/warm")
_POLL_SECONDS = 0.025
_LEASE_SECONDS, _LONGEST_CALL = 3, 3600


class WarmUp:
    """Surrounds one provider call, up to the start of its response. It never raises."""

    def __init__(
        self, store: Store, namespace: Namespace, prefixes: list[Prefix], max_wait: float
    ) -> None:
        self._store, self._namespace, self._prefixes = store, namespace, prefixes
        self._max_wait = max_wait
        self._lease: Lease | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                with suppress(CacheUnavailableError):
                    self._first_cold(sent=True)
        finally:
            self._step_down()

    def pauses(self) -> Iterator[float]:
        """The seconds to sleep, one after another, until it is this call's turn."""
        deadline = time.monotonic() + self._max_wait
        with suppress(CacheUnavailableError):
            # A new leader asks once more: the one before may have just ended its flight.
            while (cold := self._first_cold()) and not self._leads(cold):
                self._step_down()
                key = Key(self._namespace, FLIGHT_NAME, cold)
                args = {"follow": True, "quiet": True}
                lookup = Lookup(key, args, lease=_LEASE_SECONDS, patience=_LONGEST_CALL)
                found = lookup.read(self._store.run(*lookup.request[:3]))
                if isinstance(found, Granted):
                    self._lease = Lease(self._store, key, found, _LEASE_SECONDS)
                    continue
                # The prefix is readable long before an answer that is not streamed comes back,
                # so an old flight is not worth waiting for.
                if not isinstance(found, Flight) or found.age >= self._max_wait:
                    return
                if time.monotonic() >= deadline:
                    return
                yield _POLL_SECONDS
            if not cold:
                self._step_down()

    def _first_cold(self, sent: bool = False) -> str | None:
        [digest] = self._store.run(
            _WARM, self._namespace, {"prefixes": self._prefixes, "sent": sent}
        )
        return digest.decode() if digest else None

    def _leads(self, digest: str) -> bool:
        return self._lease is not None and self._lease.key.call == digest

    def _step_down(self) -> None:
        """Followers find the prefix warm or, after a failure, one of them goes next."""
        lease, self._lease = self._lease, None
        if lease:
            lease.end(Ending(kind="abandoned"), quiet=True)
