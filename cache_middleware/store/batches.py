"""The same few reads in the namespaces of many tenants."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from redis.exceptions import ResponseError

from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.store import Store

_TENANTS_PER_PIPELINE = 200


def read_each(
    store: Store, namespaces: Iterable[Namespace], *commands: tuple[Any, ...]
) -> Iterator[tuple[Namespace, list[Any]]]:
    """A command is its name, a key's name within the namespace, and its further arguments.

    A key of the wrong type reads as None.
    """
    store.flush_hits()
    namespaces, width = iter(namespaces), len(commands)
    while batch := list(islice(namespaces, _TENANTS_PER_PIPELINE)):
        with store.server.client() as client:
            pipeline = client.pipeline(transaction=False)
            for namespace in batch:
                for command, key, *arguments in commands:
                    pipeline.execute_command(command, namespace.prefix + key, *arguments)
            replies = [_checked(reply) for reply in pipeline.execute(raise_on_error=False)]
        for index, namespace in enumerate(batch):
            yield namespace, replies[index * width : (index + 1) * width]


def _checked(reply: Any) -> Any:
    if not isinstance(reply, Exception):
        return reply
    if isinstance(reply, ResponseError) and "WRONGTYPE" in str(reply):
        return None
    raise reply
