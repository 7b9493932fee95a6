"""Tasks that say whom they ran for, under the library that TEST_NEIGHBOUR names, if any."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

from celery import current_task

from cache_middleware import Exact, TaskCache
from cache_middleware.core import context
from tests.neighbours.libraries import LIBRARIES
from tests.support.app import hold, make_app, record_run
from worker.local import wait_until

if library := os.environ.get("TEST_NEIGHBOUR"):
    LIBRARIES[library]()

app = make_app()
cache = TaskCache(app)


def see(label):
    who = [cache.tenant(), context.current.get().user]
    return [*who, record_run([label, *who])]


@app.task(cache=Exact())
def whose(label):
    return see(label)


@app.task(cache=Exact())
def held(label):
    seen = see(label)
    hold(label)
    return seen


@app.task(cache=Exact(), bind=True)
def retrying(self, label):
    if not self.request.retries:
        raise self.retry(countdown=0)
    # In a database, the state that the first attempt writes late would replace this one's result.
    wait_until(lambda: self.AsyncResult(self.request.id).state == "RETRY")
    return see(label)


@app.task(cache=Exact())
def failing(label):
    raise LookupError(label)


@app.task
def parent(label):
    return [whose(label), whose.delay(f"{label}, queued").id]


@app.task(cache=Exact())
def in_threads():
    seen = []
    thread = Thread(target=lambda: seen.append(["thread", cache.tenant()]))
    thread.start()
    thread.join()
    with ThreadPoolExecutor() as pool:
        return [*seen, ["pool", pool.submit(cache.tenant).result()]]


@app.task(cache=Exact(), bind=True)
def own_header(self, label):
    return [self.request.get("plan") or (self.request.headers or {}).get("plan"), record_run(label)]


@cache.cached(Exact())
def current_plan():
    request = current_task.request
    return [request.get("plan") or (request.headers or {}).get("plan"), record_run("plan")]


@app.task
def through_a_function():
    return current_plan()


@app.task(cache=Exact(ttl=0.2, stale_while_refresh=600), bind=True)
def brief(self):
    request = self.request
    return record_run([request.delivery_info["routing_key"], request.get("plan"), request.stamps])
