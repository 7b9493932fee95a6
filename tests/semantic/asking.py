"""The questions that the tests of semantic tasks ask, and what they look at afterwards."""

from cache_middleware.semantic.records import KINDS, read_records

QUESTION = "What is the status of order 123 in our shop?"
NEAR_MISS = "What is the status of order 124 in our shop?"


def reworded(text=QUESTION, gap=2):
    return text.replace(" ", " " * gap, 1)


REWORDING = reworded()


def records(app, *kinds):
    store = app.task_cache.store
    return read_records(store, store.namespaces(), kinds or KINDS)


def kinds_of_keys(client):
    return {key.decode().split("}:")[1].split(":")[0] for key in client.scan_iter()}


def broken(texts):
    raise RuntimeError(texts[0])
