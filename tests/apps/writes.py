"""A read, and a write that invalidates it."""

from celery import signature

from cache_middleware import Exact, TaskCache
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact(ttl=600, tags=["ticket:{id}"]))
def read(id):
    return record_run(f"read {id}")


@app.task(invalidates=["ticket:{id}"], autoretry_for=[ConnectionError], default_retry_delay=0)
def write(id, fails=False, gate=None):
    record_run("write")
    if gate:
        hold(gate)
    if fails:
        raise ValueError("half written")


@app.task(cache=Exact(ttl=600))
def send(canvas):
    signature(canvas, app=app).delay()
    return record_run("send")
