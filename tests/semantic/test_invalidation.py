"""What `invalidate` drops for a task that matches by meaning."""

import threading

import pytest

from cache_middleware import Embedder, refresh, tenant
from tests.semantic.asking import NEAR_MISS, QUESTION, REWORDING, broken, reworded
from tests.semantic.words import embed_words
from worker.local import wait_until

pytestmark = pytest.mark.usefixtures("acme")


def test_the_matched_entry_goes_and_its_neighbours_stay(ask):
    assert [ask(QUESTION), ask(NEAR_MISS), ask(QUESTION, model="large")] == [1, 2, 3]
    assert ask.invalidate(REWORDING) == 1
    assert [ask(REWORDING), ask(NEAR_MISS), ask(REWORDING, model="large")] == [4, 2, 3]


def test_every_entry_that_would_answer_goes(ask):
    with refresh():
        for gap in range(2, 152):
            ask(reworded(gap=gap))
    assert ask.invalidate(QUESTION) == 150
    assert ask(QUESTION) == 151


def test_it_reaches_other_versions_and_values_of_vary(make_ask):
    others = [make_ask(version=2), make_ask(vary=lambda: "a"), make_ask(vary=lambda: "b")]
    assert [ask(text) for ask in others for text in (QUESTION, NEAR_MISS)] == [1, 2, 3, 4, 5, 6]
    assert make_ask().invalidate(REWORDING) == 3
    assert [ask(text) for ask in others for text in (QUESTION, NEAR_MISS)] == [7, 2, 8, 4, 9, 6]


@pytest.mark.parametrize("embedder", [Embedder("new", embed_words), Embedder("words", broken)])
def test_what_this_process_cannot_judge_goes_whole(ask, make_ask, embedder):
    for number in range(120):
        ask(f"Where is parcel {number}?")
    assert [ask(QUESTION), ask(QUESTION, model="large")] == [121, 122]
    assert make_ask(embedder=embedder).invalidate(REWORDING) == 121
    assert [ask(REWORDING), ask(REWORDING, model="large")] == [123, 122]


def test_a_verifier_that_fails_here_counts_as_vouching(make_ask):
    ask, doubtful = make_ask(verify=lambda a, b: True), QUESTION.replace("the", "the exact")
    assert [ask(QUESTION), ask(doubtful), ask(NEAR_MISS)] == [1, 1, 2]
    assert make_ask(verify=lambda a, b: False).invalidate(doubtful) == 0
    assert make_ask(verify=lambda a, b: 1 / 0).invalidate(doubtful) == 1
    assert [ask(doubtful), ask(NEAR_MISS)] == [3, 2]


def test_it_fences_only_the_flights_of_its_scope(make_ask, runs):
    gate = threading.Event()
    ask = make_ask(body=lambda: gate.wait(30) and "old")

    def lead(model):
        with tenant("acme"):
            ask(REWORDING, model)

    threads = [threading.Thread(target=lead, args=[model]) for model in ("small", "large")]
    for thread in threads:
        thread.start()
    wait_until(lambda: len(runs) == 2)
    ask.invalidate(QUESTION)
    gate.set()
    for thread in threads:
        thread.join()
    outcomes = [ask.explain(QUESTION, model).outcome for model in ("small", "large")]
    assert outcomes == ["miss", "semantic_hit"]


def test_a_match_carries_the_tags_of_its_entry(app, make_ask):
    ask = make_ask(tags=["model:{model}"])
    assert [ask(QUESTION), ask(QUESTION, "large")] == [1, 2]
    assert app.task_cache.invalidate_tag("model:small") == 1
    assert [ask(REWORDING), ask(REWORDING, "large")] == [3, 2]
