"""One file in which every process notes its runs, calls, deliveries and writes."""

import json
import logging
import os
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import uuid4

from celery import current_task, states

from cache_middleware.core import context
from tests.chaos.history import Call, Delivery, Invalidation, Run

PADDING = "x" * 40_000
_KINDS = {"run": Run, "call": Call, "delivery": Delivery, "invalidation": Invalidation}
_STAMP = re.compile(r"run-[0-9a-f]{32}")


@dataclass
class _Visit:
    """A call's time inside the cache."""

    call: str | None
    is_queued: bool
    is_bypassed: bool = False
    entered: float = field(default_factory=time.monotonic)
    run: str | None = None


_visit = ContextVar("visit", default=None)
_direct_call = ContextVar("direct_call", default=None)


class Journal:
    def __init__(self, folder):
        self._path = folder / "journal"
        self._path.touch()
        self._bytes_read, self._reading = 0, threading.Lock()
        self._records = defaultdict(dict)

    def note(self, kind, name=None, /, **fields):
        """Notes under one name make one record."""
        line = json.dumps([kind, name or uuid4().hex, fields])
        with self._path.open("ab", buffering=0) as file:
            file.write(line.encode() + b"\n")

    def read(self, kind, **wanted):
        records = self._records_of(kind)
        return [_KINDS[kind](**each) for each in records if wanted.items() <= each.items()]

    def count(self, kind):
        return len(self._records_of(kind))

    def observe(self, task, call):
        """The cache's observer. It takes only times from the cache, and never an outcome."""
        id = None if call.mode == "renew" else call.caller.id or _direct_call.get()
        visit = _Visit(id, call.caller.id is not None, call.mode == "bypass")
        token = _visit.set(visit)

        def leave(_):
            _visit.reset(token)
            if visit.run:
                self.note("run", visit.run, left=time.monotonic())

        return leave

    @contextmanager
    def run(self, task, doc, tags=(), *, ttl=0, error_ttl=0, holds_lease=True):
        """Surrounds a body, and yields the stamp for its value or error."""
        request = current_task.request if current_task else None
        visit = _visit.get() or _Visit(request and request.id, is_queued=True)
        id = visit.run = f"run-{uuid4().hex}"
        fields = {"id": id, "task": task, "doc": doc, "tags": tags, **_audience()}
        fields |= {name: value for name, value in vars(visit).items() if name != "run"}
        fields |= {"pid": os.getpid(), "hostname": request and request.hostname}
        self.note("run", id, **fields, holds_lease=holds_lease, began=time.monotonic())
        try:
            yield id
        except BaseException as error:
            name = type(error).__name__
            self.note("run", id, ended=time.monotonic(), lifetime=error_ttl, error=name)
            raise
        self.note("run", id, ended=time.monotonic(), lifetime=ttl)

    @contextmanager
    def call(self, way, task, doc, reader=None):
        """Surrounds a call that is answered in place. Pass its value to what this yields."""
        id = str(uuid4())
        fields = {"id": id, "way": way, "task": task, "doc": doc, "reader": reader, **_audience()}
        self.note(
            "call", id, **fields, state="LOST" if reader else "PENDING", made=time.monotonic()
        )
        token = _direct_call.set(id)

        def answer(value, state="SUCCESS"):
            self.note("call", id, **outcome(state, value), answered=time.monotonic())

        answer.sent_as = lambda result: self.note("call", id, id=result.id) or result
        try:
            yield answer
        except Exception as error:
            answer(f"{type(error).__name__}: {error}", "FAILURE")
        finally:
            _direct_call.reset(token)

    @contextmanager
    def write(self, call):
        """Surrounds a write and its invalidation. Call what this yields as the body ends."""
        sent, errors = {}, _ErrorsOfThread()
        logging.getLogger("cache_middleware").addHandler(errors)
        try:
            yield lambda tag: sent.update(tag=tag, sent=time.monotonic())
        finally:
            logging.getLogger("cache_middleware").removeHandler(errors)
            if sent:
                returned = None if errors.count else time.monotonic()
                tenant = _audience()["tenant"]
                self.note("invalidation", tenant=tenant, **sent, returned=returned, write=call)

    def note_start(self, task, task_id, **_):
        """Receives `task_prerun`."""
        if (task.request.delivery_info or {}).get("redelivered"):
            self.note("delivery", call=task_id, is_redelivered=True)

    def note_end(self, task_id, state, **_):
        """Receives `task_postrun`."""
        if state in states.READY_STATES:
            self.note("delivery", call=task_id, is_final=True)

    def _records_of(self, kind):
        with self._reading, self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _ = file.read().split(b"\n")
            for line in lines:
                self._bytes_read += len(line) + 1
                its_kind, name, fields = json.loads(line)
                self._records[its_kind].setdefault(name, {}).update(fields)
            return list(self._records[kind].values())


def outcome(state, value):
    """The fields of a `Call`, from a value or from an error in any of its forms."""
    if state != "SUCCESS":
        stamp = _STAMP.search(str(value))
        return {"state": state, "got": stamp and stamp[0], "error": str(value)[:500]}
    stamp = value.removesuffix(PADDING) if isinstance(value, str) else None
    return {"state": state, "got": stamp[:100] if stamp else None}


def _audience():
    current = context.current.get()
    return {"tenant": current.tenant, "user": current.user}


class _ErrorsOfThread(logging.Handler):
    """A write returns even if its invalidation is still owed, and logs an error instead."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.count, self._thread = 0, threading.get_ident()

    def emit(self, record):
        self.count += record.thread == self._thread
