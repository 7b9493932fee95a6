"""A task that calls a provider through any of the HTTP clients."""

import litellm  # noqa: F401 (a process rebuilds only the errors of what it has imported)

from cache_middleware import Exact, TaskCache
from tests.support.app import hold, make_app, record_run
from tests.support.clients import CALLS

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact(), bind=True)
def ask(self, client, url, retries):
    record_run(client)
    hold()
    try:
        CALLS[client](url)
    except Exception as error:
        raise self.retry(exc=error, countdown=0, max_retries=retries) from error


@app.task
def note_error(request, error, traceback):
    record_run(["errback", request.id, type(error).__name__, hasattr(error, "response")])
