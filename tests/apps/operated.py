import os
import time

from cache_middleware import Exact, Price, PromptCache, Semantic, SingleFlight, TaskCache
from tests.semantic.words import WORDS
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)
price = Price(input=1000, output=2000, cache_read=100, cache_write=1000)
prompt_cache = PromptCache(prices={"gpt-5": price})


@app.task(name="read", cache=Exact(tags="doc:{doc}", version=os.environ.get("READ_VERSION", "1")))
def read(doc, page=1):
    return record_run(f"read {doc} {page}")


@app.task(name="held", cache=Exact())
def held(name):
    record_run(f"held {name}")
    hold("gate")
    return name


@app.task(name="work", cache=Exact())
def work(n):
    record_run(f"work {n}")
    time.sleep(0.02)
    if n % 10 == 0:
        raise ValueError(n)
    return n


@app.task(name="share", cache=SingleFlight())
def share(n):
    record_run(f"share {n}")
    time.sleep(0.02)
    return n


@app.task(name="ask", cache=Semantic("question", embedder=WORDS))
def ask(question):
    return f"answer {record_run('ask')}"


@app.task(name="shadowed", cache=Semantic("question", embedder=WORDS, shadow=True))
def shadowed(question):
    return f"<i>answer</i> {record_run('shadowed')}"


@app.task(name="chat", cache=Exact())
def chat(question, url, gate=None):
    from openai import OpenAI

    record_run("chat")
    if gate:
        hold(gate)
    messages = [{"role": "user", "content": question}]
    with OpenAI(base_url=url, api_key="none") as client:
        completion = prompt_cache.wrap(client).chat.completions.create(
            model="gpt-5", messages=messages
        )
    return completion.usage.total_tokens


@app.task(name="plain")
def plain():
    return "done"
