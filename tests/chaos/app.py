"""The tasks of the chaos run. Every value and error names the run that made it."""

import asyncio
import ctypes
import gc
import os
import random
import time
from contextlib import nullcontext
from contextvars import ContextVar
from pathlib import Path

import httpx
import openai
from celery import chain, signals

from cache_middleware import Exact, SingleFlight, TaskCache, bypass, depends_on
from cache_middleware.celery.waiting import ParkedCalls
from cache_middleware.store.address import Address
from tests.chaos import delivery
from tests.chaos.history import Policy
from tests.chaos.journal import PADDING, Journal
from tests.support.app import FOLDER_VARIABLE, make_app

FOLDER = Path(os.environ[FOLDER_VARIABLE])
BACK_OFF, TIME_LIMIT = 0.3, 0.5
POLICIES = {
    "quick": Policy(3),
    "slow": Policy(15),
    "large": Policy(15),
    "unstored": Policy(),
    "flaky": Policy(3),
    "limited": Policy(3),
    "missing": Policy(6, error_ttl=3),
    "news": Policy(1.5, stale_while_refresh=10),
    "rate": Policy(1, stale_if_error=5),
    "handbook": Policy(10, "tenant"),
    "public": Policy(4, "global"),
    "lookup": Policy(2, stale_while_refresh=10),
    "summary": Policy(15),
    "digest": Policy(15, "tenant"),
    "report": Policy(15),
    **dict.fromkeys(["stuck", "hung", "soft_limit", "hard_limit", "gil", "refused"], Policy(3)),
    **dict.fromkeys(["write", "step"], Policy(is_cached=False)),
}
# What the nested tasks may read. They have no tag of the doc: they must get it from these.
READS = {
    "summary": ["slow", "slow", "quick", "public", "lookup", "news", "missing", "unstored"],
    "digest": ["handbook", "handbook", "public", "slow"],
    "report": ["summary", "summary", "slow", "public", "digest"],
}

app = make_app("chaos")
cache = TaskCache(app)
# Parking goes through a proxy. Celery's own connections do not, or it would lose calls itself.
cache.parked_calls = ParkedCalls(Address(app.conf.parking_url, {}), cache.store.keyspace, "")
journal = Journal(FOLDER)
cache.observers.append(journal.observe)
signals.task_prerun.connect(journal.note_start)
signals.task_postrun.connect(journal.note_end)
delivery.mark_safe_moments(FOLDER)
# Celery collects garbage before it replaces a child, which takes long with an SDK in memory.
signals.worker_init.connect(lambda **_: gc.freeze(), weak=False)


def _tags(name, doc):
    return [] if name in READS or not POLICIES[name].ttl else [f"doc:{doc}"]


def _policy(name):
    policy = POLICIES[name]
    options = {"scope": policy.scope, "version": 1 if name == "lookup" else None}
    if not policy.ttl:
        return SingleFlight(**options)
    windows = ("stale_while_refresh", "stale_if_error")
    options |= {each: getattr(policy, each) for each in windows if getattr(policy, each)}
    if policy.error_ttl:
        options["cache_errors"] = {LookupError: policy.error_ttl}
    return Exact(ttl=policy.ttl, tags=_tags(name, "{doc}"), **options)


def cached_task(**options):
    return lambda function: app.task(cache=_policy(function.__name__), **options)(function)


def run(name, doc, late_tags=(), **fields):
    lifetimes = {"ttl": POLICIES[name].ttl, "error_ttl": POLICIES[name].error_ttl}
    return journal.run(name, doc, [*_tags(name, doc), *late_tags], **lifetimes | fields)


def work(name, doc, seconds=0.03, failures=0.0, **fields):
    with run(name, doc, **fields) as stamp:
        time.sleep(random.uniform(0, 2 * seconds))
        if random.random() < failures:
            raise LookupError(stamp)
        return stamp


def _plain_task(name, seconds=0.03, failures=0.0):
    def body(doc):
        return work(name, doc, seconds, failures)

    body.__name__ = body.__qualname__ = name
    return cached_task()(body)


quick, slow = _plain_task("quick", seconds=0.005), _plain_task("slow", seconds=0.1)
unstored, handbook, public = map(_plain_task, ["unstored", "handbook", "public"])
missing, rate = _plain_task("missing", failures=0.7), _plain_task("rate", failures=0.5)
news = _plain_task("news", failures=0.15)


@cached_task()
def large(doc):
    return work("large", doc) + PADDING


