"""The single-flight algorithm. It knows neither Celery nor how a leader gets its value."""

from collections.abc import Callable
from typing import Any

from cache_middleware.core import context
from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.core.reasons import warn_uncached
from cache_middleware.store.caller import Caller, Flight, Outcome
from cache_middleware.store.keyspace import Key, Namespace
from cache_middleware.store.lease import Lease, Product
from cache_middleware.store.lookup import Answer, Failure, Offer, Refusal, look
from cache_middleware.store.store import Store


def share(
    store: Store,
    key: Key,
    caller: Caller,
    body: Callable[[], Any],
    produce: Callable[[Flight], Product],
) -> Any:
    """Answer from an entry or from another call's run, or else lead and call `produce`.

    Where the cache cannot help, `body` runs bare.
    """
    match _wait_for_turn(store, key, caller):
        case Answer(value, outcome):
            caller.outcome = outcome
            return value
        case Failure(error):
            caller.outcome = Outcome.SHARED
            raise error
        case Lease() as lease:
            try:
                caller.lead(lease.flight)
                with context.leading(lease.flight.serial):
                    product = produce(lease.flight)
                lease.finish(product)  # a time limit can strike while a large value is encoded
            except BaseException as error:
                lease.fail(error)
                raise
            return product.value
        case Refusal() as refusal:
            note_uncached(store, key.namespace, key.task, caller, refusal)
            return body()


def note_uncached(
    store: Store, namespace: Namespace, task: str, caller: Caller, refusal: Refusal
) -> None:
    caller.outcome = Outcome.UNCACHED
    warn_uncached(task, *refusal)
    store.counter.count(namespace, task, Outcome.UNCACHED.value, reason=refusal.reason)


def _wait_for_turn(store: Store, key: Key, caller: Caller) -> Answer | Failure | Lease | Refusal:
    try:
        while isinstance(found := look(store, key, caller), Flight):
            caller.waited = found.serial
            if not caller.wait(found):
                return Refusal("gave_up_waiting")
    except CacheUnavailableError as error:
        return Refusal("unavailable", str(error))
    assert not isinstance(found, Offer | None)  # it made no offer, and it may lead
    return found
