"""A task that says which tenant it ran for."""

from cache_middleware import Exact, TaskCache
from tests.support.app import make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact())
def whose(label):
    return [cache.tenant(), record_run(label)]
