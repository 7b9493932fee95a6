"""In a history without faults, the checker also finds each needless run, wait and error."""

import pytest

from tests.chaos.history import Fault
from tests.chaos.planting import add_call, add_run, found


def test_a_second_renewal_is_found(stale_answer):
    add_run(stale_answer, "second renewal", 5.5, "news")

    assert found(stale_answer) == {"repeated_runs": 1}


def test_a_missing_renewal_is_found(stale_answer):
    del stale_answer.runs[1]

    assert found(stale_answer) == {"unrenewed": 1}


def test_a_renewal_that_was_lost_with_its_caller_is_due_again_after_a_second(stale_answer):
    del stale_answer.runs[1]
    vars(add_call(stale_answer, 4.9, "old", way="async")).update(state="CANCELLED", got=None)
    assert found(stale_answer) == {}

    add_call(stale_answer, 6.5, "old")
    assert found(stale_answer) == {"unrenewed": 1}


def test_a_call_that_waited_beside_a_stale_value_is_found(stale_answer):
    add_run(stale_answer, "waited for", 8, "news", call="at 7.9")
    add_call(stale_answer, 7.9, "waited for")

    assert found(stale_answer) == {"stale_unused": 1}


@pytest.mark.parametrize(
    ("made", "got", "findings"),
    [
        (6, "old", {}),
        (6, "failed", {"stale_unused": 1}),
        (14.2, "old", {"expired": 1}),
        (14.2, "failed", {}),
    ],
)
def test_a_failed_run_is_answered_with_the_old_value_within_its_window(empty, made, got, findings):
    add_run(empty, "old", 1, "rate")
    add_run(empty, "failed", made + 0.1, "rate", error="LookupError")
    add_call(empty, made, got, answered=made + 1.2)

    assert found(empty) == findings


def test_a_run_beside_a_remembered_error_is_found(history):
    add_run(history, "needless", 4, "missing")

    assert found(history) == {"repeated_runs": 1}


@pytest.mark.parametrize("began", [28.5, 40], ids=["beside the leader", "within the lifetime"])
def test_a_needless_run_is_found_only_where_no_fault_excuses_it(history, began):
    add_run(history, "needless", began)
    assert found(history) == {"repeated_runs": 1}

    history.faults.append(Fault("flush_cache", 28.2))
    assert found(history) == {}


def test_a_nested_call_runs_again_only_once_a_source_has_gone(nested):
    again = add_run(nested, "again", 12, "report", reads=["middle"])
    assert found(nested) == {"repeated_runs": 1}

    again.began = again.entered = 17
    assert found(nested) == {}


@pytest.mark.parametrize(("began", "findings"), [(10, {}), (20, {"repeated_runs": 1})])
def test_users_share_no_run_for_a_lifetime_after_one_has_read_private_data(empty, began, findings):
    add_run(empty, "private", 1, user="ann")
    add_run(empty, "made from it", 3, "handbook", reads=["private"], user="ann")
    for id, later in [("bob", 0), ("eve", 2)]:
        add_run(empty, id, began + later, "handbook", user=id)

    assert found(empty) == findings


@pytest.mark.parametrize(("error", "findings"), [("CancelledError", 0), ("RateLimitError", 2)])
def test_followers_run_side_by_side_only_if_their_leader_left_nothing(empty, error, findings):
    add_run(empty, "leader", 1, error=error)
    for follower in "abc":
        add_run(empty, follower, 2.2, entered=1.5)

    assert found(empty).get("repeated_runs", 0) == findings
