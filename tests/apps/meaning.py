import os

from cache_middleware import Embedder, Semantic, TaskCache
from tests.semantic.topics import topic_of
from tests.semantic.words import embed_words
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Semantic("question"))
def ask(question):
    return f"answer {record_run('ask')}"


@app.task(cache=Semantic("question"))
def ask_slowly(question):
    number = record_run("ask_slowly")
    hold("gate")
    return f"answer {number}"


@app.task(cache=Semantic("question", shadow=True))
def ask_in_shadow(question):
    return f"answer {record_run('ask_in_shadow')}"


model = Embedder(os.environ.get("MODEL_NAME", "words-1"), embed_words)


@app.task(cache=Semantic("question", embedder=model, version=1))
def ask_named_model(question):
    return f"answer {record_run('ask_named_model')}"


@app.task(cache=Semantic("question", embedder=model, max_error=0.05))
def route(question):
    return topic_of(question)
