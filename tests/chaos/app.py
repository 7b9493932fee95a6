"""The tasks of the chaos run. Every value and error says which run made it, and for whom."""

import json
import os
import random
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from celery import current_task, signals

from cache_middleware import Exact, SingleFlight, TaskCache
from tests.chaos import delivery
from tests.support.app import FOLDER_VARIABLE, make_app

SHORT_TTL, LONG_TTL, BACK_OFF = 3, 15, 0.3
TAGS = ["doc:{doc}"]
FOLDER = Path(os.environ[FOLDER_VARIABLE])

app = make_app("chaos")
cache = TaskCache(app)
delivery.mark_safe_moments(FOLDER)
_entered = threading.local()


@signals.task_prerun.connect
def note_entry(**_):
    _entered.at = time.monotonic()


def _write(event):
    with (FOLDER / "events").open("ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


@contextmanager
def run(doc, lifetime, seconds=0.03):
    task = current_task.name.rpartition(".")[2]
    id, call = uuid4().hex, {"tenant": cache.tenant(), "task": task, "doc": doc}
    where = {"pid": os.getpid(), "hostname": current_task.request.hostname}
    _write({"id": id, **call, **where, "entered": _entered.at, "began": time.monotonic()})
    time.sleep(random.uniform(0, 2 * seconds))
    yield call | {"run": id}
    _write({"id": id, "ended": time.monotonic(), "lifetime": lifetime})


@app.task(cache=Exact(ttl=SHORT_TTL, tags=TAGS))
def quick(doc):
    with run(doc, SHORT_TTL, seconds=0.005) as stamp:
        return stamp


@app.task(cache=Exact(ttl=LONG_TTL, tags=TAGS))
def slow(doc):
    with run(doc, LONG_TTL, seconds=0.1) as stamp:
        return stamp


@app.task(cache=Exact(ttl=LONG_TTL, tags=TAGS))
def large(doc):
    with run(doc, LONG_TTL) as stamp:
        return [stamp, "x" * 40_000]


@app.task(cache=SingleFlight())
def unstored(doc):
    with run(doc, 0) as stamp:
        return stamp


@app.task(cache=Exact(ttl=SHORT_TTL, tags=TAGS), bind=True)
def flaky(self, doc):
    # Celery counts a back-off from the call of retry(), which comes after the run's end.
    is_ready = self.request.retries > 0
    with run(doc, SHORT_TTL if is_ready else BACK_OFF) as stamp:
        if is_ready:
            return stamp
    raise self.retry(countdown=BACK_OFF)


@app.task(cache=Exact(ttl=SHORT_TTL, tags=TAGS))
def fail(doc):
    with run(doc, 0) as stamp:
        error = LookupError(stamp)
    raise error


@app.task(cache=Exact(ttl=SHORT_TTL))
def stuck(doc):
    """Its first run lasts until another has taken over."""
    with run(doc, SHORT_TTL, seconds=0) as stamp:
        mark = FOLDER / f"stuck{doc}"
        with mark.open("ab", buffering=0) as file:
            file.write(b".")
        while mark.stat().st_size == 1:
            time.sleep(0.05)
        return stamp


@app.task
def gather(values):
    return values
