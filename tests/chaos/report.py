"""What a run has covered and found, as the rows of the table in docs/guarantees.md."""

import statistics
from collections import Counter

from tests.chaos import checker
from tests.chaos.lineage import NEVER, Lineage

FINDINGS = {
    "unfinished": "Calls lost, or failed by the cache",
    "foreign": "Values of another call, tenant or user",
    "stale": "Values from before an invalidation or a write",
    "expired": "Values past their lifetime, window or source",
    "steps_twice": "Canvas steps that ran twice",
    "slow_herds": "Herds over their bound",
    "late_takeovers": "Late takeovers",
    "repeated_runs": "Needless runs and renewals",
    "stale_unused": "Waits or errors beside a usable stale value",
    "unrenewed": "Stale entries not renewed",
    "keys_left": "Keys left after expiry and a sweep",
}


def mix(history):
    for kind, names in [
        ("Calls", (call.way for call in history.calls)),
        ("Faults", (fault.kind for fault in history.faults)),
    ]:
        counts = ", ".join(f"{n} {name}" for name, n in sorted(Counter(names).items()))
        yield f"{kind}: {counts or 'none'}"


def table(history, findings, title):
    rows = {'`make chaos ARGS="--seed N"`': title, "---": "---", **figures(history)}
    for name, label in FINDINGS.items():
        rows[label] = f"{len(findings[name]):,}" if name in findings else "not checked"
    return "\n".join(f"| {label} | {value} |" for label, value in rows.items())


def figures(history):
    lineage, invalidations = Lineage(history), history.invalidations
    hits = [(call, run) for call, run in lineage.answers() if call.made > (run.left or NEVER)]
    takeovers = [seconds for _, seconds in checker.takeovers(lineage)]
    shares = [each.cached / checker.herd_bound(history, each) for each in history.herds]

    def counts(*groups):
        return " / ".join(f"{sum(map(bool, group)):,}" for group in groups)

    return {
        "Calls / nested / cancelled": counts(
            history.calls,
            (call.reader for call in history.calls),
            (call.state == "CANCELLED" for call in history.calls),
        ),
        "Runs / killed": counts(history.runs, (run.ended is None for run in history.runs)),
        "Hits / stale / remembered errors / made from other calls": counts(
            hits,
            (not run.error and call.made > run.left + run.lifetime for call, run in hits),
            (run.error for _, run in hits),
            (lineage.sources(run.id) for _, run in hits),
        ),
        "Invalidations / by writes / that raised": counts(
            invalidations,
            (each.write for each in invalidations),
            (each.returned is None for each in invalidations),
        ),
        "Faults / cut replies": f"{len(history.faults):,} / {history.cut_replies:,}",
        f"Takeovers of a {history.lease} s lease / median / longest": (
            f"{len(takeovers)} / {statistics.median(takeovers):.2f} s / {max(takeovers):.2f} s"
            if takeovers
            else "0"
        ),
        "Timed herds / the slowest, as a share of its bound": (
            f"{len(shares)} / {max(shares, default=0):.0%}"
        ),
    }
