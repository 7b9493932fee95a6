"""Writes the results of cached tasks to the result backend, in as few round trips as can be."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from celery import Task, states
from celery.app.task import Context
from celery.backends.redis import RedisBackend, SentinelBackend
from kombu.utils.encoding import ensure_bytes

from cache_middleware.celery import internals
from cache_middleware.celery.headers import SOURCES
from cache_middleware.celery.streams import STREAM_FIELD, pack
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.results import Result
from cache_middleware.store.chunks import Stream
from cache_middleware.store.scripts import Script
from cache_middleware.store.server import Server

# These write a string as it is, and sign nothing, so another of equal length can replace it.
USUAL_SERIALIZERS = ("json", "msgpack", "pickle")

_ANSWER = Script("celery/answer")
_ANSWER_FIRST = Script("celery/answer_first")
_LARGEST_FOR_LUA = 256 * 1024


class Answer(NamedTuple):
    value: Any
    size: int  # as stored
    outcome: Outcome
    span: str | None = None  # of the run that made it
    stream: Stream | None = None

    @classmethod
    def of(cls, found: Result) -> "Answer":
        assert found.outcome  # the call was answered
        return cls(found.value, found.size, found.outcome, stream=found.stream)


class Payload(NamedTuple):
    """A result as its backend stores it."""

    data: bytes
    id: str
    date_done: str

    def copy_for(self, id: str, date_done: str) -> "Payload":
        data = self.data.replace(self.id.encode(), id.encode())
        return Payload(data.replace(self.date_done.encode(), date_done.encode()), id, date_done)


class ResultWriter:
    """Raises whatever the backend or its serializer raises.

    `server` is where the app's own backend lives, if that is Redis.
    """

    def __init__(self, task: Task, server: Server | None) -> None:
        self._task, backend = task, task.backend
        is_stock = type(backend) in (RedisBackend, SentinelBackend) and backend is task.app.backend
        self.server = server if is_stock and not task.app.conf.result_extended else None
        self.can_copy = bool(
            self.server
            and backend.serializer in USUAL_SERIALIZERS
            and not getattr(backend, "compression", None)
        )
        self.expiry = ("EX", backend.expires) if self.server and backend.expires else ()
        self._key_prefix = backend.get_key_for_task("-")[:-1] if self.server else b""
        self._is_djangos = any("django" in each.__module__ for each in type(backend).__mro__)
        self._zone = task.app.timezone

    def would_last(self) -> bool:
        """False inside a Django transaction, which would hide a result and might undo it."""
        if not self._is_djangos:
            return True
        from django.db import connections

        in_use = (each for each in connections.all(initialized_only=True) if each.connection)
        return all(each.autocommit for each in in_use)

    def key(self, id: str) -> bytes:
        return self._key_prefix + id.encode()

    def now(self) -> str:
        return datetime.now(self._zone).isoformat(timespec="microseconds")

    def write_new(self, answer: Answer, request: Context) -> tuple[Payload, dict[str, Any]]:
        """Store a result under an id that nobody knows yet. Also returns what a reader gets."""
        backend, payload = self._task.backend, self._encode(answer, request)
        meta: dict[str, Any] = {}

        def decode() -> None:
            meta.update(backend.decode_result(payload.data))

        if self.server:
            self.server.call("SET", self.key(request.id), payload.data, *self.expiry, then=decode)
        else:
            decode()
            backend.store_result(request.id, answer.value, states.SUCCESS, request=request)
        return payload, meta

    def write_own(self, id: str, value: Any, request: Context) -> None:
        """Store a worker's result. As in Celery, it replaces any state but an earlier success.

        Celery reads the state first. Mostly there is none, and then one script does both.
        """
        assert self.server  # only the stock Redis backend is given a writer
        backend, key = self._task.backend, self.key(id)
        data = backend.encode(internals.success_meta(backend, value, request) | {"task_id": id})
        if len(data) <= _LARGEST_FOR_LUA:
            with suppress(CacheUnavailableError):
                if self.server.run(_ANSWER_FIRST, key, {"expiry": self.expiry}, ensure_bytes(data)):
                    return
        if not internals.has_succeeded(backend, id):
            backend.set(key, data)

    def write_awaited(self, answers: Sequence[tuple[Answer, Sequence[str]]]) -> None:
        """Store each answer under its ids, and tell those who wait for them."""
        results = []
        for answer, ids in answers:
            if self.can_copy and answer.size <= _LARGEST_FOR_LUA:
                payload = self._encode(answer, new_request(ids[0], answer))
                head, _, tail = payload.data.partition(ids[0].encode())
                results.append((head, tail, ids))
                continue
            for id in ids:
                request = new_request(id, answer)
                self._task.backend.store_result(id, answer.value, states.SUCCESS, request=request)
        if results and self.server:
            self.server.run(_ANSWER, self._key_prefix, {"results": results, "expiry": self.expiry})

    def write_steps(self, steps: Sequence[tuple[Answer, Context]]) -> list[dict[str, Any]]:
        """Store the results of canvas steps, which others may await. Returns what a reader gets."""
        assert self.server  # canvases are answered only with the stock Redis backend
        payloads = [self._encode(answer, request) for answer, request in steps]
        metas: list[dict[str, Any]] = []

        def decode() -> None:
            metas.extend(self._task.backend.decode_result(payload.data) for payload in payloads)

        if sum(len(payload.data) for payload in payloads) <= _LARGEST_FOR_LUA:
            results = [(payload.data, False, [payload.id]) for payload in payloads]
            args = {"results": results, "expiry": self.expiry}
            self.server.run(_ANSWER, self._key_prefix, args, then=decode)
        else:
            decode()
            for payload in payloads:
                self._task.backend.set(self.key(payload.id), payload.data)
        return metas

    def _encode(self, answer: Answer, request: Context) -> Payload:
        backend, now = self._task.backend, self.now()
        if self.server and not request.get("cache_readings"):
            meta = {"status": states.SUCCESS, "result": answer.value, "traceback": None}
            meta["children"] = [child.as_tuple() for child in request.children]
            meta[internals.OUTCOME_FIELD] = answer.outcome.value
            if answer.stream:
                meta[STREAM_FIELD] = pack(answer.stream)
            for field, value in (("group_id", request.group), ("parent_id", request.parent_id)):
                if value:
                    meta[field] = value
        else:
            meta = internals.success_meta(backend, answer.value, request)
        meta |= {"date_done": now, "task_id": request.id}
        return Payload(ensure_bytes(backend.encode(meta)), request.id, now)


def fields_of(request: Any) -> dict[str, Any]:
    """What is stored with a result: how it was answered, its chunks, and what it was made from."""
    fields = {}
    if outcome := getattr(request, internals.OUTCOME_FIELD, None):
        fields[internals.OUTCOME_FIELD] = str(outcome)
    if stream := getattr(request, STREAM_FIELD, None):
        fields[STREAM_FIELD] = pack(stream)
    if readings := getattr(request, "cache_readings", None):
        fields[SOURCES] = readings.packed()
    return fields


def new_request(id: str, answer: Answer, **fields: Any) -> Context:
    return Context(
        id=id, headers={}, cache_outcome=answer.outcome, cache_stream=answer.stream, **fields
    )
