"""What is learned, served and stored. ../test_learner.py has the statistics."""

import random
from functools import partial
from itertools import count

import pytest

from cache_middleware import Cache, ConfigurationError, Exact, Semantic, refresh, tenant, user
from cache_middleware.admin import matches
from cache_middleware.flower import metrics
from cache_middleware.semantic.learning import shared
from cache_middleware.semantic.records import read_records
from cache_middleware.store.statistics import read_tenants
from tests.encryption.keys import OLD, keys_holding
from tests.semantic.asking import kinds_of_keys
from tests.semantic.learning.desk import LESSONS, logged_rows, same_topic
from tests.semantic.topics import questions, topic_of
from tests.semantic.words import WORDS
from worker.local import wait_until


@pytest.fixture
def desk(make_desk):
    return make_desk().teach()


example_rows = partial(logged_rows, of_evidence=False)


def test_nothing_is_learned_by_default(make_desk, redis_client):
    desk = make_desk(max_error=None)
    for question in questions(LESSONS):
        desk.route(question)
    assert len(desk.runs) == LESSONS
    assert not example_rows(redis_client)


def test_it_serves_only_once_it_has_evidence_and_explains_both(make_desk):
    desk = make_desk().teach(90)
    assert len(desk.runs) == 90
    assert "too few proposals have been checked" in desk.route.explain(desk.new()).reason
    assert not desk.report.is_serving

    desk.teach(seed=1).runs.clear()
    asked = questions(100, seed=2)
    assert [desk.route(question) for question in asked] == list(map(topic_of, asked))
    assert len(desk.runs) < 20
    why = desk.route.explain(desk.served())
    assert why.outcome == "semantic_hit"
    assert topic_of(why.text) == "billing"
    assert "nearest examples had the answer, and its risk of being wrong is 0." in why.reason
    stats = desk.cache.stats("acme")
    assert stats.learned_hits == stats.semantic_hits == desk.report.hits == 390 - stats.misses
    assert stats.entries == stats.misses, "a learned hit is never stored"


def test_an_audit_gives_its_caller_the_real_answer_and_is_measured(desk, audits):
    audits(lambda: 0)
    for _ in range(9):
        assert desk.runs_body(desk.served())
    desk.answer = lambda question: "elsewhere"
    assert desk.route(desk.served()) == "elsewhere"

    stats = desk.cache.stats("acme")
    assert (stats.audits, stats.wrong_audits, stats.learned_error) == (10, 1, 0.1)
    assert stats.learned_error_interval == desk.report.interval
    assert stats.learned_error_interval == pytest.approx((0.0179, 0.4042), abs=1e-4)
    [record] = read_tenants(desk.cache.store, desk.cache.store.namespaces())
    assert metrics._samples(record)["audits", desk.report.task, "wrong"] == 1
    gauges = [sample.value for sample in metrics._learned_error(record).samples]
    assert gauges == [0.1, *stats.learned_error_interval]
    assert "lately in doubt" in desk.route.explain(desk.new()).reason
    assert desk.served("travel")


def test_it_starts_again_when_the_answers_change(desk, audits):
    audits(random.Random(0).random)
    desk.answer = lambda question: topic_of(question).upper()
    desk.teach(400, seed=3).runs.clear()
    asked = questions(60, seed=4)
    assert all(desk.route(question).isupper() for question in asked)
    assert len(desk.runs) < 30
    assert desk.report.restarts == 1


def test_another_process_uses_what_was_learned_but_no_other_tenant_partition_or_version(
    desk, make_desk, redis_url
):
    question = desk.served()
    assert desk.runs_body(question, queue="other")
    assert make_desk(version=2).runs_body(question)
    with tenant("globex"):
        assert desk.runs_body(question)
    with user("ann"):
        assert desk.runs_body(question)
    with Cache(redis_url) as other:
        assert not make_desk(other).runs_body(question)


def test_learning_outlives_the_entries_but_serves_none_that_has_expired(make_desk, redis_client):
    lifetimes = [3600]
    desk = make_desk(ttl=lambda answer: lifetimes[0]).teach()
    lifetimes[0] = 0.05
    with refresh():
        desk.route(desk.new())
    question = desk.new()
    wait_until(lambda: "fresh enough" in desk.route.explain(question).reason, 10)
    lifetimes[0] = 3600
    assert desk.runs_body(question)
    assert desk.served()

    desk.cache.invalidate_task(desk.route)
    assert desk.cache.stats("acme").entries == 0
    assert desk.runs_body(desk.new("travel"))
    assert not desk.runs_body(desk.served("travel"))


def test_a_request_about_now_gets_no_learned_hit_from_an_older_entry(desk, monkeypatch):
    question = desk.served() + " right now"
    assert desk.route.explain(question).outcome == "semantic_hit"
    monkeypatch.setattr(shared, "NOW_SECONDS", 0.001)
    assert "fresh enough" in desk.route.explain(question).reason


