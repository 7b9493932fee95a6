"""A task to warm. It tells how many of its runs overlap."""

import time

from cache_middleware import Exact, TaskCache
from tests.support.app import make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(name="greet", cache=Exact(cache_if=lambda text: "Nobody" not in text))
def greet(name, greeting="Hello"):
    record_run("begin")
    time.sleep(0.02)
    record_run("end")
    return f"{greeting} {name.title()}"
