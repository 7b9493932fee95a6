"""Drops whatever would answer one call, or all of one user."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cache_middleware.core.codec import EncodingError
from cache_middleware.core.errors import NoTenantError
from cache_middleware.engine.callers import Call, Caller
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.semantic import records
from cache_middleware.semantic.learning.forgetting import forget_examples
from cache_middleware.store import upkeep
from cache_middleware.store.keyspace import Key, Namespace, global_owner, tag_id
from cache_middleware.store.store import Store

Form = tuple[Sequence[Any], Mapping[str, Any]]


def invalidate(pipeline: Pipeline, forms: Iterable[Form]) -> int:
    """`forms` has the call's arguments in each form that a body could receive them.

    It reaches every version, user, header and `vary` value. Raises CacheUnavailableError.
    """
    plan, host = pipeline.plan, pipeline.host
    singles = [single for form in forms for single in pipeline.single_calls(Call(*form, Caller()))]
    bound = [plan.parameters.bind(single.args, single.kwargs) for single in singles]
    if host.settings.address is None:
        return 0
    store, tenant, is_global = host.store, host.tenant(), plan.policy.scope == "global"
    if tenant is None and not is_global:
        raise NoTenantError
    dropped = 0
    for owner in {tenant, None}:  # another release may give the task another scope
        namespace = store.keyspace.shared if owner is None else store.keyspace.of(owner)
        calls = {}
        for passed in bound:
            with suppress(EncodingError):  # in this form it has never been cached
                calls[plan.digest(owner, passed)] = passed
        keys = [Key(namespace, plan.task, call, "", (plan.task_tag,)) for call in calls]
        dropped += sum(upkeep.invalidate_key(store, key, plan.signature) for key in keys)
        if pipeline.semantic and owner is not None:
            dropped += pipeline.semantic.invalidate(owner, [(key, calls[key.call]) for key in keys])
    return dropped


def forget_user(store: Store, namespace: Namespace, id: str) -> int:
    """The entries and flights go first, so that nothing records the user again."""
    owner = tag_id("user", id)
    entries = upkeep.invalidate_tag(store, namespace, owner)
    entries += upkeep.invalidate_tag(store, store.keyspace.shared, global_owner(namespace, id))
    records.forget_user(store, namespace, owner)
    forget_examples(store, namespace, owner)
    return entries
