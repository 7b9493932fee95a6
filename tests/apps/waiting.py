"""Tasks for herds, time limits, and cached bodies that read other tasks' results."""

import time

from celery import chain, chord, group
from celery.result import allow_join_result

from cache_middleware import Exact, Semantic, TaskCache, depends_on, user
from tests.support.app import hold, make_app, record_run
from worker.local import wait_until

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact())
def held(label, padding=""):
    run = record_run(label)
    hold()
    return [run, len(padding)]


@app.task
def note(value, label):
    record_run(label)
    return value


@app.task(cache=Exact(), bind=True)
def backing_off(self, label):
    if (run := record_run(label)) == 1:
        raise self.retry(countdown=3600)
    return run


@app.task(cache=Exact(), bind=True)
def doomed(self, label, end):
    record_run(label)
    time.sleep(0.5 if end == "replace" else 60)
    return self.replace(note.si("replaced", "replacement"))


@app.task(cache=Exact())
def first_hangs(label):
    if (run := record_run(label)) == 1:
        hold()
    return run


@app.task
def call_then_work(label, seconds):
    run = first_hangs(label)
    time.sleep(seconds)
    return run


def embed_slowly(texts):
    time.sleep(3)
    return [[1.0, 0.0] for _ in texts]


@app.task(cache=Semantic("question", embedder=embed_slowly, threshold=0.99))
def answer(question):
    time.sleep(0.5)
    return "answer"


@app.task(cache=Exact(tags=["ticket:{id}"]))
def ticket(id):
    return record_run(["ticket", id])


@app.task(cache=Exact(cache_if=lambda _: False))
def refused(id):
    return 0


@app.task(cache=Exact())
def double(number):
    return 2 * number


@app.task
def identity(value):
    return value


@app.task
def relay(id, how):
    if how == "tag":
        return depends_on(f"ticket:{id}")
    with allow_join_result():
        return ticket(id) if how == "directly" else ticket.delay(id).get(timeout=60)


@app.task(bind=True)
def replaced(self, id):
    return self.replace(identity.si(ticket(id)))


@app.task(cache=Exact(tags=["ticket:{id}"]), bind=True)
def cached_replaced(self, id):
    return self.replace(identity.si(id))


def _as_user(id):
    with user("ada"):
        return ticket.delay(id)


WAYS = {
    "delay": lambda id: ticket.delay(id),
    "with a countdown": lambda id: ticket.apply_async([id], countdown=0),
    "group": lambda id: group(identity.s(0), ticket.s(id)).delay(),
    "chain": lambda id: chain(ticket.s(id), identity.s(), double.s()).delay(),
    "chord": lambda id: chord([ticket.s(id), identity.s(0)], identity.s()).delay(),
    "two chords": lambda id: chain(
        chord([ticket.s(id), identity.s(0)], identity.s()),
        chord([identity.s(), identity.s()], identity.s()),
    ).delay(),
    "an uncached task that calls": lambda id: relay.delay(id, "directly"),
    "an uncached task that waits": lambda id: relay.delay(id, "queued"),
    "an uncached task that names a tag": lambda id: relay.delay(id, "tag"),
    "a replaced task": lambda id: replaced.delay(id),
}
UNKNOWABLE_WAYS = {
    "cache_if": lambda id: refused.delay(id),
    "a replaced cached task": lambda id: cached_replaced.delay(id),
    "a result from elsewhere": lambda id: app.AsyncResult(id),
    "a user's entry": _as_user,
}


@app.task(cache=Exact())
def summary(id, way):
    with allow_join_result():
        (WAYS | UNKNOWABLE_WAYS)[way](id).get(timeout=60)
    return record_run(["summary", way])


@app.task(cache=Exact())
def from_the_backend(id, how):
    result_id = ticket.delay(id).id
    if how == "get_many":
        next(app.backend.get_many([result_id], interval=0.01))
    else:
        wait_until(lambda: app.backend.get_result(result_id), 60)
    return record_run(["summary", how])


@app.task(bind=True)
def retrying(self, way):
    earlier = ticket(0)
    with allow_join_result():
        last = WAYS[way](7).get(timeout=60)
    if not self.request.retries:
        raise self.retry(countdown=0)
    return [earlier, last]


@app.task(cache=Exact())
def fire_and_forget(id):
    ticket.apply_async([id], countdown=0)
    return record_run("fired")
