"""What a task with `cache=Semantic(...)` serves, refuses and stores."""

from datetime import date

import numpy as np
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from cache_middleware import CacheUnavailableError, Embedder, bypass, refresh, tenant
from tests.semantic.asking import (
    NEAR_MISS,
    QUESTION,
    REWORDING,
    broken,
    kinds_of_keys,
    records,
    reworded,
)
from tests.semantic.words import WORDS, embed_words
from worker.local import wait_until

pytestmark = pytest.mark.usefixtures("acme")


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "other",
    [
        {"model": "large"},
        {"temperature": 0.1},
        {"tools": [{"name": "search"}]},
        {"user": "bob"},
        {"system": "Answer in French."},
        {"unheard_of": None},
    ],
    ids=str,
)
def test_every_other_argument_must_be_identical(ask, other):
    assert [ask(QUESTION), ask(REWORDING, **other)] == [1, 2]
    assert [ask(REWORDING), ask(QUESTION, **other)] == [1, 2]


def test_defaults_ignore_and_sort_keys_apply_to_the_other_arguments(make_ask):
    ask = make_ask(ignore=["trace"], sort_keys=True)
    assert ask(QUESTION, trace=1, options={"a": 1, "b": 2}) == 1
    assert ask(model="small", question=REWORDING, trace=2, options={"b": 2, "a": 1}) == 1


@pytest.mark.parametrize(
    "chat",
    [
        lambda text: [{"role": "system", "content": "Be brief."}, user(text)],
        lambda text: [user("I am Bob."), {"role": "assistant", "content": "Hello."}, user(text)],
        lambda text: [user([{"type": "image", "source": "a"}, {"type": "text", "text": text}])],
        lambda text: [user([{"text": text}])],
        lambda text: text,
    ],
    ids=["system prompt", "history", "image", "bedrock", "string"],
)
def test_all_of_a_chat_but_its_last_question_must_be_identical(ask, chat):
    assert [ask([user(QUESTION)]), ask(chat(REWORDING))] == [1, 2]
    assert [ask([user(REWORDING)]), ask(chat(QUESTION))] == [1, 2]


def test_after_a_tool_result_only_an_equal_chat_hits(ask):
    result = {"role": "tool", "tool_call_id": "1", "content": "shipped"}
    assert ask([user(QUESTION)]) == 1
    assert [ask([user(text), result]) for text in (QUESTION, REWORDING, QUESTION)] == [2, 3, 2]
    assert ask([user(REWORDING)]) == 1


@pytest.mark.parametrize("value", [None, 7, "", "  ", [], {"text": "hi"}, "a " * 60_000], ids=type)
def test_an_argument_without_a_text_to_match_is_cached_exactly(app, ask, value):
    assert [ask(value), ask(value), ask.invalidate(value), ask(value)] == [1, 1, 1, 2]
    assert app.task_cache.stats("acme").uncached == 0


@pytest.mark.parametrize("sentences", [100, 3000])
def test_long_prompts_that_differ_only_at_their_ends_miss(make_ask, sentences):
    ask = make_ask(embedder=Embedder("short-sighted", lambda texts: embed_words([texts[0][:500]])))
    report = "The café was busy all day. " * sentences
    assert [ask(report + "Was it open?"), ask(report + "Was it shut?")] == [1, 2]
    assert ask(report + "Was it shut? ") == 2


def test_tenants_tasks_and_versions_share_no_match(app, make_ask):
    ask = make_ask()
    other_task = app.task(name="other", cache=ask.cache, shared=False)(ask.run)
    assert [ask(QUESTION), other_task(REWORDING)] == [1, 2]
    with tenant("globex"):
        assert [ask(REWORDING), ask(QUESTION)] == [3, 3]
    assert make_ask(version=2)(REWORDING) == 4
    assert ask(REWORDING) == 1


def test_a_match_needs_the_same_value_of_vary(make_ask):
    state = ["monday"]
    ask = make_ask(vary=lambda: state[-1])
    assert [ask(QUESTION), ask(REWORDING)] == [1, 1]
    state.append("tuesday")
    assert ask(REWORDING) == 2


def test_a_match_is_never_stored_again_and_extends_no_lifetime(app, make_ask):
    ask = make_ask(ttl=1)
    assert [ask(QUESTION), ask(REWORDING), ask(REWORDING)] == [1, 1, 1]
    stats = app.task_cache.stats("acme")
    assert (stats.entries, stats.hits, stats.semantic_hits) == (1, 0, 2)
    wait_until(lambda: ask(REWORDING) == 2)


@pytest.mark.parametrize("value", [None, (1, {2: date(2030, 1, 1)}), b"x" * 200_000], ids=type)
def test_a_match_equals_the_miss(make_ask, runs, value):
    ask = make_ask(body=lambda: value)
    assert [ask(QUESTION), ask(REWORDING), len(runs)] == [value, value, 1]


def test_a_match_counts_as_a_use_of_its_entry(app, ask):
    app.task_cache.set_quota("acme", max_entries=2)
    assert [ask(QUESTION), ask("Who are you?"), ask(REWORDING), ask("Where am I?")] == [1, 2, 1, 3]
    assert [ask(REWORDING), ask(reworded("Who are you?"))] == [1, 4]


