"""The records of hits, refusals and shadow mode."""

import pytest

from cache_middleware import refresh, tenant, user
from cache_middleware.admin.actions import Invalidation, require_tenant
from cache_middleware.core.errors import RequestError
from cache_middleware.semantic.records import read_records
from cache_middleware.store.upkeep import invalidate_call
from tests.semantic.asking import NEAR_MISS, QUESTION, REWORDING, records, reworded

pytestmark = pytest.mark.usefixtures("acme")

OTHER = "Where is my refund?"
LONG = "The café was busy all day. " * 50


def is_readable(client, words):
    keys = client.keys("*}:q:*")
    return any(words.encode() in value for key in keys for value in client.hvals(key))


def invalidate(app, record):
    cache = app.task_cache
    return Invalidation(match=record.id).in_tenant(cache, require_tenant(cache, "acme", None))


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
    [references], [quotes] = redis_client.keys("*}:matches:*"), redis_client.keys("*}:q:*")
    assert redis_client.zcard(references) == 100
    assert sum(map(len, redis_client.hvals(quotes))) < 100 * 4300
    assert redis_client.hlen(quotes) == 100 * 3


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


def test_repeats_are_one_record_and_push_no_other_out(app, ask):
    ask(OTHER), ask(reworded(OTHER)), ask(QUESTION)
    for _ in range(250):
        ask(REWORDING)
    kept = [(record.text, record.calls) for record in records(app)]
    assert kept == [(REWORDING, 250), (reworded(OTHER), 1)]


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("end", ["call", "tag", "task"])
def test_an_invalidation_removes_the_records_that_quote_its_entries(
    app, make_ask, redis_client, end, shadow
):
    ask = make_ask(tags="model:{model}", shadow=shadow)
    ask(QUESTION), ask(REWORDING), ask(NEAR_MISS)
    assert is_readable(redis_client, "order 123")
    {
        "call": lambda: ask.invalidate(QUESTION),
        "tag": lambda: app.task_cache.invalidate_tag("model:small"),
        "task": lambda: app.task_cache.invalidate_task(ask),
    }[end]()
    assert not is_readable(redis_client, "order 123")
    assert records(app) == []


def test_a_refused_text_goes_with_its_own_entry(app, ask, redis_client):
    ask(QUESTION), ask(REWORDING), ask(NEAR_MISS)
    assert is_readable(redis_client, "order 124")
    ask.invalidate(NEAR_MISS)
    assert not is_readable(redis_client, "order 124")
    assert [record.kind for record in records(app)] == ["hit"]


def test_forgetting_a_user_erases_only_what_that_user_asked(app, make_ask, redis_client):
    ask = make_ask(scope="tenant")
    ask(QUESTION)
    with user("ann"):
        ask(reworded(gap=3)), ask(NEAR_MISS)
    with user("bob"):
        ask(REWORDING)
    assert len(records(app)) == 3
    app.task_cache.forget_user("ann")
    assert [record.text for record in records(app)] == [REWORDING]
    assert not is_readable(redis_client, "What   is")
    assert not is_readable(redis_client, "order 124")


@pytest.mark.parametrize("case", ["whole", "excerpt", "unknown task"])
def test_invalidating_a_match_drops_every_wording_that_would_answer(app, ask, case):
    question = QUESTION + LONG if case == "excerpt" else QUESTION
    ask(question), ask(OTHER), ask(question, model="large")
    with refresh():
        ask(reworded(question))
    assert ask(reworded(question, gap=3)) in (1, 4)
    [record] = records(app, "hit")
    if case == "unknown task":
        del app.tasks["ask"]
    assert invalidate(app, record)["entries"] == (2 if case == "whole" else 3)
    assert ask.explain(OTHER).outcome == ("hit" if case == "whole" else "miss")
    assert ask(question, model="large") == 3
    assert ask(reworded(question, gap=3)) == 5
    with pytest.raises(RequestError, match="nothing was dropped"):
        invalidate(app, record)


@pytest.mark.parametrize("more", ["", LONG], ids=["whole", "excerpt"])
def test_invalidating_a_refusal_spares_the_other_prompt(app, ask, more):
    ask(QUESTION + more), ask(NEAR_MISS + more)
    [record] = records(app, "refusal")
    assert invalidate(app, record)["entries"] == 1
    assert [ask(QUESTION + more), ask(NEAR_MISS + more)] == [1, 3]
