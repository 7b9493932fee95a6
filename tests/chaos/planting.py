"""Helpers that write a history, for the tests of the checker."""

from tests.chaos import checker
from tests.chaos.history import Call, Invalidation, Policy, Run

POLICIES = {
    **dict.fromkeys(["slow", "quick", "stuck", "summary", "report"], Policy(15)),
    "missing": Policy(15, error_ttl=3),
    "news": Policy(2, stale_while_refresh=10),
    "rate": Policy(2, stale_if_error=10),
    "handbook": Policy(15, "tenant"),
    "public": Policy(15, "global"),
}
ACME = {"tenant": "acme", "user": None, "task": "slow", "doc": 1}


def add_run(history, id, began, task="slow", *, reads=(), seconds=1, **fields):
    """It ends after a second, and the cache has done with it a tenth later."""
    policy, ended = POLICIES[task], seconds and began + seconds
    lifetime = policy.error_ttl if fields.get("error") else policy.ttl
    fields = ACME | {"task": task, "tags": [] if reads else ["doc"], "lifetime": lifetime} | fields
    times = {"entered": began - 0.1, "began": began, "ended": ended, "left": ended and ended + 0.1}
    history.runs.append(Run(id, **times | fields))
    for inner in reads:
        add_call(history, began + 0.01, inner, way="nested", reader=id)
    return history.runs[-1]


def add_call(history, made, got, **fields):
    """By default it is a call of the run's own key, and ends as the run did."""
    [run] = [run for run in history.runs if run.id == got]
    fields = {name: getattr(run, name) for name in ACME} | {"way": "delay"} | fields
    ending = {"state": "FAILURE" if run.error else "SUCCESS", "error": run.error, "got": got}
    ending["answered"] = max(made + 0.01, run.left or 0)
    history.calls.append(Call(**{"id": f"at {made}", "made": made} | ending | fields))
    return history.calls[-1]


def invalidate(history, sent, tenant="acme", **scope):
    history.invalidations.append(Invalidation(tenant, sent, sent + 0.2, **scope))


def found(history):
    return {name: len(findings) for name, findings in checker.check(history).items() if findings}
