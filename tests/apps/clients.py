"""Tasks that call a provider through real clients."""

import litellm  # noqa: F401 (a process rebuilds only the errors of what it has imported)
from openai import OpenAI

from cache_middleware import Exact, TaskCache
from tests.support.app import hold, make_app, record_run
from tests.support.clients import CALLS, CHAT

app = make_app()
cache = TaskCache(app)
gpt = cache.wrap(OpenAI(base_url="http://127.0.0.1:1", api_key="dummy"), Exact())


@app.task(cache=Exact(), bind=True)
def ask(self, client, url, retries):
    record_run(client)
    hold()
    try:
        CALLS[client](url)
    except Exception as error:
        raise self.retry(exc=error, countdown=0, max_retries=retries) from error


@app.task
def stream_text(url):
    record_run("streaming")
    chunks = gpt.with_options(base_url=url).chat.completions.create(**CHAT, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@app.task(cache=Exact())
def whole_reply(url):
    return OpenAI(base_url=url, api_key="dummy").chat.completions.create(**CHAT)


@app.task
def note_error(request, error, traceback):
    record_run(["errback", request.id, type(error).__name__, hasattr(error, "response")])