@cached_task(bind=True)
def flaky(self, doc):
    if self.request.retries:
        return work("flaky", doc)
    # Celery counts a back-off from the call of retry(), which comes after the run's end.
    work("flaky", doc, ttl=BACK_OFF)
    raise self.retry(countdown=BACK_OFF)


def _answer_429(request):
    error = {"message": request.url.path, "type": "rate_limit_exceeded"}
    return httpx.Response(429, json={"error": error}, headers={"retry-after": "7"})


_client = openai.OpenAI(
    api_key="dummy-key",
    base_url="http://127.0.0.1/v1",  # never connected to: the transport answers
    max_retries=0,
    http_client=httpx.Client(transport=httpx.MockTransport(_answer_429)),
)
_models = _client.models  # imported before the workers fork


def _meet_429(name, doc, seconds):
    with run(name, doc) as stamp:
        time.sleep(seconds)
        _models.retrieve(stamp)


@cached_task()
def limited(doc):
    _meet_429("limited", doc, random.uniform(0, 0.06))


def lookup(doc):
    return work("lookup", doc, seconds=0.05)


async def alookup(doc):
    with run("lookup", doc) as stamp:
        await asyncio.sleep(random.uniform(0, 0.1))
        return stamp


alookup.__qualname__ = "lookup"  # one name and version, so that the two share their flights
lookup, alookup = map(cache.cached(_policy("lookup")), [lookup, alookup])


def _read_directly(name, doc, reader):
    with journal.call("nested", name, doc, reader) as answer:
        answer(globals()[name](doc))


def _read_through_broker(name, doc, reader):
    with journal.call("nested, queued", name, doc, reader) as answer:
        task = globals()[name]
        result = task.delay(doc) if random.random() < 0.7 else chain(task.si(doc), echo.s())()
        answer.sent_as(result.parent or result)
        answer(result.get(disable_sync_subtasks=False))


def _nest(name, doc, read):
    with run(name, doc, [f"topic:{doc}"]) as stamp:
        for inner in random.sample(READS[name], k=random.choice([1, 1, 2])):
            with bypass() if random.random() < 0.08 else nullcontext():
                read(inner, doc, stamp)
        time.sleep(random.uniform(0, 0.3))  # for an invalidation to come between
        depends_on(f"topic:{doc}")
        return stamp


@cached_task()
def summary(doc):
    return _nest("summary", doc, _read_directly)


@cached_task()
def digest(doc):
    return _nest("digest", doc, _read_directly)


@cached_task(queue="waits")  # on the queue that it waits for, it could take every slot
def report(doc):
    return _nest("report", doc, _read_through_broker)


_written = ContextVar("written")


class _Write(app.Task):
    """Its invalidation must be over before Celery stores the result, or sends the next step."""

    def __call__(self, *args, **kwargs):
        with journal.write(self.request.id) as written:
            _written.set(written)
            return super().__call__(*args, **kwargs)


@app.task(base=_Write, invalidates=["doc:{doc}"])
def write(doc, failures=0.0):
    try:
        return work("write", doc, seconds=0.01, failures=failures)
    finally:
        _written.get()(f"doc:{doc}")


@app.task
def step(doc):
    return work("step", doc, seconds=0)


@app.task
def echo(value):
    return value


def _until_taken_over(name, doc):
    """The first run lasts until another has begun."""
    with run(name, doc) as stamp:
        mark = FOLDER / f"{name}{doc}"
        with mark.open("ab", buffering=0) as file:
            file.write(b".")
        while mark.stat().st_size == 1:
            time.sleep(0.05)
        return stamp


@cached_task(time_limit=600)  # so that only a lapsed lease can end its flight
def stuck(doc):
    return _until_taken_over("stuck", doc)


# The tasks of the timed herds have a worker of their own.


@cached_task(queue="herds")
def hung(doc):
    return _until_taken_over("hung", doc)


@cached_task(queue="herds", soft_time_limit=TIME_LIMIT)
def soft_limit(doc):
    with run("soft_limit", doc):
        time.sleep(60)


@cached_task(queue="herds", time_limit=2 * TIME_LIMIT)
def hard_limit(doc):
    with run("hard_limit", doc, holds_lease=False):
        time.sleep(60)


@cached_task(queue="herds")
def gil(doc):
    with run("gil", doc, holds_lease=False) as stamp:
        ctypes.PyDLL(None).usleep(round((app.conf.task_cache_lease + 0.5) * 1e6))  # keeps the GIL
        return stamp


@cached_task(queue="herds")
def refused(doc):
    _meet_429("refused", doc, TIME_LIMIT)
