"""Tasks whose prompts, results and errors each hold a word that a test can search for."""

from cache_middleware import Exact, Semantic, TaskCache
from tests.semantic.words import WORDS
from tests.support.app import hold, make_app, record_run

app = make_app()
cache = TaskCache(app)


@app.task(cache=Exact(tags="patient:{name}"))
def diagnose(name, padding=0):
    record_run("diagnose")
    hold("gate")
    return "zebrafever" + " " * padding


@app.task(cache=Exact(cache_errors={KeyError: 60}))
def fail():
    record_run("fail")
    raise KeyError("zebraerror")


@app.task(cache=Semantic("question", embedder=WORDS, threshold=0.8))
def ask(question):
    return f"zebraanswer {record_run('ask')}"


@app.task(cache=Semantic("question", embedder=WORDS, threshold=0.8, shadow=True))
def ask_in_shadow(question):
    return "zebrashadow"
