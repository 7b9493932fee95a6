"""Takes many calls down their way side by side, so that their lookups share a round trip."""

import types
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextvars import Context, copy_context
from typing import Any

from cache_middleware.core.errors import CacheUnavailableError
from cache_middleware.engine.callers import Call
from cache_middleware.engine.drivers import BlockingDriver
from cache_middleware.engine.pipeline import Pipeline
from cache_middleware.engine.results import Result
from cache_middleware.store.store import Request, Store


class _GatheringDriver(BlockingDriver):
    """Suspends a call at each script, and leaves the sending to `answer_together`."""

    async def send(self, store: Store, request: Request, undo: Callable[[Any], None]) -> Any:
        reply = await _hand_over(request)
        if isinstance(reply, CacheUnavailableError):
            raise reply
        return reply


@types.coroutine
def _hand_over(request: Request) -> Generator[Request, Any, Any]:
    return (yield request)


_GATHERING = _GatheringDriver()


def answer_together(store: Store, calls: Sequence[tuple[Pipeline, Call]]) -> list[Result]:
    """For callers that neither lead nor wait. Each call has a context of its own, as a task has."""
    ways: dict[int, tuple[Context, Coroutine[Any, Any, Result]]] = {
        index: (copy_context(), pipeline.call(call, _GATHERING))
        for index, (pipeline, call) in enumerate(calls)
    }
    results: dict[int, Result] = {}
    replies: dict[int, Any] = dict.fromkeys(ways)
    while replies:
        requests = {}
        for index, reply in replies.items():
            context, way = ways[index]
            try:
                requests[index] = context.run(way.send, reply)
            except StopIteration as stop:
                results[index] = stop.value
        try:
            replies = dict(zip(requests, store.run_many([*requests.values()]), strict=True))
        except CacheUnavailableError as error:
            replies = dict.fromkeys(requests, error)
    return [results[index] for index in ways]
