"""The same few reads in the spaces of many tenants."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from redis.exceptions import ResponseError

from cache_middleware.store.keyspace import Space
from cache_middleware.store.store import Store

_TENANTS_PER_PIPELINE = 200


def read_each(
    store: Store, spaces: Iterable[Space], *commands: tuple[Any, ...]
) -> Iterator[tuple[Space, list[Any]]]:
    """A command is its name, a key's name within the space, and its further arguments.

    A key of the wrong type reads as None.
    """
    spaces, width = iter(spaces), len(commands)
    while batch := list(islice(spaces, _TENANTS_PER_PIPELINE)):
        with store.server.client() as client:
            pipeline = client.pipeline(transaction=False)
            for space in batch:
                for command, key, *arguments in commands:
                    pipeline.execute_command(command, space.prefix + key, *arguments)
            replies = [_checked(reply) for reply in pipeline.execute(raise_on_error=False)]
        for index, space in enumerate(batch):
            yield space, replies[index * width : (index + 1) * width]


def _checked(reply: Any) -> Any:
    if not isinstance(reply, Exception):
        return reply
    if isinstance(reply, ResponseError) and "WRONGTYPE" in str(reply):
        return None
    raise reply
