"""Tasks that note the context in which they run."""

import time

from cache_middleware import Exact, TaskCache, tenant
from cache_middleware.core import context
from tests.support.app import make_app, record_run

app = make_app()
cache = TaskCache(app)


def see(step):
    now = context.current.get()
    record_run([step, now.tenant, now.session])
    return now.tenant


@app.task
def plain(step):
    return see(step)


@app.task(cache=Exact())
def cached(step):
    return see(step)


@app.task(cache=Exact())
def failing(step):
    see(step)
    raise LookupError(step)


@app.task(cache=Exact(), time_limit=0.5)
def too_slow(step):
    see(step)
    time.sleep(60)


@app.task
def called_errback(request, error, traceback):
    see("errback")


@app.task
def queued_errback(task_id):
    see("errback")


def _retry_once(self, step):
    if not self.request.retries:
        see(f"{step}, first try")
        raise self.retry(countdown=0)
    return see(step)


retrying = app.task(_retry_once, name="retrying", bind=True, cache=Exact())
plain_retrying = app.task(_retry_once, name="plain_retrying", bind=True)


@app.task(bind=True)
def replaced(self, step):
    return self.replace(cached.si(step))


def _have_children(step):
    see(step)
    cached("direct child")
    cached.apply(["eager child"])
    see("after children")
    return cached.delay("queued child").id


parent = app.task(_have_children, name="parent", cache=Exact())
plain_parent = app.task(_have_children, name="plain_parent")


@app.task
def work_for(other):
    with tenant(other):
        cached.apply(["eager child"])
        id = cached.delay("queued child").id
    see("after children")
    return id


@app.task(bind=True)
def own_id(self):
    return self.request.id


@app.task(bind=True, cache=Exact())
def cached_own_id(self):
    return self.request.id