def test_an_invalidated_call_runs_and_nothing_older_gives_a_learned_hit(desk):
    question, other = desk.served(), desk.served("travel")
    assert desk.route.invalidate(question) == 5, "the entry of each topic that has given hits"
    assert desk.runs_body(other)
    assert desk.runs_body(desk.new())
    assert desk.served(), "the answer has been renewed"
    assert "not run since it was invalidated" in desk.route.explain(question).reason
    assert desk.runs_body(question)


def test_what_was_made_from_a_learned_hit_goes_when_that_call_is_invalidated(desk):
    numbers, question = count(), desk.served()
    outer = desk.cache.cached(Exact(version=1))(lambda: [desk.route(question), next(numbers)])
    assert outer() == outer() == ["billing", 0]
    with refresh():
        desk.route(desk.new())  # another entry now holds the answer
    desk.route.invalidate(question)
    assert outer() == ["billing", 1]


def test_a_learned_match_can_be_invalidated_from_its_record(desk):
    question, store = desk.served(), desk.cache.store
    desk.route(question)
    [record] = read_records(store, store.namespaces(), ["hit"], 1)
    assert (record.text, record.reason[:8]) == (question, "learned:")
    matches.invalidate_match(store, record.namespace, record.id, {record.task: desk.policy})
    desk.teach(20, seed=5)
    assert desk.runs_body(question)


@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_a_forgotten_users_examples_go(make_desk, redis_client, scope):
    desk = make_desk(scope=scope)
    with user("bob"):
        desk.teach(10, seed=1)
    bobs = sorted(example_rows(redis_client))
    with user("ann"):
        desk.answer = lambda question: question
        desk.teach(600)
    assert len(example_rows(redis_client)) == 610

    desk.cache.forget_user("ann")
    assert sorted(example_rows(redis_client)) == bobs
    with user("bob"):
        assert "of the 10 nearest" in desk.route.explain(desk.new()).reason


def test_it_holds_no_text_is_counted_and_goes_with_a_purge(make_desk, redis_client):
    desk = make_desk().teach(seed=7)
    desk.route.invalidate(desk.served())
    desk.cache.invalidate_task(desk.route)
    for word in "invoice", "billing":
        assert not keys_holding(redis_client, word)
    used = sum(map(redis_client.memory_usage, redis_client.scan_iter("*:v:learning*")))
    assert 0.7 * used < desk.cache.stats("acme").bytes < 2 * used

    desk.cache.purge("acme")
    assert kinds_of_keys(redis_client) <= {"purged"}


def test_its_logs_are_bounded_also_by_the_quota(make_desk, redis_client, monkeypatch):
    monkeypatch.setattr(shared, "MAX_EXAMPLES", 50)
    desk = make_desk().teach(80)
    assert len(example_rows(redis_client)) == 50
    desk.cache.purge("acme")
    desk.cache.set_quota("acme", max_bytes=40_000)
    desk.teach(80)
    assert 20 < len(example_rows(redis_client)) < 40
    assert desk.cache.stats("acme").bytes <= 40_000


def test_a_log_shrinks_to_its_share_of_a_lowered_quota(make_desk, redis_client):
    desk = make_desk(ttl=lambda answer: 0).teach(100)
    used = desk.cache.stats("acme").bytes
    desk.cache.set_quota("acme", max_bytes=used + 5000)
    desk.teach(3, seed=1)
    assert 0 < sum(map(len, example_rows(redis_client))) < (used + 5000) / 4
    assert desk.cache.stats("acme").bytes < 0.6 * used


def test_it_works_with_encryption(make_desk, redis_url, redis_client):
    with Cache(redis_url, encryption_keys=[OLD]) as sealed:
        desk = make_desk(sealed).teach()
        assert not desk.runs_body(desk.served())
    assert not keys_holding(redis_client, "invoice")


def test_shadow_mode_measures_what_the_budget_would_earn(make_desk):
    desk = make_desk(shadow=True).teach(300)
    assert len(desk.runs) == 300
    report, stats = desk.report, desk.cache.stats("acme")
    assert (report.is_shadow, report.is_serving, report.wrong) == (True, True, 0)
    assert report.hits == report.audits == stats.shadow_hits == 300 - report.examples > 100
    assert stats.learned_hits == stats.semantic_hits == 0
    live = make_desk()
    assert not live.runs_body(live.served())
    assert live.runs_body("something else altogether")
    assert not live.report.is_shadow


def test_equal_answers_are_the_same_in_any_order_of_keys(make_desk):
    desk, flips = make_desk(), count()
    desk.answer = lambda q: dict([("topic", topic_of(q)), ("n", 1)][:: (-1) ** next(flips)])
    assert desk.teach().route(desk.served("travel")) == {"topic": "travel", "n": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 2}, "such as 0.02 for 2%"),
        ({"max_error": 0.0}, "from 0.01 to 0.25"),
        ({"max_error": float("nan")}, "max_error must be"),
        ({"same_answer": same_topic}, "also set max_error"),
        ({"max_error": 0.02, "same_answer": "equal"}, "must be a function"),
        ({"max_error": 0.02, "max_judgements": -1}, "whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Semantic("question", embedder=WORDS, **options)
