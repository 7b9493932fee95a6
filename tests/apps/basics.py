import os

from cache_middleware import Exact, SingleFlight, TaskCache
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=None if os.environ.get("ADD_IS_UNCACHED") else Exact())
def add(a, b=2):
    record_run("add")
    return a + b


@app.task(cache=Exact())
def pair(x):
    record_run("pair")
    return x, {1: x}


@app.task(cache=Exact())
def held(x):
    record_run(x)
    hold("gate")
    return x


@app.task(cache=SingleFlight())
def held_once(x):
    record_run(x)
    hold("gate")
    return x


@app.task
def unrelated():
    return "done"


app.conf.beat_schedule = {"the user's own": {"task": unrelated.name, "schedule": 0.3}}
