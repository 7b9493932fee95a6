"""Matching by meaning on real workers, with the default model."""

import os
import re
import subprocess
import sys

import pytest
from celery.bin.celery import celery
from click.testing import CliRunner

from cache_middleware import local_embedder, tenant
from cache_middleware.semantic.records import read_records
from tests.semantic.topics import questions, topic_of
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
    control, stored = ask.app.control, {}

    def answer(question):
        return ask.apply_async([question], queue="turns").get(timeout=30, interval=0.01)

    for name in 2 * names:  # left to itself, the broker may give every first call to one worker
        assert control.add_consumer("turns", destination=[name], reply=True, timeout=30)
        assert {text: answer(text.replace(" ", "  ")) for text in stored} == stored
        for _ in range(10):  # soon past the size at which a partition gets its local indexes
            question = f"Where is parcel {len(stored)}?"
            stored[question] = answer(question)
        assert control.cancel_consumer("turns", destination=[name], reply=True, timeout=30)
    assert len(set(stored.values())) == 40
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


def test_workers_learn_together_and_the_command_reports_it(celery_setup):
    route, cache, asked = celery_setup.tasks.route, celery_setup.tasks.cache, questions(400)
    results = [route.delay(question) for question in asked]
    assert [result.get(timeout=60, interval=0.01) for result in results] == [*map(topic_of, asked)]

    stats = cache.stats("acme")
    assert stats.learned_hits > 150
    assert stats.learned_hits + stats.misses == 400
    printed = CliRunner().invoke(celery, ["-A", "tests.apps.meaning", "cache", "stats"]).output
    assert re.search(rf"serves: it expects .*Learned hits +{stats.learned_hits}", printed, re.S)
