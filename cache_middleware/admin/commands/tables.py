"""How the reports of the reading commands look as text."""

from collections.abc import Mapping
from typing import Any

from cache_middleware.admin import formats
from cache_middleware.admin.commands.output import (
    TASK,
    TENANT,
    Column,
    figure,
    print_fields,
    print_table,
    say,
)

Report = Mapping[str, Any]

_CALLS = figure("Calls", "calls")
_OUTCOMES = [
    figure("Hits", "hits"),
    figure("Semantic", "semantic_hits"),
    figure("Shared", "shared"),
    figure("Stale", "stale"),
    figure("Misses", "misses"),
    figure("Uncached", "uncached"),
]
_SAVINGS = [
    figure("Hit rate", "hit_rate", formats.percent),
    figure("Saved", "seconds_saved", formats.duration),
    figure("Tokens", "tokens_saved"),
]
_KIND = Column("Kind", lambda row: row.get("kind", ""))
_EXTRAS = [figure("Renewals", "renewals"), figure("Remembered errors", "remembered_errors")]
_STORAGE = [
    figure("Entries", "entries"),
    figure("Stored", "bytes", formats.size),
    figure("Quota", "quota_used", formats.percent),
    figure("Evicted", "evictions"),
]


def print_stats(report: Report) -> None:
    total, tasks, shared = report["total"], report["tasks"], report["global"]
    if not (report["tenants"] or shared):
        say("No call is on record. If there should be one, try `celery cache doctor`.")
        return
    money = figure(total["currency"] or "Money", "money_saved", formats.money)
    columns = [TASK, _KIND, _CALLS, *_OUTCOMES, *_SAVINGS, money, *_EXTRAS]
    has_news = {  # the columns that are left out while they have nothing to say
        "Kind": any(row["kind"] != "task" for row in tasks),
        "Stale": total["stale"],
        "Renewals": total["renewals"],
        "Remembered errors": total["remembered_errors"],
    }
    columns = [column for column in columns if has_news.get(column.title, True)]
    print_table(columns, [*tasks, {"task": "All tasks", **total}])
    figures = [_CALLS, *_SAVINGS, money, *_STORAGE]
    if report["tenants"]:
        say()
        print_table([TENANT, *figures], report["tenants"])
        _say_left_out(report["tenant_count"] - len(report["tenants"]))
    if shared:
        say()
        print_table([Column("Scope", lambda _: "global"), *figures], [shared])
    for row in report["learning"]:
        say()
        _print_learning(row)
    for row in report["never_hit"]:
        say()
        say(f"{row['task']} has missed {formats.count(row['misses'])} times. {row['advice']}.")
    for row in report["uncached"]:
        calls = formats.counted(row["calls"], "call", "calls")
        say()
        say(f"{calls} of {row['task']} ran uncached: {row['advice']}.")


def _print_learning(row: dict[str, Any]) -> None:
    audits = formats.counted(row["audits"], "audit", "audits")
    error = row["audits"] and (
        f"{formats.percent(row['error'])} of {audits} ({formats.interval(row['interval'])})"
    )
    print_fields(
        {
            "Learning": f"{formats.learning_state(row)}: {row['reason']}",
            "Task": row["task"],
            "Tenant": TENANT.cell(row),
            "Would-be hits" if row["is_shadow"] else "Learned hits": formats.count(row["hits"]),
            "Wrong": error or "no audit yet",
            "Budget": f"{100 * row['max_error']:g}%",
            "Judgements": formats.count(row["judgements"]) if row["judgements"] else None,
        }
    )


def print_flights(report: Report) -> None:
    if report["flights"]:
        _print_flights(report)
    else:
        say("No flight is running.")
    if calls := sum((report["waiting"] or {}).values()):
        waiting = formats.counted(calls, "call waits", "calls wait")
        say(f"{waiting} outside the queues: see `celery cache waiting`.")


def _print_flights(report: Report) -> None:
    columns = [
        TASK,
        TENANT,
        figure("Followers", "followers"),
        figure("Running", "started", lambda started: formats.duration(report["now"] - started)),
        Column("State", lambda row: "waits to retry" if row["is_backing_off"] else "running"),
        Column("Leader", lambda row: row["leader"] or "a direct call"),
    ]
    print_table(columns, report["flights"])
    _say_left_out(report["flight_count"] - len(report["flights"]))


def print_matches(report: Report) -> None:
    if not report["matches"]:
        say("No such match is on record.")
    for row in report["matches"]:
        decision = f"{formats.MATCHES[row['kind']]} {formats.ago(report['now'] - row['at'])}"
        print_fields(
            {
                "Decision": f"{decision}, at {row['similarity']:.3f}: {row['reason']}",
                "Tenant": TENANT.cell(row),
                "Task": row["task"],
                "Asked": row["text"],
                "Its answer": row["answer"],
                "Stored": row["stored_text"],
                "Stored answer": row["stored_answer"],
                "Key": row["key"],
                "Match": row["match"],
            }
        )
        say()


def print_explanation(report: Report) -> None:
    similarity = report["similarity"]
    print_fields(
        {
            "Outcome": report["outcome"],
            "Reason": report["reason"],
            "Made from": formats.dependencies(report["depends_on"] or {}) or None,
            "Nearest": report["text"],
            "Score": None if similarity is None else f"{similarity:.3f}",
            "Key": report["key"],
        }
    )


def _say_left_out(rows: int) -> None:
    if rows:
        say(f"... and {formats.count(rows)} more: raise --limit.")
