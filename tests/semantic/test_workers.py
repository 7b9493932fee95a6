"""Matching by meaning on real workers, with the default model."""

import os
import subprocess
import sys

import pytest

from cache_middleware import local_embedder, tenant
from cache_middleware.semantic.records import read_records
from worker.local import wait_until

pytestmark = pytest.mark.deployment("tests.apps.meaning", workers=2, concurrency=2, shared=True)

QUESTION = "How do I reset my password?"
REWORDING = "How do I  reset my password"


@pytest.fixture(scope="module", autouse=True)
def model():
    local_embedder().prepare()


@pytest.fixture(autouse=True)
def acme():
    with tenant("acme"):
        yield


def test_a_rewording_is_served_and_a_near_miss_is_not(celery_setup):
    ask, cache = celery_setup.tasks.ask, celery_setup.tasks.cache
    assert ask.delay("What is the status of order 123?").get(timeout=30) == "answer 1"

    rewording = ask.delay("Hi, what's the status of order 123, please?")
    assert rewording.get(timeout=30) == "answer 1"
    assert cache.outcome(rewording) == "semantic_hit"
    assert ask.delay("What is the status of order 124?").get(timeout=30) == "answer 2"

    stats = cache.stats("acme")
    assert (stats.semantic_hits, stats.refused, stats.misses, stats.entries) == (1, 1, 2, 2)


def test_every_worker_finds_an_entry_at_once(celery_setup):
    ask, names = celery_setup.tasks.ask, [worker.hostname for worker in celery_setup.workers]
    for name in names:  # left to itself, the broker may give every first call to one worker
        assert ask.app.control.add_consumer(name, destination=[name], reply=True, timeout=30)

    def answer(question, name):
        return ask.apply_async([question], queue=name).get(timeout=30)

    for number in range(1, 41):  # past the size at which a partition gets its mirrors
        question = f"Where is parcel {number} now?"
        assert answer(question, names[number % 2]) == f"answer {number}"
        assert {answer(question.replace(" ", "  "), name) for name in names} == {f"answer {number}"}
    assert {run.hostname for run in celery_setup.runs("ask")} == set(names)


def test_a_herd_of_one_rewording_shares_the_match(celery_setup):
    ask, cache = celery_setup.tasks.ask, celery_setup.tasks.cache
    ask.delay(QUESTION).get(timeout=30)

    results = [ask.delay(REWORDING) for _ in range(30)]

    assert {result.get(timeout=30) for result in results} == {"answer 1"}
    wait_until(lambda: (stats := cache.stats("acme")).semantic_hits + stats.shared == 30)
    assert cache.stats("acme").entries == 1


def test_invalidating_a_call_fences_the_running_flight_of_a_rewording(celery_setup):
    ask = celery_setup.tasks.ask_slowly
    running = ask.delay(REWORDING)
    wait_until(lambda: celery_setup.runs("ask_slowly"))

    assert ask.invalidate(QUESTION) == 0
    celery_setup.release("gate")

    assert running.get(timeout=30) == "answer 1"
    assert ask.delay(QUESTION).get(timeout=30) == "answer 2"
    assert ask.delay(REWORDING).get(timeout=30) == "answer 2"


def test_in_shadow_mode_the_body_always_runs(celery_setup):
    ask, cache = celery_setup.tasks.ask_in_shadow, celery_setup.tasks.cache

    answers = [ask.delay(text).get(timeout=30) for text in (QUESTION, QUESTION, REWORDING)]

    assert answers == ["answer 1", "answer 2", "answer 3"]
    [record] = read_records(cache.store, cache.store.namespaces())
    assert (record.kind, record.text, record.stored_text) == ("shadow", REWORDING, QUESTION)
    assert (record.answer, record.stored_answer) == ("answer 3", "answer 1")
    stats = cache.stats("acme")
    assert (stats.shadow_hits, stats.misses, stats.semantic_hits, stats.entries) == (2, 3, 0, 1)


def test_workers_with_different_models_of_equal_width_miss_cleanly(celery_setup):
    ask = celery_setup.tasks.ask_named_model
    celery_setup.add_worker(env={"MODEL_NAME": "words-2"}, arguments=["-Q", "new"], pool="solo")

    def answer(text, **options):
        return ask.apply_async([text], **options).get(timeout=30)

    assert answer(QUESTION) == "answer 1"
    assert answer(REWORDING, queue="new") == "answer 2"
    assert answer(QUESTION.replace(" ", "   "), queue="new") == "answer 2"
    assert answer(QUESTION.replace(" ", "    ")) == "answer 1"
    assert celery_setup.tasks.cache.stats("acme").uncached == 0


def test_a_caller_loads_neither_the_model_nor_the_index(celery_setup):
    program = f"""
import sys
from cache_middleware import tenant
from tests.apps.meaning import ask
with tenant("acme"):
    answers = [ask.delay(text).get(timeout=30) for text in {[QUESTION, QUESTION, REWORDING]}]
print(set(answers), {{"onnxruntime", "cache_middleware.semantic.index"}} & sys.modules.keys())
"""
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | celery_setup.env, capture_output=True
    )
    assert done.stdout.decode().strip() == "{'answer 1'} set()", done.stderr
