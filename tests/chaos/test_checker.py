"""The checker passes a right history, and finds each kind of fault that is planted in it."""

import pytest

from tests.chaos import checker
from tests.chaos.history import Call, Fault, History, Invalidation, Run


def add_run(history, id, began, *, tenant="acme", task="slow", doc=1, ended=None):
    ended = began + 1 if ended is None else ended or None
    history.runs.append(Run(id, tenant, task, doc, began - 0.1, began, 1, "worker", ended, 15))


def add_call(history, made, run_id, *, tenant="acme", task="slow", doc=1, state="SUCCESS"):
    [run] = [run for run in history.runs if run.id == run_id]
    stamp = {"tenant": run.tenant, "task": run.task, "doc": run.doc, "run": run.id}
    history.calls.append(Call(f"at {made}", "delay", tenant, task, doc, made, state, stamp))
    return history.calls[-1]


@pytest.fixture
def history():
    """A run, an invalidation at 10, a second run, and a third when that has expired."""
    history = History(lease=2, keys={"app:v1:{ab}:stats": 900, "app:v1:{fleet}:sweep": 900})
    for id, began in [("first", 1), ("second", 11), ("third", 28)]:
        add_run(history, id, began)
        add_call(history, began - 0.5, id)
    add_run(history, "other tenant's", 1, tenant="globex")
    add_run(history, "other doc's", 1, doc=2)
    add_run(history, "other task's", 1, task="fail")
    history.invalidations.append(Invalidation("acme", "slow", 1, sent=10, returned=10.2))
    add_call(history, 10.1, "first")  # made before the invalidation returned
    add_call(history, 12, "other tenant's", tenant="globex")
    add_call(history, 12, "other doc's", doc=2)
    add_call(history, 0.5, "other task's", task="fail", state="FAILURE")
    return history


def found(history):
    return {name: len(findings) for name, findings in checker.check(history).items() if findings}


def test_a_right_history_has_no_findings(history):
    assert found(history) == {}


@pytest.mark.parametrize("state", ["PENDING", "STARTED", "RETRY", "REVOKED", "FAILURE"])
def test_a_call_that_did_not_get_its_value_is_found(history, state):
    history.calls[0].state = state

    assert found(history) == {"unfinished": 1}


@pytest.mark.parametrize("run", ["other tenant's", "other doc's", "other task's"])
def test_a_value_of_another_call_is_found(history, run):
    add_call(history, 5, run)

    assert found(history) == {"foreign": 1}


def test_an_error_of_another_tenant_is_found(history):
    add_call(history, 5, "other task's", tenant="globex", task="fail", state="FAILURE")

    assert found(history) == {"foreign": 1}


@pytest.mark.parametrize("change", [{"run": "unknown"}, {"run": "other doc's"}, {"doc": 2}])
def test_a_value_that_its_run_did_not_make_is_found(history, change):
    history.calls[0].stamp |= change

    assert found(history) == {"foreign": 1}


@pytest.mark.parametrize(("task", "doc"), [("slow", 1), ("slow", None), (None, None)])
@pytest.mark.parametrize("ended", [2, 10.5], ids=["stored", "still running"])
def test_a_value_from_before_an_invalidation_is_found(history, task, doc, ended):
    del history.calls[5]  # wider scopes cover the other doc too
    history.runs[0].ended = ended
    history.invalidations[0].task, history.invalidations[0].doc = task, doc
    add_call(history, 10.3, "first")

    assert found(history) == {"stale": 1}


def test_an_invalidation_that_raised_promises_nothing(history):
    history.faults.append(Fault("freeze_cache", 9))
    history.invalidations[0].returned = None
    add_call(history, 10.3, "first")

    assert found(history) == {}


@pytest.mark.parametrize("began", [28.5, 40], ids=["beside the leader", "within the lifetime"])
def test_a_needless_run_is_found_only_where_no_fault_excuses_it(history, began):
    add_run(history, "needless", began)
    assert found(history) == {"repeated_runs": 1}

    history.faults.append(Fault("flush_cache", 28.2))
    assert found(history) == {}


@pytest.mark.parametrize("change", [{"tenant": "globex"}, {"doc": 2}, {"task": "quick"}])
def test_an_invalidation_of_something_else_excuses_no_run(history, change):
    del history.calls[4:6]
    vars(history.invalidations[0]).update(change)

    assert found(history) == {"repeated_runs": 1}


@pytest.mark.parametrize(("after", "findings"), [(3.9, 0), (4.1, 1), (None, 1)])
def test_a_late_or_missing_takeover_is_found(history, after, findings):
    add_run(history, "victim", 50, task="stuck", ended=False)
    history.faults.append(Fault("kill_child", 51, "victim"))
    if after:
        add_run(history, "successor", 51 + after, task="stuck")

    assert found(history) == ({"late_takeovers": 1} if findings else {})


@pytest.mark.parametrize(
    ("name", "ttl"),
    [
        ("{ab}:t:cd", 30),
        ("{ab}:book", 30),
        ("{fleet}:claims", 9),
        ("waiting:due", -1),
        ("{ab}:stats", -1),
    ],
)
def test_a_key_that_is_left_is_found(history, name, ttl):
    history.keys[f"app:v1:{name}"] = ttl

    assert found(history) == {"keys_left": 1}
