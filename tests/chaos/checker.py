"""Finds broken guarantees in a history. It imports nothing of the cache, and asks it nothing."""

import re
from collections import Counter

from tests.chaos.lineage import NEVER, Lineage
from tests.chaos.sharing import Sharing

TAKEOVER_ALLOWANCE = 2
# Statistics and the fleet's own records outlive entries on purpose, but they must expire too.
RECORD = re.compile(
    r"\{\w+\}:(stats|minutes|recent)$|\{fleet\}:(tenants|due|versions|sweep|purged)$"
    r"|(\{fleet\}:reports|\{apps\})(:text)?$|:waiting:workers$"
)
_TIMED_OUT = ("SoftTimeLimitExceeded", "SystemExit")  # a hard limit first sends SIGTERM
# Celery's backend stores an error that it cannot pickle as the nearest base class that it can.
_AS_STORED = {"RateLimitError": "OpenAIError"}


def check(history):
    """Return the findings of each check, by its name. A clean history has only empty lists."""
    lineage = Lineage(history)
    checks = [unfinished, foreign, stale, expired, late_takeovers]
    findings = {each.__name__: each(lineage) for each in checks}
    findings |= {each.__name__: each(history) for each in (steps_twice, slow_herds, keys_left)}
    if not (history.faults or history.cut_replies):
        sharing = Sharing(lineage)
        checks = [sharing.repeated_runs, sharing.stale_unused, sharing.unrenewed]
        findings |= {each.__name__: each() for each in checks}
    return {name: list(found) for name, found in findings.items()}


def unfinished(lineage):
    """A call ends as the run that it names did. Only its own run can cost it its time limit."""
    runs = lineage.history.runs
    timed_out = {run.call for run in runs if run.ended is None or run.error in _TIMED_OUT}
    for call in lineage.history.calls:
        run = lineage.runs.get(call.got)
        if call.state == "SUCCESS":
            is_right = not (run and run.error)
        elif call.state == "FAILURE" and run:
            is_in_place = call.way in ("direct", "async", "nested")
            error = run.error if is_in_place else _AS_STORED.get(run.error, run.error)
            is_right = error and error in (call.error or "")
        elif call.state == "FAILURE":
            is_right = "TimeLimitExceeded" in (call.error or "") and call.id in timed_out
        elif call.state == "LOST":
            is_right = lineage.runs[call.reader].ended is None and lineage.history.faults
        else:
            is_right = call.state == "CANCELLED"
        if not is_right:
            yield f"{call} did not end as {run or 'a run'} did"


def foreign(lineage):
    """A value is of the call's own key, and made from nothing that the caller may not see."""
    for call in lineage.history.calls:
        if (run := lineage.runs.get(call.got)) is None:
            if call.got or call.state == "SUCCESS":
                yield f"{call} got what no run computed"
        elif lineage.key(run) != lineage.key(call):
            yield f"{call} got what {run} computed"
        else:
            for source in lineage.sources(run.id):
                tenant, user, *_ = lineage.key(source)
                if tenant not in (None, call.tenant) or user not in (None, call.user):
                    yield f"{call} got {run}, which was made from the private {source}"
                    break


def stale(lineage):
    """A run that began before an invalidation was sent may have read what that invalidates."""
    written = {}
    for each in lineage.history.invalidations:
        if each.write:
            written[each.write] = min(written.get(each.write, NEVER), each.returned or each.sent)
    for call, run in lineage.answers():
        made = max(call.made, written.get(call.after, 0))
        missed = (
            f"{call} got {run}, made from {source}, in spite of {each}"
            for source in lineage.with_sources(run)
            for each in lineage.invalidations_of(source)
            if each.returned and source.began < each.sent and each.returned <= made
        )
        if finding := next(missed, None):
            yield finding


def expired(lineage):
    """A call that did not meet a run in flight gets it only within its lifetime and windows."""
    for call, run in lineage.answers():
        policy, age = lineage.policies[run.task], call.made - lineage.stored_by(run)
        if age <= 0:
            continue
        window = 0 if run.error else policy.stale_while_refresh
        if policy.stale_if_error and not run.error and _met_a_failure(lineage, call):
            window = max(window, policy.stale_if_error)
        if age > _lifetime(policy, run) + window:
            yield f"{call} got {run} after {age:.2f} s"
            continue
        for source in lineage.sources(run.id):
            lifetime = _lifetime(lineage.policies[source.task], source)
            if call.made > lineage.stored_by(source) + lifetime + window:
                yield f"{call} got {run}, which has outlived {source}"
                break


def _lifetime(policy, run):
    return 0 if run.is_bypassed else policy.error_ttl if run.error else policy.ttl


def _met_a_failure(lineage, call):
    return any(
        run.error and run.began < call.answered and lineage.stored_by(run) > call.made
        for run in lineage.runs_of(call)
    )


def steps_twice(history):
    """A canvas step may finish once more for each message of its canvas that the broker repeats."""
    canvases = {call.id: call.canvas for call in history.calls if call.canvas}
    canvases |= {canvas: canvas for canvas in canvases.values()}  # a chord's is its callback's id
    deliveries = [each for each in history.deliveries if each.call in canvases]
    repeated = Counter(canvases[each.call] for each in deliveries if each.is_redelivered)
    for id, count in Counter(each.call for each in deliveries if each.is_final).items():
        if count > 1 + repeated[canvases[id]]:
            yield f"step {id} of canvas {canvases[id]} finished {count} times"


def slow_herds(history):
    for herd in history.herds:
        if herd.cached > herd_bound(history, herd):
            yield f"{herd} took more than {herd_bound(history, herd):.2f} s"


def herd_bound(history, herd):
    """A leader that hangs looks alive until `max_wait`, and a frozen server until its timeout."""
    frozen = sum(
        max(0, min(fault.over, herd.ended) - max(fault.at, herd.ended - herd.cached))
        for fault in history.faults
        if fault.kind == "freeze_cache"
    )
    return 2 * herd.uncached + history.lease + (history.max_wait if herd.hangs else 0) + frozen


def late_takeovers(lineage):
    for fault, seconds in takeovers(lineage):
        if seconds > lineage.history.lease + TAKEOVER_ALLOWANCE:
            yield f"{fault} was taken over after {seconds:.2f} s"


def takeovers(lineage):
    """Each fault that hit a leader, with the seconds until the next run of its key."""
    for fault in lineage.history.faults:
        if victim := lineage.runs.get(fault.victim):
            later = (run.began for run in lineage.runs_of(victim) if run is not victim)
            yield fault, min(later, default=NEVER) - fault.at


def keys_left(history):
    for name, ttl in history.keys.items():
        # A call's count of crashes outlives it if the server misses, or forgets, its removal.
        is_record = RECORD.search(name) or (history.faults and "{fleet}:crashes:" in name)
        if ttl < 0 or not is_record:
            yield f"{name} is left, with the TTL {ttl}"
