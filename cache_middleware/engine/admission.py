"""From a call to its key, or to the reason why it has none."""

from typing import Any, NamedTuple

from cache_middleware.core import context
from cache_middleware.core.codec import EncodingError
from cache_middleware.core.outcomes import Uncached
from cache_middleware.engine.callers import Call
from cache_middleware.engine.plan import OptionError, Plan
from cache_middleware.keys.arrivals import Arrivals
from cache_middleware.keys.binding import Arguments
from cache_middleware.store.keyspace import Key, Keyspace, global_owner, tag_id
from cache_middleware.store.runs import Audience, Host
from cache_middleware.store.values import Source

# Arguments within these bounds get their key in well under a millisecond.
_FEW_PARTS, _FEW_CHARACTERS = 200, 64 * 1024
_SMALL_TYPES = frozenset({type(None), bool, int, float})


class Admitted(NamedTuple):
    key: Key
    passed: Arguments
    arrivals: Arrivals
    audience: Audience  # who shares the key
    marker: Source | None = None  # the entry that has sent it to a private key


def admit(plan: Plan, host: Host, call: Call, marker: Source | None = None) -> Admitted | Uncached:
    """With a `marker`, the key is private to the call's tenant and user, whatever the scope."""
    try:
        passed = plan.parameters.bind(call.args, call.kwargs)
    except TypeError:
        return Uncached("bad_signature")
    if call.mode == "bypass":
        return Uncached("bypass")
    if call.tenant is None and context.is_stranded():
        return Uncached("stranded")
    if plan.unsafe_decorators:
        return Uncached("decorated", ", ".join(plan.unsafe_decorators))
    own = own_audience(host, call)
    scope = "user" if marker else plan.policy.scope
    audience = own if scope == "user" else Audience(own.tenant if scope == "tenant" else None)
    if scope != "global" and own.tenant is None:
        return Uncached("no_tenant")

    arrivals = call.arrivals
    if marker or audience.user is not None:
        arrivals = {**arrivals, "user": audience.user}
    keyspace = host.store.keyspace
    try:
        key = Key(
            keyspace.shared if scope == "global" else keyspace.of(own.tenant),
            plan.task,
            plan.digest(audience.tenant, passed),
            plan.variant(passed, arrivals, call.version),
            plan.tags(passed),
            _owner(keyspace, own, is_global=scope == "global"),
            plan.signature,
        )
    except EncodingError as error:
        return Uncached("bad_argument", str(error))
    except OptionError as error:
        return Uncached("bad_option", str(error))
    return Admitted(key, passed, arrivals, audience, marker)


def _owner(keyspace: Keyspace, own: Audience, *, is_global: bool) -> str | None:
    """Whoever shares an entry, it goes when the user who made it is forgotten."""
    if own.tenant is None or own.user is None:
        return None
    return (
        global_owner(keyspace.of(own.tenant), own.user) if is_global else tag_id("user", own.user)
    )


def own_audience(host: Host, call: Call) -> Audience:
    tenant = host.tenant() if call.tenant is None else call.tenant
    return Audience(tenant, context.current.get().user)


def is_quick_to_admit(plan: Plan, call: Call) -> bool:
    """Whether an event loop can afford `admit`: no version to compute, and small plain data."""
    if "version" not in vars(plan) or plan.receiver or plan.policy.vary or plan.policy.key:
        return False
    parts: list[Any] = [*call.args, *call.kwargs.values()]
    characters = 0
    for part in parts:
        if isinstance(part, str | bytes):
            characters += len(part)
        elif type(part) not in _SMALL_TYPES:
            if type(part) not in (list, tuple, dict) or len(parts) + len(part) > _FEW_PARTS:
                return False
            parts += [*part, *part.values()] if type(part) is dict else part
    return characters <= _FEW_CHARACTERS
