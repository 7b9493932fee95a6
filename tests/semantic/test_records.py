"""The records of hits, refusals and shadow mode."""

import pytest

from cache_middleware import tenant
from cache_middleware.semantic.records import read_records
from cache_middleware.store.upkeep import invalidate_call
from tests.semantic.asking import NEAR_MISS, QUESTION, REWORDING, records

pytestmark = pytest.mark.usefixtures("acme")


def test_hits_and_refusals_are_kept_with_both_prompts(app, ask):
    ask(QUESTION), ask(REWORDING), ask(NEAR_MISS), ask("Who are you?")
    refusal, hit = records(app)
    assert (hit.kind, hit.task, hit.text, hit.stored_text) == (
        "hit",
        "ask",
        REWORDING,
        QUESTION,
    )
    assert (refusal.kind, refusal.text, refusal.stored_text) == ("refusal", NEAR_MISS, QUESTION)
    assert refusal.reason
    assert 0.8 < refusal.similarity < hit.similarity <= 1

    assert invalidate_call(app.task_cache.store, hit.namespace, hit.call) == 1
    assert ask.explain(REWORDING).outcome == "miss"


def test_they_are_bounded_and_show_where_long_texts_differ(app, make_ask, redis_client):
    ask = make_ask(shadow=True, body=lambda: {"answer": "é" * 100_000})
    report = "The café was busy all day. " * 100
    for gap in range(1, 120):
        ask(report + QUESTION + " " * gap)
    kept = records(app)
    assert app.task_cache.stats("acme").shadow_hits == 118
    assert len(kept) == 100
    assert kept[0].text.endswith(QUESTION + " " * 119)
    assert kept[0].answer.startswith("{'answer': 'éé")
    [key] = redis_client.keys("*matches:*")
    assert redis_client.llen(key) == 100
    assert max(map(len, redis_client.lrange(key, 0, -1))) < 4300


def test_the_latest_of_many_tenants_come_first(app, ask):
    for name in "abcdeb":
        with tenant(name):
            ask(QUESTION), ask(REWORDING)
    store = app.task_cache.store
    latest = read_records(store, map(store.keyspace.of, "abcde"), most=3)
    assert [record.namespace.name for record in latest] == ["b", "e", "d"]


def test_a_prompt_is_not_recorded_after_its_tenant_was_purged(app, make_ask):
    make_ask()(QUESTION)
    ask = make_ask(shadow=True, body=lambda: app.task_cache.purge("acme"))
    assert ask(REWORDING) == 1
    assert records(app) == []


def test_leaving_shadow_mode_finds_the_cache_warm(make_ask):
    shadowed = make_ask(shadow=True)
    assert [shadowed(QUESTION), shadowed(QUESTION), shadowed(REWORDING)] == [1, 2, 3]
    explanation = shadowed.explain(REWORDING)
    assert (explanation.outcome, explanation.text) == ("miss", QUESTION)

    ask = make_ask()
    assert [ask(QUESTION), ask(REWORDING)] == [1, 1]
    assert ask.invalidate(QUESTION) == 1
