"""What a judge spends is the cache's own cost, so it comes off the savings."""

from collections.abc import Iterator
from contextlib import contextmanager

from cache_middleware.prompt.usage import charges_for
from cache_middleware.store.runs import Host, Run, running


@contextmanager
def charged_to_savings(task: str, host: Host) -> Iterator[None]:
    """Surrounds `verify` or `same_answer`, and counts its calls to a judge or a wrapped client."""
    run = Run(task, host, is_cached=True)
    token = running.set(run)
    try:
        yield
    finally:
        running.reset(token)
        if spent := run.credits:
            namespace = host.store.keyspace.of(host.tenant())
            # As from a flight, so that a tenant that was purged meanwhile does not come back.
            host.store.counter.add(namespace, task, charges_for(spent), leads=True)
