"""Finds broken guarantees in a history. It imports nothing of the cache, and asks it nothing."""

import re
from collections import defaultdict
from itertools import pairwise

TAKEOVER_ALLOWANCE = 2
# Statistics and the fleet's own records outlive entries on purpose, but they must expire too.
RECORD = re.compile(
    r"\{\w+\}:(stats|minutes|recent)$|\{fleet\}:(tenants|due|versions|sweep|purged)$"
)


def check(history):
    """Return the findings of each check, by its name. A clean history has only empty lists."""
    checks = [unfinished, foreign, stale, late_takeovers, keys_left]
    if not history.faults:
        checks.append(repeated_runs)
    return {each.__name__: list(each(history)) for each in checks}


def unfinished(history):
    """Only the task `fail` may fail, and it must."""
    for call in history.calls:
        if call.state != ("FAILURE" if call.task == "fail" else "SUCCESS"):
            yield f"{call} did not end as its task does"


def foreign(history):
    runs = {run.id: run for run in history.runs}
    for call in history.calls:
        if call.state not in ("SUCCESS", "FAILURE"):
            continue
        run = runs.get((call.stamp or {}).get("run"))
        wanted = {"tenant": call.tenant, "task": call.task, "doc": call.doc, "run": run and run.id}
        if run is None or key(run) != key(call) or call.stamp != wanted:
            yield f"{call} got what {run} computed"


def stale(history):
    """A run that began before an invalidation was sent may have read what that invalidates."""
    runs, invalidations = {run.id: run for run in history.runs}, by_tenant(history)
    for call in history.calls:
        if run := runs.get((call.stamp or {}).get("run")):
            for each in invalidations[call.tenant]:
                is_between = each.returned and run.began < each.sent and each.returned < call.made
                if is_between and covers(each, call):
                    yield f"{call} got the value of {run} in spite of {each}"


def repeated_runs(history):
    """A second run needs the first one's lifetime to be over, or an invalidation in between."""
    invalidations = by_tenant(history)
    for runs in runs_by_key(history).values():
        for first, second in pairwise(runs):
            if first.ended is not None and second.began >= first.ended + first.lifetime:
                continue
            start = min(first.entered, second.entered)
            if not any(
                covers(each, first) and each.sent <= second.began and start <= (each.returned or 0)
                for each in invalidations[first.tenant]
            ):
                yield f"{second} repeated {first}"


def late_takeovers(history):
    for fault, seconds in takeovers(history):
        if seconds > history.lease + TAKEOVER_ALLOWANCE:
            yield f"{fault} was taken over after {seconds:.2f} s"


def takeovers(history):
    """Each fault that hit a leader, with the seconds until the next run of its key."""
    runs, by_key = {run.id: run for run in history.runs}, runs_by_key(history)
    for fault in history.faults:
        if fault.victim:
            later = (run.began for run in by_key[key(runs[fault.victim])] if run.id != fault.victim)
            yield fault, min(later, default=float("inf")) - fault.at


def keys_left(history):
    for name, ttl in history.keys.items():
        if ttl < 0 or not RECORD.search(name):
            yield f"{name} is left, with the TTL {ttl}"


def key(call_or_run):
    return call_or_run.tenant, call_or_run.task, call_or_run.doc


def covers(invalidation, call):
    return invalidation.task in (None, call.task) and invalidation.doc in (None, call.doc)


def by_tenant(history):
    invalidations = defaultdict(list)
    for each in history.invalidations:
        invalidations[each.tenant].append(each)
    return invalidations


def runs_by_key(history):
    runs = defaultdict(list)
    for run in sorted(history.runs, key=lambda run: run.began):
        runs[key(run)].append(run)
    return runs
