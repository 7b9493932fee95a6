"""Tasks that put one long system prompt in front of their own question."""

import functools

from cache_middleware import PromptCache, TaskCache
from tests.prompt.sdks import anthropic_client
from tests.prompt.shapes import anthropic_request
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)
plain_client = functools.cache(anthropic_client)


@app.task
def ask(url, system, question, warm_up, gate):
    client = PromptCache(warm_up=warm_up).wrap(plain_client(url))
    record_run(gate)
    hold(gate)
    return client.messages.create(**anthropic_request(system, question)).content[0].text
