"""What an operator can do with waiting calls: see them, queue them again, or drop them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from celery import Celery
from celery.app.task import Context
from kombu.serialization import prepare_accept_content
from kombu.transport.redis import Channel

from cache_middleware.celery.waiting import FLIGHTS_PER_BATCH, ParkedCall, ParkedCalls


class WaitingCall(NamedTuple):
    id: str
    queue: str
    parked: ParkedCall


def waiting_calls(app: Celery, parked: ParkedCalls) -> Iterator[WaitingCall]:
    options = app.conf.broker_transport_options
    prefix, separator = options.get("global_keyprefix", ""), options.get("sep", Channel.sep)
    for call in parked.calls():
        message = json.loads(call.message)
        queue, has_priority, priority = call.queue_key.removeprefix(prefix).rpartition(separator)
        name = queue if has_priority and priority.isdecimal() else queue + has_priority + priority
        id = message["headers"].get("id") or message["properties"]["correlation_id"]
        yield WaitingCall(id, name, call)


def requeue(parked: ParkedCalls, calls: Iterable[WaitingCall]) -> None:
    """The calls go to their queues, with the other followers of their flights."""
    flights = list({call.parked.flight: None for call in calls})
    for start in range(0, len(flights), FLIGHTS_PER_BATCH):
        parked.release(flights[start : start + FLIGHTS_PER_BATCH])


def drop(app: Celery, parked: ParkedCalls, calls: Iterable[WaitingCall]) -> int:
    """End the calls as a worker ends a revoked one. Returns how many had not been woken since."""
    dropped = 0
    with app.connection_for_write() as connection:
        for call in calls:
            message = connection.default_channel.message_to_python(json.loads(call.parked.message))
            message.accept = prepare_accept_content(app.conf.accept_content)
            request = Context(message.headers, id=call.id, **_canvas(message))
            task = app.tasks.get(call.parked.flight.key.task)
            backend = task.backend if task else app.backend
            # The state comes first, so that no call is gone without one. Its chord hears only once.
            backend.mark_as_revoked(call.id, "dropped while it waited")
            [(is_removed, _)] = parked.dismiss({call.parked.flight: ([call.parked.ticket], [])})
            if is_removed and request.chord:
                backend.mark_as_revoked(call.id, "dropped while it waited", request)
            dropped += is_removed
    return dropped


def _canvas(message: Any) -> dict[str, Any]:
    """Only a member of a group has its body decoded, for the chord that may be waiting for it."""
    return dict(message.decode()[2]) if message.headers.get("group") else {}
