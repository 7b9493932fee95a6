"""What a call would get now, and why."""

from typing import NamedTuple

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.outcomes import Outcome, Uncached
from cache_middleware.core.reasons import describe
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.callers import Call
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.keys.arrivals import differences
from cache_middleware.store.changes import read_changes
from cache_middleware.store.entries import Entry, inspect_call
from cache_middleware.store.values import Source


class Explanation(NamedTuple):
    outcome: Outcome
    reason: str
    key: str | None = None
    similarity: float | None = None  # to the nearest stored text, for a semantic task
    text: str | None = None  # that text
    depends_on: dict[str, int] | None = None  # how many calls of each task its entry was made from
    changing: list[str] | None = None  # what differs from call to call, if its task never hits

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


def explain(pipeline: Pipeline, call: Call) -> Explanation:
    """It changes nothing. Raises TypeError as the call would."""
    pipeline.plan.parameters.bind(call.args, call.kwargs)
    parts = [_explain_single(pipeline, single) for single in pipeline.single_calls(call)]
    if len(parts) == 1:
        return parts[0]
    if not parts:
        return _uncached(Uncached("bad_argument", "`each` needs a list that is not empty"))
    hits = [part for part in parts if part.outcome is Outcome.HIT]
    first = next((part for part in parts if part.outcome is not Outcome.HIT), parts[0])
    which = "the first" if len(hits) == len(parts) else "the first of the others"
    reason = f"{len(hits)} of its {len(parts)} items are stored. Of {which}: {first.reason}"
    return Explanation(first.outcome, reason)


def _explain_single(pipeline: Pipeline, call: Call, marker: Source | None = None) -> Explanation:
    if pipeline.host.settings.address is None:
        return _uncached(Uncached("no_server"))
    admitted = pipeline.admit(call, marker)
    if isinstance(admitted, Uncached):
        return _uncached(admitted)
    if obstacle := pipeline.obstacle():
        return _uncached(obstacle)
    try:
        return _explain_key(pipeline, call, admitted)
    except CacheUnavailableError as error:
        return _uncached(Uncached("unavailable", str(error)))


def _uncached(why: Uncached) -> Explanation:
    return Explanation(Outcome.UNCACHED, describe(*why))


def _explain_key(pipeline: Pipeline, call: Call, admitted: Admitted) -> Explanation:
    key = admitted.key
    entry, followers, other_variants = inspect_call(pipeline.host.store, key)
    if call.mode == "refresh":
        return Explanation(Outcome.MISS, "it is inside `with refresh()`", key.call)
    if pipeline.plan.is_shadow:
        return _explain_meaning(pipeline, admitted, "in shadow mode the body always runs")
    if entry and entry.kind == "private":
        return _explain_single(pipeline, call, Source.of(pipeline.host.store, key, entry.serial))
    if entry:
        return _explain_entry(entry)._replace(key=key.call)
    if followers is not None:
        reason = f"an equal call is running, with {followers} waiting"
        return Explanation(Outcome.SHARED, reason, key.call)
    if not pipeline.plan.policy.ttl:
        reason = "no equal call is running, and SingleFlight stores nothing"
    elif other_variants:
        parts = min((differences(key.variant, other) for other in other_variants), key=len)
        reason = f"it is stored only under another {' and another '.join(parts)}"
    else:
        reason = "no equal call is stored or running"
    found = _explain_meaning(pipeline, admitted, reason)
    if found.outcome is Outcome.MISS and (changes := read_changes(pipeline.host.store, key)):
        return found._replace(reason=f"{found.reason}. {changes.advice}", changing=changes.parts)
    return found


def _explain_entry(entry: Entry) -> Explanation:
    if entry.seconds_left <= 0:
        outcome = Outcome.STALE
        reason = (
            f"its entry expired {-entry.seconds_left:.0f} s ago, and answers while it is renewed"
        )
    else:
        what = "remembered error" if entry.kind else "entry"
        outcome, reason = Outcome.HIT, f"its {what} has {entry.seconds_left:.0f} s left"
    if entry.depends_on:
        reason += f", and depends on {', '.join(entry.depends_on)}"
    return Explanation(outcome, reason, depends_on=dict(entry.depends_on) or None)


def _explain_meaning(pipeline: Pipeline, admitted: Admitted, why_not_exact: str) -> Explanation:
    key = admitted.key
    if pipeline.semantic is None:
        return Explanation(Outcome.MISS, why_not_exact, key.call)
    decision = pipeline.semantic.explain(admitted.audience.tenant, admitted.passed, key)
    if isinstance(decision, str):
        return Explanation(Outcome.MISS, f"{why_not_exact}, and {decision}", key.call)
    if not decision.is_served:
        outcome, lead = Outcome.MISS, f"{why_not_exact}, and the nearest stored text is refused"
    elif pipeline.plan.is_shadow:
        outcome, lead = Outcome.MISS, f"{why_not_exact}, but a stored text matches"
    else:
        outcome, lead = Outcome.SEMANTIC_HIT, "a stored text matches"
    _, text, similarity, _ = decision.candidate
    reason = f"{lead} at {similarity:.3f}: {decision.reason}"
    return Explanation(outcome, reason, key.call, similarity, text)
