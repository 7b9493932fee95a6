"""Where followers wait without a slot, when the broker is Redis: in the broker's own database."""

import json
from collections.abc import Sequence
from contextlib import suppress

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.store.address import Address
from cache_middleware.store.flights import Flight, Ticket
from cache_middleware.store.keyspace import Key, Keyspace
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server
from cache_middleware.store.store import new_token, to_ms

_PARK = Script("celery/park")
_WAKE = Script("celery/wake", when_full=True)
_CLAIM = Script("celery/claim", when_full=True)
_DISMISS = Script("celery/dismiss", when_full=True)
_RELEASE = Script("celery/release", when_full=True)

# Giving up on a park that then succeeds would finish a call twice, so the broker gets more time.
_TIMEOUT = 10
_FLIGHTS_PER_CLAIM = 50
LOOK_AGAIN_AFTER = 0.5


class ParkedCalls:
    def __init__(self, broker: Address, keyspace: Keyspace, broker_prefix: str) -> None:
        self._server = Server(broker, _TIMEOUT)
        self._keyspace = keyspace
        self._prefix = f"{broker_prefix}{keyspace.root}waiting:"

    def park(self, flight: Flight, envelope: tuple[str, str], plain_id: str | None = None) -> bool:
        """Whether the call now waits here. `plain_id` says that its result alone finishes it."""
        args = {"flight": _name(flight), "ticket": plain_id or new_token(), "plain": bool(plain_id)}
        try:
            self._server.run(_PARK, self._prefix, args, "\0".join(envelope).encode())
        except CacheUnavailableError:
            return False
        return True

    def wake(self, flight: Flight) -> None:
        with suppress(CacheUnavailableError):  # the flight comes due by itself too
            self._server.run(_WAKE, self._prefix, {"flight": _name(flight)})

    def await_due(self) -> list[tuple[Flight, bool]]:
        """The flights to look at now, each with whether it has plain followers."""
        self._server.call("BLPOP", self._prefix + "bell", LOOK_AGAIN_AFTER / 2)
        args = {"most": _FLIGHTS_PER_CLAIM, "again_after": to_ms(LOOK_AGAIN_AFTER)}
        claimed = self._server.run(_CLAIM, self._prefix, args)
        return [(self._flight(name), bool(has_plain)) for name, has_plain in claimed]

    def dismiss(
        self, flight: Flight, answered: Sequence[str], withdrawn: Sequence[str], most: int
    ) -> tuple[int, list[str]]:
        """How many of `answered` were still waiting, and the ids of the next plain followers."""
        args = {"flight": _name(flight), "answered": answered, "withdrawn": withdrawn, "most": most}
        dismissed, ids = self._server.run(_DISMISS, self._prefix, args)
        return dismissed, [id.decode() for id in ids]

    def release(self, flight: Flight) -> None:
        """Put every follower that is left back in its queue."""
        while self._server.run(_RELEASE, self._prefix, {"flight": _name(flight)}):
            pass

    def _flight(self, name: bytes) -> Flight:
        namespace, task, call, variant, serial = json.loads(name)
        return Flight(Key(self._keyspace.by_id(namespace), task, call, variant), Ticket(serial))


def _name(flight: Flight) -> str:
    key = flight.key
    return json.dumps([key.namespace.id, key.task, key.call, key.variant, flight.serial])
