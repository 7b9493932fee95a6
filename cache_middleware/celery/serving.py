"""Answers or queues the followers of flights that are over. A batch takes a few round trips."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from cache_middleware.celery.results import Answer, ResultWriter
from cache_middleware.celery.waiting import ParkedCalls
from cache_middleware.core.errors import warn_once
from cache_middleware.engine.tracing import report_shared
from cache_middleware.store import upkeep, values
from cache_middleware.store.chunks import Stream
from cache_middleware.store.flights import Flight, count_served, peek
from cache_middleware.store.store import Store
from cache_middleware.store.values import Source, Stored

_FOLLOWERS_PER_BATCH = 500
_BYTES_PER_BATCH = 1024 * 1024


def serve(
    store: Store,
    parked: ParkedCalls,
    flights: Sequence[tuple[Flight, bool]],
    writer_for: Callable[[str], ResultWriter | None],
) -> None:
    """`flights` come with whether they have plain followers. Raises if the broker fails.

    Whatever else goes wrong, a follower that goes through its queue again is still right.
    """
    from celery.worker.state import revoked  # callers need not import the worker

    over = [flight for flight, _ in flights]
    try:
        found = dict(zip(over, peek(store, flights), strict=True))
        # A leader that is revoked in its back-off would be missed only when its retry is due.
        running = {k: v for k, v in found.items() if isinstance(v, Flight)}
        given_up = [k for k, v in running.items() if v.is_backing_off and v.leader in revoked]
        for flight in given_up:
            upkeep.discard(Source.of(store, flight.key, flight.serial))
        over = [flight for flight in over if flight not in running] + given_up

        answers: dict[ResultWriter, dict[Flight, Answer]] = {}
        for flight, stored in found.items():
            if not (isinstance(stored, Stored) and (writer := writer_for(flight.key.task))):
                continue
            if loaded := values.load(store, flight.key, stored):
                answer = Answer(
                    loaded.value, loaded.size, stored.outcome, stored.span, Stream.of(stored)
                )
                answers.setdefault(writer, {})[flight] = answer
        for writer, its_answers in answers.items():
            _answer(store, parked, writer, its_answers, revoked.__contains__)
    except Exception as error:
        warn_once(f"Followers are queued again: {type(error).__name__}.")
    parked.release(over)


def _answer(
    store: Store,
    parked: ParkedCalls,
    writer: ResultWriter,
    answers: Mapping[Flight, Answer],
    is_revoked: Callable[[str], bool],
) -> None:
    largest = max(answer.size for answer in answers.values())
    most = max(1, min(_FOLLOWERS_PER_BATCH, _BYTES_PER_BATCH // max(largest, 1)))
    done: dict[Flight, tuple[list[str], list[str]]] = {flight: ([], []) for flight in answers}
    served: Counter[Flight] = Counter()
    while True:
        replies = dict(zip(done, parked.dismiss(done, most), strict=True))
        served.update({flight: count for flight, (count, _) in replies.items() if count})
        if not any(ids for _, ids in replies.values()):
            break
        for flight, (_, ids) in replies.items():
            withdrawn = [id for id in ids if is_revoked(id)]  # a worker ends these as REVOKED
            done[flight] = [id for id in ids if id not in withdrawn], withdrawn
        writer.write_awaited([(answers[flight], ids) for flight, (ids, _) in done.items() if ids])
        for flight, (ids, _) in done.items():
            report_shared(flight.key.task, parked.headers(flight, ids), answers[flight].span)
    count_served(store, list(served.items()))
