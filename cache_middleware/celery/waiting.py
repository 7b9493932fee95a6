"""Where followers wait without a slot, when the broker is Redis: in the broker's own database."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha1
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from cache_middleware.celery.messages import Envelope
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
_LEAVE = Script("celery/leave", when_full=True)
_DISMISS = Script("celery/dismiss", when_full=True)
_RELEASE = Script("celery/release", when_full=True)

LOOK_AGAIN_AFTER = 0.5
FLIGHTS_PER_BATCH = 250
_TIMEOUT = 10
_WORKER_ALIVE_FOR = 5  # since it last looked for flights
_LARGEST_FOR_LUA = 256 * 1024
_UPLOAD_KEPT_FOR = 600


class ParkedCall(NamedTuple):
    flight: Flight
    ticket: str
    queue_key: str
    message: bytes  # as kombu would have put it in the queue


class ParkedCalls:
    """lua/parked_calls.lua lists the keys. Methods raise CacheUnavailableError, except as noted."""

    def __init__(self, broker: Address, keyspace: Keyspace, broker_prefix: str) -> None:
        self._server = Server(broker, _TIMEOUT)
        self._keyspace = keyspace
        self._prefix = f"{broker_prefix}{keyspace.root}waiting:"
        self._has_answered = False

    def park(
        self,
        flight: Flight,
        envelope: Envelope,
        patience: float,
        *,
        plain_id: str | None = None,
        needs_worker: bool = False,
    ) -> bool:
        """Whether the call now waits here. `plain_id` says that its result alone finishes it.

        Never raises. A call that may have been parked must not also go on, so a script whose
        reply is lost is sent again, for `patience` seconds.
        """
        ticket = plain_id or new_token()
        args = {"flight": _name(flight), "ticket": ticket, "plain": bool(plain_id)}
        args |= {"queue": envelope.queue, "needs_worker": needs_worker}
        args |= {"receipt_for": to_ms(patience + 3 * _TIMEOUT)}
        saved = b""
        try:
            if len(envelope.text) > _LARGEST_FOR_LUA:
                self._upload(ticket, envelope.text)
                args["queue_key"] = envelope.key
            else:
                saved = f"{envelope.key}\0{envelope.text}".encode()
            if not self._has_answered:  # a broker that was never reached leaves no doubt
                self._server.call("PING")
        except CacheUnavailableError:
            return False
        deadline = time.monotonic() + patience
        while True:
            try:
                is_parked = self._server.run(_PARK, self._prefix, args, saved, ignore_breaker=True)
            except CacheUnavailableError as error:
                self._has_answered = False
                if _is_refusal(error) or time.monotonic() > deadline:
                    return False
                time.sleep(0.1)
            else:
                self._has_answered = True
                return bool(is_parked)

    def wake(self, flight: Flight) -> None:
        """With no worker up, the followers go to their queues. Never raises."""
        with suppress(CacheUnavailableError):  # the flight comes due by itself too
            if not self._server.run(_WAKE, self._prefix, {"flight": _name(flight)}):
                self.release([flight])

    def await_due(self, worker: str) -> list[tuple[Flight, bool]]:
        """The flights to look at now, each with whether it has plain followers."""
        self._server.call("BLPOP", self._prefix + "bell", LOOK_AGAIN_AFTER / 2)
        return self.claim(worker)

    def claim(self, worker: str) -> list[tuple[Flight, bool]]:
        args = {"worker": worker, "alive_for": to_ms(_WORKER_ALIVE_FOR)}
        more = {"most": FLIGHTS_PER_BATCH, "again_after": to_ms(LOOK_AGAIN_AFTER)}
        claimed = self._server.run(_CLAIM, self._prefix, args | more)
        return [(self._flight(name), bool(has_plain)) for name, has_plain in claimed]

    def leave(self, worker: str) -> bool:
        """Whether another worker serves the waiting calls."""
        return bool(self._server.run(_LEAVE, self._prefix, {"worker": worker}, ignore_breaker=True))

    def dismiss(
        self, tickets: Mapping[Flight, tuple[Sequence[str], Sequence[str]]], most: int = 0
    ) -> list[tuple[int, list[str]]]:
        """Remove each flight's first tickets, and make its second ones wait for `release`.

        Returns, for each, how many were removed, and the ids of its next plain followers.
        """
        flights = [(_name(flight), *pair) for flight, pair in tickets.items()]
        replies = self._server.run(_DISMISS, self._prefix, {"flights": flights, "most": most})
        return [(dismissed, [id.decode() for id in ids]) for dismissed, ids in replies]

    def release(self, flights: Sequence[Flight]) -> None:
        """Put every follower that is left back in its queue."""
        names = [_name(flight).encode() for flight in flights]
        while names:
            names, large = self._server.run(_RELEASE, self._prefix, {"flights": names})
            for name, ticket, queue in large:
                self._server.call(
                    "LMOVE", self._message_key(ticket.decode()), queue, "LEFT", "RIGHT"
                )
                self.dismiss({self._flight(name): ([ticket], [])})

    def flights(self) -> Iterator[list[Flight]]:
        """All that have followers, in batches."""
        cursor, due = 0, self._prefix + "due"
        while True:
            cursor, found = self._server.call("ZSCAN", due, cursor, "COUNT", FLIGHTS_PER_BATCH)
            if found:
                yield [self._flight(name) for name in found[::2]]
            if not int(cursor):
                return

    def calls(self) -> Iterator[ParkedCall]:
        for flights in self.flights():
            keys = [self._calls_key(each) for each in flights]
            with self._server.client() as client:
                pipeline = client.pipeline(transaction=False)
                for key in keys:
                    pipeline.hscan(key, count=20).hgetall(key + ":large")
                replies = iter(pipeline.execute())
                for flight, key in zip(flights, keys, strict=True):
                    (has_more, first), large = next(replies), next(replies)
                    for ticket, saved in (
                        dict(client.hscan_iter(key)) if has_more else first
                    ).items():
                        queue, _, message = saved.partition(b"\0")
                        yield ParkedCall(flight, ticket.decode(), queue.decode(), message)
                    for ticket, queue in large.items():
                        if message := client.lindex(self._message_key(ticket.decode()), 0):
                            yield ParkedCall(flight, ticket.decode(), queue.decode(), message)

    def headers(self, flight: Flight, tickets: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Of each call's message. Those of a large one are not worth fetching, and are empty."""
        key = self._calls_key(flight)
        for saved in self._server.call("HMGET", key, *tickets) if tickets else ():
            yield json.loads(saved.partition(b"\0")[2])["headers"] if saved else {}

    def counts(self) -> dict[str, int]:
        """How many calls wait, by the queue that they came by."""
        queues = [name.decode() for name in self._server.call("SMEMBERS", self._prefix + "queues")]
        with self._server.client() as client:
            pipeline = client.pipeline(transaction=False)
            for queue in queues:
                pipeline.scard(f"{self._prefix}queue:{queue}")
            return dict(zip(queues, pipeline.execute(), strict=True))

    def _upload(self, ticket: str, text: str) -> None:
        """No script reads a large message: Lua would hold the server while it copied it."""
        key = self._message_key(ticket)
        with self._server.client() as client:
            client.pipeline().unlink(key).rpush(key, text).expire(key, _UPLOAD_KEPT_FOR).execute()

    def _calls_key(self, flight: Flight) -> str:
        return self._prefix + sha1(_name(flight).encode()).hexdigest()

    def _message_key(self, ticket: str) -> str:
        return f"{self._prefix}message:{ticket}"

    def _flight(self, name: bytes) -> Flight:
        namespace, task, call, variant, serial = json.loads(name)
        return Flight(Key(self._keyspace.by_id(namespace), task, call, variant), Ticket(serial))


def _name(flight: Flight) -> str:
    key = flight.key
    return json.dumps([key.namespace.id, key.task, key.call, key.variant, flight.serial])


def _is_refusal(error: CacheUnavailableError) -> bool:
    """The script looks for its receipt before all else, so a refusal means that it has none."""
    return isinstance(error.__cause__, ResponseError) and "BUSY" not in str(error)
