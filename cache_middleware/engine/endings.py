"""Decides who may get what a leader's run has produced, and for how long."""

from typing import Any, NamedTuple

from cache_middleware.core.codec import EncodingError
from cache_middleware.core.outcomes import Uncached
from cache_middleware.core.replies import is_cut_off
from cache_middleware.engine.admission import Admitted
from cache_middleware.engine.callers import Caller
from cache_middleware.engine.plan import OptionError, Plan, guarded
from cache_middleware.store.leases import Ending
from cache_middleware.store.runs import Audience, Run


class Decision(NamedTuple):
    ending: Ending
    problem: Uncached | None = None  # why a result that the policy would keep is not stored
    private: Ending | None = None  # what to store under the caller's private key instead


_NOTHING_TO_SHARE = Ending(kind="rerun")


def decide(
    plan: Plan,
    admitted: Admitted,
    caller: Caller,
    own: Audience,
    run: Run,
    value: Any,
    error: BaseException | None,
) -> Decision:
    """`own` is the caller's tenant and user."""
    policy = plan.policy
    if fate := caller.own_fate(error):
        return Decision(Ending(kind=fate))
    try:
        # If what `vary` watches has changed during the run, the value belongs to neither state.
        if policy.vary and plan.variant(admitted.passed, admitted.arrivals) != admitted.key.variant:
            return Decision(_NOTHING_TO_SHARE)
        ending = _for_value(plan, run, value) if error is None else _for_error(plan, caller, error)
    except (OptionError, EncodingError) as problem:
        return Decision(_NOTHING_TO_SHARE, Uncached("bad_option", str(problem)))

    audiences = [*run.audiences]  # a thread or task that the body has left may still add some
    is_foreign = not all(map(own.may_see, audiences))
    veto = _veto(run, is_foreign, value) if ending.ttl else None
    if is_foreign or not run.is_shareable:
        return Decision(_NOTHING_TO_SHARE, veto)
    sources = [*filter(None, [admitted.marker]), *run.sources]
    ending = ending._replace(
        ttl=0 if veto else ending.ttl, credits=run.credits, sources=sources, late_tags=[*run.tags]
    )
    if all(map(admitted.audience.may_see, audiences)):
        return Decision(ending, veto)
    if not ending.ttl:
        return Decision(_NOTHING_TO_SHARE, veto)
    marker = Ending(kind="private", ttl=ending.ttl, late_tags=ending.late_tags)
    return Decision(marker, private=ending._replace(late_tags=()))


def _for_value(plan: Plan, run: Run, value: Any) -> Ending:
    policy, shown = plan.policy, value if run.model is None else run.model
    ttl = guarded("cache_if" if policy.cache_if else "ttl", policy.lifetime, shown)
    return Ending(value, None, ttl, policy.stale_while_refresh, policy.stale_if_error)


def _for_error(plan: Plan, caller: Caller, error: BaseException) -> Ending:
    ttl = plan.policy.error_lifetime(error)
    return Ending(error, "error" if ttl or caller.can_retry else "direct_error", ttl)


def _veto(run: Run, is_foreign: bool, value: Any) -> Uncached | None:
    if is_foreign:
        return Uncached("dependency", "a call of another tenant or user")
    return run.veto or (Uncached("cut_off") if is_cut_off(value) else None)
