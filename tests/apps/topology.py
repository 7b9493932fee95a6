"""Tasks for the same checks on every topology."""

from cache_middleware import Exact, Semantic, TaskCache, emit
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact(tags=["label:{label}"]))
def count(label):
    return record_run(label)


@app.task(cache=Exact(), acks_late=True, reject_on_worker_lost=True)
def held(label):
    runs = record_run(label)
    hold(label)
    return runs


@app.task(cache=Exact(ttl=0.2, tags=["label:{label}"]))
def brief(label):
    return record_run(label)


@app.task(cache=Exact())
def repeat(label, times):
    record_run(label)
    return label * times


@app.task(cache=Semantic("question"))
def ask(question, label):
    return record_run(label)


@app.task
def add(left, right):
    return left + right


@app.task(cache=Exact())
def spoken(name):
    emit("first")
    record_run(name)
    hold(name)
    emit("last")
