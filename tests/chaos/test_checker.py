"""The checker passes a right history, and finds each kind of fault that is planted in it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import checker, report
from tests.chaos.history import Delivery, Fault, Herd, History
from tests.chaos.planting import ACME, add_call, add_run, found, invalidate


def test_right_histories_have_no_findings(history):
    assert found(history) == {}


def test_the_checker_imports_nothing_of_the_cache():
    code = "import sys, tests.chaos.checker; sys.exit('cache_middleware' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_a_saved_history_is_the_same(history, tmp_path):
    history.faults.append(Fault("flush_cache", 3))
    history.save(tmp_path / "history.json")

    assert History.load(tmp_path / "history.json") == history


def test_the_docs_have_the_rows_that_a_run_prints(history):
    def labels(text):
        return [line.split("|")[1] for line in text.splitlines() if line.startswith("| ")]

    findings = checker.check(history)
    printed = labels(report.table(history, findings, "Seed 1"))
    page = (Path(__file__).parents[2] / "docs/guarantees.md").read_text()

    assert findings.keys() == report.FINDINGS.keys()
    assert labels(page.partition("## The chaos run")[2])[-len(printed) + 1 :] == [
        label for label in printed if label != " --- "
    ]


@pytest.mark.parametrize("state", ["PENDING", "STARTED", "RETRY", "REVOKED", "FAILURE"])
def test_a_call_that_did_not_get_its_value_is_found(history, state):
    history.calls[0].state = state

    assert found(history) == {"unfinished": 1}


@pytest.mark.parametrize("error", ["CancelledError", "CacheUnavailableError", "TimeLimitExceeded"])
def test_an_error_that_no_run_of_the_call_met_is_found(history, error):
    add_run(history, "another's", 50, doc=9, call="another", error="SoftTimeLimitExceeded")
    vars(history.calls[0]).update(state="FAILURE", got=None, error=error)
    assert found(history) == {"unfinished": 1}

    history.runs[-1].call = history.calls[0].id
    assert found(history) == ({} if error == "TimeLimitExceeded" else {"unfinished": 1})


@pytest.mark.parametrize(("way", "findings"), [("delay", {}), ("direct", {"unfinished": 1})])
def test_only_celerys_backend_may_change_the_class_of_an_error(empty, way, findings):
    add_run(empty, "429", 1, error="RateLimitError")
    add_call(empty, 0.5, "429", way=way, error="OpenAIError: 429")

    assert found(empty) == findings


def test_a_nested_call_may_be_lost_only_with_its_reader(nested):
    vars(nested.calls[1]).update(state="LOST", got=None)
    nested.faults.append(Fault("kill_child", 5.5))
    assert found(nested) == {"unfinished": 1}

    nested.runs[2].ended = None
    assert found(nested) == {}


@pytest.mark.parametrize("run", ["other tenant's", "other user's", "other doc's", "other task's"])
def test_a_value_of_another_call_is_found(history, run):
    add_call(history, 5, run, **ACME)

    assert found(history) == {"foreign": 1}


def test_an_error_of_another_tenant_is_found(history):
    add_call(history, 3, "failed", tenant="globex")

    assert found(history) == {"foreign": 1}


@pytest.mark.parametrize("got", ["unknown", None])
def test_a_value_that_no_run_made_is_found(history, got):
    history.calls[0].got = got

    assert found(history) == {"foreign": 1}


@pytest.mark.parametrize(
    ("task", "caller", "is_foreign"),
    [
        ("handbook", {"user": "bob"}, False),
        ("handbook", {"tenant": "globex"}, True),
        ("public", {"tenant": "globex", "user": "bob"}, False),
        ("slow", {"user": None}, True),
    ],
)
def test_a_value_is_shared_only_within_its_scope(empty, task, caller, is_foreign):
    add_run(empty, "ann's", 1, task, user="ann")
    add_call(empty, 3, "ann's", **caller)

    assert found(empty) == ({"foreign": 1} if is_foreign else {})


@pytest.mark.parametrize(
    ("task", "caller"), [("handbook", {"user": "bob"}), ("public", {"tenant": "globex"})]
)
def test_a_shared_value_that_was_made_from_a_private_one_is_found(empty, task, caller):
    add_run(empty, "private", 1, user="ann")
    add_run(empty, "shared", 3, task, reads=["private"], user="ann")
    add_call(empty, 5, "shared")
    assert found(empty) == {}

    add_call(empty, 6, "shared", **caller)
    assert found(empty) == {"foreign": 1}


@pytest.mark.parametrize(
    "scope", [{"task": "slow", "doc": 1}, {"task": "slow"}, {"tag": "doc"}, {"user": "ann"}, {}]
)
@pytest.mark.parametrize("seconds", [1, 9.5], ids=["stored", "still running"])
def test_a_value_from_before_an_invalidation_is_found(empty, scope, seconds):
    add_run(empty, "old", 1, seconds=seconds, user="ann")
    invalidate(empty, 10, **scope)
    add_call(empty, 10.3, "old")

    assert found(empty) == {"stale": 1}


@pytest.mark.parametrize(
    "scope", [{"tenant": "globex"}, {"task": "quick"}, {"doc": 2}, {"tag": "x"}, {"user": "bob"}]
)
def test_an_invalidation_of_something_else_ends_nothing(empty, scope):
    add_run(empty, "old", 1, user="ann")
    invalidate(empty, 5, **scope)
    add_call(empty, 6, "old")
    assert found(empty) == {}

    add_run(empty, "needless", 7, user="ann")
    assert found(empty) == {"repeated_runs": 1}


@pytest.mark.parametrize(
    ("tenant", "scope", "is_stale"),
    [
        ("globex", {"tag": "doc"}, True),
        ("acme", {"user": "ann"}, True),
        ("globex", {"user": "ann"}, False),
        ("acme", {}, False),
    ],
)
def test_a_global_entry_goes_by_any_tenants_tag_or_with_its_user(empty, tenant, scope, is_stale):
    add_run(empty, "old", 1, "public", user="ann")
    invalidate(empty, 5, tenant, **scope)
    add_call(empty, 6, "old")

    assert found(empty) == ({"stale": 1} if is_stale else {})


def test_an_invalidation_that_raised_promises_nothing(history):
    history.faults.append(Fault("freeze_cache", 9))
    history.invalidations[0].returned = None
    add_call(history, 10.3, "first")

    assert found(history) == {}


def test_the_step_after_a_write_must_see_it(empty):
    add_run(empty, "old", 1)
    invalidate(empty, 5, tag="doc", write="write")
    step = add_call(empty, 4, "old")
    assert found(empty) == {}

    step.after = "write"
    assert found(empty) == {"stale": 1}


@pytest.mark.parametrize("scope", [{"task": "slow", "doc": 1}, {"tag": "doc"}, {"tag": "topic"}])
def test_a_value_is_stale_if_anything_that_it_was_made_from_is(nested, scope):
    assert found(nested) == {}

    invalidate(nested, 7, **scope)
    assert found(nested) == {"stale": 1}


def test_a_value_that_has_outlived_its_source_is_found(nested):
    add_call(nested, 17, "outer")
    assert found(nested) == {}

    add_call(nested, 17.2, "outer")
    assert found(nested) == {"expired": 1}


def test_a_stored_value_that_was_made_from_an_uncached_one_is_found(nested):
    nested.runs[1].is_bypassed = True
    nested.calls[1].made = 3  # the read that it answered

    assert found(nested) == {"expired": 1}


@pytest.mark.parametrize(
    ("task", "error", "lasts"),
    [("slow", None, 15), ("slow", "KeyError", 0), ("missing", "KeyError", 3), ("rate", None, 2)],
)
def test_a_value_or_error_past_its_lifetime_is_found(empty, task, error, lasts):
    add_run(empty, "old", 1, task, error=error)
    add_call(empty, 2.05 + lasts, "old")
    assert found(empty) == {}

    add_call(empty, 2.15 + lasts, "old")
    assert found(empty) == {"expired": 1}


def test_a_lifetime_may_begin_when_a_frozen_server_goes_on(empty):
    add_run(empty, "old", 1)
    empty.faults.append(Fault("freeze_cache", 2.05, over=4))
    add_call(empty, 19, "old")
    assert found(empty) == {}

    add_call(empty, 20, "old")
    assert found(empty) == {"expired": 1}


def test_a_stale_answer_past_its_window_is_found(stale_answer):
    add_call(stale_answer, 14.2, "old")

    assert found(stale_answer) == {"expired": 1}


@pytest.mark.parametrize("scope", [{"tag": "doc"}, {}], ids=["invalidation", "purge"])
def test_a_stale_answer_after_an_invalidation_is_found(stale_answer, scope):
    invalidate(stale_answer, 7, **scope)
    add_call(stale_answer, 8, "old")

    assert found(stale_answer) == {"stale": 1}


@pytest.mark.parametrize(
    ("redelivered", "findings"), [("", 1), ("of another canvas", 1), ("first", 0), ("second", 0)]
)
def test_a_step_that_ran_twice_is_found_unless_the_broker_repeated_it(empty, redelivered, findings):
    add_run(empty, "run", 1)
    for id, canvas in [("first", "a"), ("second", "a"), ("of another canvas", "b")]:
        add_call(empty, 0.5, "run", id=id, canvas=canvas)
        empty.deliveries.append(Delivery(id, is_final=True))
    empty.deliveries += [Delivery(redelivered, True), Delivery("second", is_final=True)]

    assert found(empty) == ({"steps_twice": 1} if findings else {})


@pytest.mark.parametrize(("hangs", "bound"), [(False, 8), (True, 13)])
def test_a_slow_herd_is_found(empty, hangs, bound):
    empty.herds = [Herd("slow", 3, bound - 0.1, hangs), Herd("slow", 3, bound + 0.1, hangs)]

    assert found(empty) == {"slow_herds": 1}


def test_a_herd_is_allowed_only_the_part_of_a_freeze_that_it_has_met(empty):
    empty.faults.append(Fault("freeze_cache", 19, over=25))
    empty.herds = [Herd("slow", 3, seconds, ended=20) for seconds in (8.9, 9.1)]

    assert found(empty) == {"slow_herds": 1}


@pytest.mark.parametrize(("after", "findings"), [(3.9, 0), (4.1, 1), (None, 1)])
def test_a_late_or_missing_takeover_is_found(history, after, findings):
    add_run(history, "victim", 50, "stuck", seconds=None)
    history.faults.append(Fault("kill_child", 51, "victim"))
    if after:
        add_run(history, "successor", 51 + after, "stuck")

    assert found(history) == ({"late_takeovers": 1} if findings else {})


@pytest.mark.parametrize(
    ("name", "ttl"),
    [
        ("{ab}:t:cd", 30),
        ("{ab}:book", 30),
        ("{fleet}:claims", 9),
        ("{fleet}:crashes:ab", 900),
        ("waiting:due", -1),
        ("{ab}:stats", -1),
    ],
)
def test_a_key_that_is_left_is_found(history, name, ttl):
    history.keys[f"app:v1:{name}"] = ttl

    assert found(history) == {"keys_left": 1}