def test_what_cache_if_refuses_and_what_raises_is_not_indexed(make_ask, redis_client):
    assert make_ask(cache_if=lambda _: False)(QUESTION) == 1
    with pytest.raises(ZeroDivisionError):
        make_ask(body=lambda: 1 / 0)(QUESTION)
    assert not kinds_of_keys(redis_client) & {"e", "m", "t"}


def test_refresh_and_bypass_take_no_match_and_refresh_stores_one(ask):
    assert ask(QUESTION) == 1
    with bypass():
        assert ask(REWORDING) == 2
    with refresh():
        assert ask(QUESTION) == 3
    assert ask(REWORDING) == 3


def test_an_unreadable_source_is_a_counted_miss_and_is_replaced(app, ask, redis_client):
    ask(QUESTION)
    [value] = redis_client.keys("*}:v:*")
    redis_client.set(value, b"\xc1 junk")
    assert [ask(REWORDING), ask(QUESTION)] == [2, 2]
    assert app.task_cache.stats("acme").uncached_reasons == {"corrupt": 1}


@pytest.mark.parametrize("kind", ["e", "m", "matches"])
@pytest.mark.parametrize("damage", ["lost", "junk", "wrong type"])
def test_a_damaged_index_gives_a_miss_at_worst_and_mends(ask, redis_client, kind, damage):
    ask(QUESTION), ask(REWORDING)
    [key] = redis_client.keys(f"*}}:{kind}:*")
    redis_client.delete(key)
    if damage == "junk":
        redis_client.set(key, b"\xff" * 500)
    elif damage == "wrong type":
        redis_client.sadd(key, "x")
    answer = ask(REWORDING)
    assert answer == (1 if kind == "matches" else 2)
    assert ask(reworded(gap=3)) == answer


@pytest.mark.parametrize("lost", ["t:*", "v:*", "row"])
def test_an_entry_that_nothing_vouches_for_is_never_served(ask, redis_client, lost):
    ask(QUESTION)
    [serial] = redis_client.zrange(*redis_client.keys("*}:lru"), 0, -1)
    if lost == "row":
        redis_client.hdel(*redis_client.keys("*}:book"), serial)
    else:
        redis_client.delete(*redis_client.keys(f"*}}:{lost}"))
    assert [ask(REWORDING), ask(reworded(gap=3))] == [2, 2]


@pytest.mark.parametrize(
    "function", [broken, lambda _: [[np.nan, 1]], lambda _: [[0, 0]], lambda _: [[1, 2, 3]]]
)
def test_a_failing_embedder_leaves_exact_caching(app, make_ask, caplog, function):
    ask = make_ask(embedder=Embedder("bad", function, width=2))
    assert [ask(QUESTION), ask(REWORDING), ask(QUESTION)] == [1, 2, 1]
    assert app.task_cache.stats("acme").uncached_reasons == {"embedder": 2}
    assert "cannot be embedded" in ask.explain(NEAR_MISS).reason
    assert len(caplog.records) == 1
    assert "order" not in caplog.text


def test_a_time_limit_that_strikes_in_the_embedder_is_not_swallowed(make_ask, runs):
    def slow(texts):
        raise SoftTimeLimitExceeded

    with pytest.raises(SoftTimeLimitExceeded):
        make_ask(embedder=Embedder("slow", slow))(QUESTION)
    assert not runs


def test_a_server_that_dies_during_the_lookup_fails_no_task(make_app, make_ask, start_redis):
    server = start_redis()

    def fatal(texts):
        server.kill()
        return embed_words(texts)

    ask = make_ask(make_app(task_cache_url=server.url), embedder=Embedder("words", fatal))
    assert ask(QUESTION) == 1
    with pytest.raises(CacheUnavailableError):
        ask.invalidate(QUESTION)


def test_explain_gives_similarity_text_and_reason_and_changes_nothing(app, ask):
    assert "no stored text is near" in ask.explain(QUESTION).reason
    ask(QUESTION)
    before = app.task_cache.stats("acme")

    match, refusal = ask.explain(REWORDING), ask.explain(NEAR_MISS)

    assert (match.outcome, match.text) == ("semantic_hit", QUESTION)
    assert match.similarity == pytest.approx(1, abs=0.001)
    assert (refusal.outcome, refusal.text) == ("miss", QUESTION)
    cosine = WORDS.embed(QUESTION) @ WORDS.embed(NEAR_MISS)
    assert refusal.similarity == pytest.approx(cosine, abs=0.002)
    assert "refused" in refusal.reason
    assert (app.task_cache.stats("acme"), records(app)) == (before, [])


@pytest.mark.parametrize(
    ("system", "expected_runs"),
    [
        ("Answer briefly.", 1),
        ("Translate each message to Polish.", 2),
        ([{"type": "text", "text": "Proofread what the user sends."}], 2),
    ],
)
def test_an_instruction_in_another_argument_makes_every_word_count(
    ask, runs, system, expected_runs
):
    ask(QUESTION, system=system)
    ask(REWORDING, system=system)
    assert len(runs) == expected_runs
