import os

from cache_middleware import Exact, TaskCache
from tests.support.app import make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact(tags=["answers"]), shared=False)
def ask(question):
    record_run(question)
    return os.environ.get("ASK_MODEL")
