"""The three ways into a task's body: a direct call, an eager call and a message."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from celery import Task
from celery.app.task import Context
from celery.exceptions import Retry, TaskPredicate
from kombu import Producer

from cache_middleware.celery import time_limits
from cache_middleware.celery.crashes import Crashes
from cache_middleware.celery.headers import EXPIRES, REDELIVERED, WAITED, message_headers
from cache_middleware.celery.messages import Message, Recorder, kept_message
from cache_middleware.core import context
from cache_middleware.core.errors import WorkerKillerError, is_interruption, warn_once
from cache_middleware.engine.callers import Call, Caller, Fate
from cache_middleware.store.flights import Flight, Ticket

if TYPE_CHECKING:
    from cache_middleware.celery.cache import TaskCache

_SHORTEST_DELAY, _LONGEST_DELAY = 0.1, 1.0
_TIME_TO_END = 1.0


def publish_renewal(task: Task, call: Call, options: Mapping[str, Any]) -> bool:
    """Send a message that renews a call's stale entry. If that fails, a later call sends one."""
    options = {**options, "ignore_result": True, "add_to_parent": False}
    try:
        with context.changed(mode="renew"):
            task.apply_async(call.args, call.kwargs, **options)
    except Exception as error:
        if is_interruption(error):
            raise
        warn_once(f"A stale entry of {task.name} waits: the broker raised {type(error).__name__}.")
    return True


class DirectCaller(Caller):
    def __init__(self, cache: "TaskCache") -> None:
        self._cache, self._soft_time_limits = cache, time_limits.soft_limits_struck

    def own_fate(self, error: BaseException | None) -> Fate:
        if isinstance(error, Retry | WorkerKillerError | MemoryError):
            return "abandoned"
        if (
            isinstance(error, TaskPredicate)
            or time_limits.soft_limits_struck != self._soft_time_limits
        ):
            return "rerun"
        return super().own_fate(error)

    def has_failed(self, error: BaseException) -> bool:
        return super().has_failed(error) and not isinstance(error, TaskPredicate)

    def wake(self, flight: Flight) -> None:
        if parked := self._cache.parked_calls:
            parked.wake(flight)


class EagerCaller(DirectCaller):
    place = "eager"
    can_retry = True

    def __init__(self, cache: "TaskCache", request: Context) -> None:
        super().__init__(cache)
        self._request = request

    def own_fate(self, error: BaseException | None) -> Fate:
        is_retrying = self._request.get("cache_retry") is not None
        return "abandoned" if is_retrying else super().own_fate(error)

    def leave(self) -> None:
        """Called when the call has returned or raised, and its process lives on."""


class QueuedCaller(EagerCaller):
    """As a follower it gives its slot back, and its message comes again when the flight is over."""

    place = "worker"

    def __init__(self, cache: "TaskCache", request: Context, task: Task) -> None:
        super().__init__(cache, request)
        self._task = task
        hard, soft = request.timelimit or (None, None)
        self.time_limit = hard or task.time_limit or soft or task.soft_time_limit
        if self.time_limit:  # a run that meets its limit needs a moment to say so
            self.time_limit += _TIME_TO_END
        self._message = kept_message(request)
        self.id, self.attempt = request.id, request.retries or 0
        headers = message_headers(request)
        for name in (WAITED, EXPIRES, REDELIVERED):  # a retry copies these, and must not
            (request.headers or {}).pop(name, None)
        self.ticket = Ticket.parse(headers.get(WAITED))
        request.expires = headers.get(EXPIRES, request.expires)
        is_back = headers.get(REDELIVERED) or (request.delivery_info or {}).get("redelivered")
        self._crashes = Crashes(cache.store, request.id) if is_back else None

    def before_run(self, flight: Flight) -> None:
        if self._crashes:
            self._crashes.count_run(flight)

    def leave(self) -> None:
        if self._crashes:
            self._crashes.clear()

    def park(self, flight: Flight) -> bool:
        try:
            is_sent_away = self._message is not None and self._send_away(self._message, flight)
        except Exception as error:
            if is_interruption(error):
                raise
            warn_once(f"A follower keeps its slot: the broker raised {type(error).__name__}.")
            is_sent_away = False
        if is_sent_away:
            self._crashes = None  # the count goes on when the message is back
        self._message = None
        return is_sent_away

    def renew_elsewhere(self, call: Call) -> bool:
        options = self._task.cache_arrivals.options_to_repeat(self._request)
        return publish_renewal(self._task, call, options)

    def retry_delay(self, error: BaseException | None) -> float | None:
        retry = error if isinstance(error, Retry) else self._request.get("cache_retry")
        if retry is None or retry.sig is None or retry.sig.id != self.id:
            return None
        if isinstance(retry.when, datetime):
            when = retry.when if retry.when.tzinfo else retry.when.replace(tzinfo=UTC)
            return max(0.0, (when - datetime.now(UTC)).total_seconds())
        return max(0.0, retry.when) if isinstance(retry.when, int | float) else 0.0

    def _send_away(self, message: Message, flight: Flight) -> bool:
        parked = self._cache.parked_calls
        headers: dict[str, Any] = {WAITED: str(flight.ticket)}
        if self._request.expires:  # the call has started in time, and waiting must not undo that
            headers |= {"expires": None, EXPIRES: self._request.expires}
        if self._crashes:
            headers[REDELIVERED] = True
        with self._cache.app.producer_or_acquire() as producer:
            if parked:
                recorder = Recorder(producer.channel)
                message.publish(Producer(recorder), headers)
                envelope, patience = recorder.envelope, self._cache.settings.max_wait
                return envelope is not None and parked.park(flight, envelope, patience)
            delay = min(max(flight.age / 4, _SHORTEST_DELAY), _LONGEST_DELAY)
            headers["eta"] = (datetime.now(UTC) + timedelta(seconds=delay)).isoformat()
            policy = self._cache.app.conf.task_publish_retry_policy
            message.publish(producer, headers, retry=True, retry_policy=policy)
            return True
