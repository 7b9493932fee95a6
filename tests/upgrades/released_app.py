"""A program that follows the released docs. It runs on the released code and on today's."""

import os
import sys
import threading
import time
from datetime import UTC, datetime
from decimal import Decimal

from celery import chain

import cache_middleware
from cache_middleware import Exact, Semantic, SemanticCache, TaskCache, ToolResultCache, tenant
from tests.support.app import hold, make_app, record_run

app = make_app("upgraded")
cache = TaskCache(app)
URL = app.conf.result_backend
VALUES = {
    "plain": {"a": [1, 2.5, None, b"\xff"]},
    "extended": ({1, 2}, Decimal("1.10"), datetime(2020, 1, 2, tzinfo=UTC), 2**70),
    "large": "x" * 100_000,
}
QUESTION = "How do I reset my password?"


def embed(text):
    return [1.0, len(text.split())]


@app.task(name="value", cache=Exact(ttl=600, tags=["name:{name}"], version="1", cache_if=bool))
def value(name, unused=3):
    record_run(name)
    return VALUES[name]


@app.task(name="varied", cache=Exact(ttl=600, version=2, vary=lambda: "now", ignore=["trace"]))
def varied(trace):
    return record_run("varied")


@app.task(name="ask", cache=Semantic("question", version=1, embedder=embed))
def ask(question):
    return record_run("ask")


@app.task(name="off", cache=Exact(version=1))
def off():
    return record_run("off")


@app.task(name="slow", cache=Exact(version=1))
def slow():
    if record_run("slow") == 1:
        hold("never")
    return "done"


@app.task(name="shout")
def shout(text):
    return text.upper()


def results():
    return ToolResultCache(URL, ttl=600)


def answers():
    return SemanticCache(URL, embedder=embed)


def store():
    for name, each in VALUES.items():
        assert results().set(ToolResultCache.hash_key("acme", "tool", {"name": name}), each)
        value(name)
        value(name)
    assert answers().store(QUESTION, "Open Settings.")
    varied("old")
    ask(QUESTION)
    cache.set_quota("acme", max_entries=50)
    cache.disable(off)


def park():
    """Leave followers of a leader that dies: one that a result finishes, and one with a chain."""

    def lead():
        with tenant("acme"):
            slow()

    threading.Thread(target=lead, daemon=True).start()
    while slow.explain().outcome != "shared":
        time.sleep(0.01)
    print(slow.delay().id, chain(slow.s(), shout.s()).delay().id, flush=True)
    sys.stdin.readline()
    os._exit(0)


def read():
    print(varied("old"), varied.invalidate("old"))


if __name__ == "__main__":
    assert not hasattr(cache_middleware, "Cache"), "this is not the released code"
    with tenant("acme"):
        globals()[sys.argv[1]]()
