"""Learning from free text, where `same_answer` says which answers agree."""

import random
import threading

import pytest

from cache_middleware import refresh
from tests.semantic.learning.desk import logged_rows, same_topic
from tests.semantic.topics import questions, topic_of


def chatty(question):
    return f"{topic_of(question)}: about {question}"


@pytest.fixture
def make_judged(make_desk):
    def make(same_answer=same_topic, **options):
        desk = make_desk(same_answer=same_answer, **options)
        desk.answer = chatty
        return desk

    return make


def test_free_text_is_learned_through_same_answer_also_after_its_entries_have_gone(make_judged):
    compared = []
    desk = make_judged(lambda a, b: compared.append(a) or same_topic(a, b)).teach(250)
    assert desk.route(desk.served("travel")).startswith("travel:")
    assert 100 < desk.report.judgements == len(compared) <= 2 * len(desk.runs)

    desk.cache.invalidate_task(desk.route)
    assert [desk.runs_body(desk.new()) for _ in range(3)] == [True] * 3
    assert desk.route(desk.served()).startswith("billing:")


def test_a_judge_delays_no_caller_and_its_time_comes_off_the_savings(make_judged):
    gate = threading.Event()
    desk = make_judged(lambda a, b: gate.wait(60) and same_topic(a, b)).teach(1)
    try:
        for question in questions(100, seed=1):
            desk.route(question)
        assert "fallen behind" in desk.route.explain(desk.new()).reason
    finally:
        gate.set()
    desk.settle()
    assert 0 < desk.report.judgements < desk.report.examples < 95, "the rest met a full queue"
    assert desk.cache.stats("acme").seconds_saved < 0


def test_nothing_is_served_that_could_not_be_audited(make_judged, audits, caplog):
    verdicts = [same_topic]
    desk = make_judged(lambda a, b: verdicts[0](a, b)).teach(250)
    question = desk.served()
    verdicts[0] = lambda a, b: "yes"
    with refresh():
        desk.runs_body(desk.new())
    assert "same_answer has failed" in desk.route.explain(question).reason
    assert "must return True or False, not str" in caplog.text
    assert desk.runs_body(desk.new())
    assert not desk.report.is_serving
    assert "same_answer has failed" in desk.report.reason
    verdicts[0] = same_topic
    assert desk.runs_body(desk.new())
    assert desk.served()
    assert desk.report.is_serving

    spent = desk.report.judgements
    capped = make_judged(max_judgements=spent + 5)
    audits(lambda: 0)
    capped.teach(30, seed=9)
    assert spent < capped.report.judgements <= spent + 5
    assert "max_judgements are spent" in capped.route.explain(question).reason
    assert (desk.report.is_serving, desk.report.reason) == (
        False,
        "today's max_judgements are spent",
    )


def test_the_report_says_that_free_text_needs_same_answer(make_desk):
    desk = make_desk()
    desk.answer = chatty
    assert "free text needs same_answer" in desk.teach(5).report.reason


def test_workers_and_versions_share_one_cap_on_judgements(make_judged):
    gate, compared = threading.Event(), []

    def same_answer(a, b):
        compared.append(a)
        return gate.wait(60) and same_topic(a, b)

    desks = [make_judged(same_answer, max_judgements=12, version=n) for n in (1, 1, 1, 2)]
    desks[0].teach(1), desks[-1].teach(1)
    try:
        for desk, question in zip(desks * 8, questions(32, seed=1), strict=True):
            desk.route(question)
    finally:
        gate.set()
    desk.settle()
    assert len(compared) == desk.report.judgements == 12


@pytest.mark.parametrize("is_down", [True, False], ids=["judge is down", "entries have gone"])
def test_equal_answers_are_no_evidence_while_unequal_ones_cannot_be_judged(
    make_desk, redis_client, is_down
):
    def same_answer(a, b):
        raise ConnectionError

    desk = make_desk(same_answer=same_answer)
    rng = random.Random(0)
    desk.answer = lambda question: topic_of(question) if rng.random() < 0.7 else question
    for seed in range(80):
        desk.teach(1, seed)
        if not is_down:
            desk.cache.invalidate_task(desk.route)
    assert desk.report.examples > 15
    assert not logged_rows(redis_client, of_evidence=True)
