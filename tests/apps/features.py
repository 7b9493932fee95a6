"""An app with a cached function, stale answers, remembered errors, global entries and learning."""

from cache_middleware import Exact, Semantic, TaskCache
from tests.semantic.topics import topic_of
from tests.semantic.words import WORDS
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@cache.cached(Exact(version=1))
def shout(text):
    return text.upper()


@app.task(name="read", cache=Exact(version=1))
def read(doc):
    return f"{doc} {record_run('read')}"


@app.task(name="report", cache=Exact(version=1))
def report(doc):
    return read(doc) + read("index") + shout(doc)


@app.task(name="news", cache=Exact(ttl=0.2, stale_while_refresh=600, version=1))
def news(topic):
    return record_run("news")


@app.task(name="page", cache=Exact(cache_errors={FileNotFoundError: 60}, version=1))
def page(name):
    raise FileNotFoundError(name)


@app.task(name="release", cache=Exact(scope="global", tags="pypi:{name}", version=1))
def release(name):
    return record_run("release")


@app.task(name="held", cache=Exact())
def held(name):
    record_run(f"held {name}")
    hold("gate")


@app.task(name="ask", cache=Semantic("question", embedder=WORDS, version=1))
def ask(question):
    return f"answer {record_run('ask')}"


@app.task(name="route", cache=Semantic("question", embedder=WORDS, max_error=0.05, version=1))
def route(question):
    return topic_of(question)
