"""What a task with `cache=Semantic(...)` serves, refuses, stores and forgets."""

import threading
from datetime import date

import numpy as np
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from cache_middleware import CacheUnavailableError, Embedder, Semantic, bypass, refresh, tenant
from cache_middleware.semantic.records import KINDS, read_records
from cache_middleware.store.upkeep import invalidate_call
from tests.semantic.words import WORDS, embed_words
from worker.local import wait_until

pytestmark = pytest.mark.usefixtures("acme")

QUESTION = "What is the status of order 123 in our shop?"
NEAR_MISS = "What is the status of order 124 in our shop?"


def reworded(text=QUESTION, gap=2):
    return text.replace(" ", " " * gap, 1)


REWORDING = reworded()


@pytest.fixture
def make_ask(app, runs):
    """Each is the task as another deploy would define it. It answers with the number of its run."""

    def make(app=app, body=None, **options):
        def ask(question, model="small", **more):
            runs.append(question)
            return body() if body else len(runs)

        app.tasks.pop("ask", None)
        policy = Semantic("question", **{"embedder": WORDS, "version": 1} | options)
        return app.task(name="ask", cache=policy, shared=False, lazy=False)(ask)

    return make


@pytest.fixture
def ask(make_ask):
    return make_ask()


def user(text):
    return {"role": "user", "content": text}


def records(app, *kinds):
    store = app.task_cache.store
    return read_records(store, store.spaces(), kinds or KINDS)


def kinds_of_keys(client):
    return {key.decode().split("}:")[1].split(":")[0] for key in client.scan_iter()}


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


def broken(texts):
    raise RuntimeError(texts[0])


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


class TestInvalidation:
    def test_the_matched_entry_goes_and_its_neighbours_stay(self, ask):
        assert [ask(QUESTION), ask(NEAR_MISS), ask(QUESTION, model="large")] == [1, 2, 3]
        assert ask.invalidate(REWORDING) == 1
        assert [ask(REWORDING), ask(NEAR_MISS), ask(REWORDING, model="large")] == [4, 2, 3]

    def test_every_entry_that_would_answer_goes(self, ask):
        with refresh():
            for gap in range(2, 152):
                ask(reworded(gap=gap))
        assert ask.invalidate(QUESTION) == 150
        assert ask(QUESTION) == 151

    def test_it_reaches_other_versions_and_values_of_vary(self, make_ask):
        others = [make_ask(version=2), make_ask(vary=lambda: "a"), make_ask(vary=lambda: "b")]
        assert [ask(text) for ask in others for text in (QUESTION, NEAR_MISS)] == [1, 2, 3, 4, 5, 6]
        assert make_ask().invalidate(REWORDING) == 3
        assert [ask(text) for ask in others for text in (QUESTION, NEAR_MISS)] == [7, 2, 8, 4, 9, 6]

    @pytest.mark.parametrize("embedder", [Embedder("new", embed_words), Embedder("words", broken)])
    def test_what_this_process_cannot_judge_goes_whole(self, ask, make_ask, embedder):
        for number in range(120):
            ask(f"Where is parcel {number}?")
        assert [ask(QUESTION), ask(QUESTION, model="large")] == [121, 122]
        assert make_ask(embedder=embedder).invalidate(REWORDING) == 121
        assert [ask(REWORDING), ask(REWORDING, model="large")] == [123, 122]

    def test_a_verifier_that_fails_here_counts_as_vouching(self, make_ask):
        ask, doubtful = make_ask(verify=lambda a, b: True), QUESTION.replace("the", "the current")
        assert [ask(QUESTION), ask(doubtful), ask(NEAR_MISS)] == [1, 1, 2]
        assert make_ask(verify=lambda a, b: False).invalidate(doubtful) == 0
        assert make_ask(verify=lambda a, b: 1 / 0).invalidate(doubtful) == 1
        assert [ask(doubtful), ask(NEAR_MISS)] == [3, 2]

    def test_it_fences_only_the_flights_of_its_scope(self, make_ask, runs):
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

    def test_a_match_carries_the_tags_of_its_entry(self, app, make_ask):
        ask = make_ask(tags=["model:{model}"])
        assert [ask(QUESTION), ask(QUESTION, "large")] == [1, 2]
        assert app.task_cache.invalidate_tag("model:small") == 1
        assert [ask(REWORDING), ask(REWORDING, "large")] == [3, 2]


class TestKeys:
    @pytest.mark.parametrize("end", ["invalidate", "task", "evict", "expire", "purge"])
    def test_vectors_and_texts_go_with_their_entries(self, app, make_ask, redis_client, end):
        ask, cache = make_ask(ttl=1 if end == "expire" else 60), app.task_cache
        ask(QUESTION)
        assert {"e", "m"} <= kinds_of_keys(redis_client)
        {
            "invalidate": lambda: ask.invalidate(REWORDING),
            "task": lambda: cache.invalidate_task(ask),
            "evict": lambda: cache.set_quota("acme", max_entries=0),
            "expire": lambda: wait_until(lambda: not redis_client.keys("*}:[em]:*")),
            "purge": lambda: cache.purge("acme"),
        }[end]()
        assert not kinds_of_keys(redis_client) & {"e", "m"}
        assert ask(REWORDING) == 2

    def test_vectors_and_texts_count_toward_the_quota(self, app, ask):
        app.task_cache.set_quota("acme", max_bytes=50_000)
        for number in range(10):
            ask(f"{number} " + "word " * 4000)
        stats = app.task_cache.stats("acme")
        assert (stats.entries, stats.evictions) == (2, 8)

    def test_every_key_expires_names_no_prompt_and_goes_with_a_purge(
        self, app, make_ask, redis_client
    ):
        for ask in make_ask(), make_ask(shadow=True):
            ask(QUESTION), ask(REWORDING), ask(NEAR_MISS)
        assert {record.kind for record in records(app)} == set(KINDS)
        assert all(
            redis_client.ttl(key) > 0 and b"order" not in key for key in redis_client.keys("*")
        )
        app.task_cache.purge("acme")
        assert all(b"{fleet}" in key for key in redis_client.keys("*"))


class TestRecords:
    def test_hits_and_refusals_are_kept_with_both_prompts(self, app, ask):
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

        assert invalidate_call(app.task_cache.store, hit.space, hit.call) == 1
        assert ask.explain(REWORDING).outcome == "miss"

    def test_they_are_bounded_and_show_where_long_texts_differ(self, app, make_ask, redis_client):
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

    def test_the_latest_of_many_tenants_come_first(self, app, ask):
        for name in "abcdeb":
            with tenant(name):
                ask(QUESTION), ask(REWORDING)
        store = app.task_cache.store
        latest = read_records(store, map(store.keyspace.of, "abcde"), most=3)
        assert [record.space.name for record in latest] == ["b", "e", "d"]

    def test_a_prompt_is_not_recorded_after_its_tenant_was_purged(self, app, make_ask):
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
