"""One call to a provider, whichever SDK makes it: wait for the warm-up, send, count."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from cache_middleware.prompt.marking import prefix_ends
from cache_middleware.prompt.meter import Meter, refuse_if_cut_off, run_with_store
from cache_middleware.prompt.models import Target
from cache_middleware.prompt.prefixes import worth_warming
from cache_middleware.prompt.prices import PriceList
from cache_middleware.prompt.request import Request, as_sent, elements, field, fields_of
from cache_middleware.prompt.streams import ObservedAsyncStream, ObservedStream
from cache_middleware.prompt.warm_up import WarmUp

T = TypeVar("T")


class Exchange:
    """`request` is marked already. Outside a task there is no store, so it is only sent."""

    def __init__(
        self, request: Request, target: Target, prices: PriceList, max_wait: float
    ) -> None:
        self.request = request
        self._target, self._max_wait = target, max_wait
        self._run = run_with_store()
        self._meter = Meter(self._run, target.name, prices, target.backend) if self._run else None
        self._hides_usage_chunk = False

    def ask_for_stream_usage(self) -> None:
        """A chat stream reports usage only on request, in a chunk that its caller must not meet.

        A server that is merely compatible might refuse the request for it. LiteLLM knows which
        of its other backends take the option.
        """
        options = self.request.get("stream_options") or {}
        sent = as_sent(self.request)
        is_callers_choice = (
            "include_usage" in options or (sent.get("stream_options") or {}) != options
        )
        is_known = self._target.model.family != "none" or self._target.backend != "openai"
        if self._meter and sent.get("stream") and is_known and not is_callers_choice:
            self.request = {**self.request, "stream_options": {**options, "include_usage": True}}
            self._hides_usage_chunk = True

    def send(self, endpoint: object, send: Callable[[], T]) -> T:
        warm_up = self._prepare(endpoint)
        if warm_up is None:
            return send()
        with warm_up:
            for seconds in warm_up.pauses():
                time.sleep(seconds)
            return send()

    async def send_async(self, endpoint: object, send: Callable[[], Awaitable[T]]) -> T:
        warm_up = self._prepare(endpoint)
        if warm_up is None:
            return await send()
        async with _InThreads(warm_up):
            return await send()

    def observed(self, response: Any, *, is_stream: bool, is_async: bool = False) -> Any:
        if self._meter and is_stream:
            return (ObservedAsyncStream if is_async else ObservedStream)(response, self.observe)
        self.observe(response)
        return response

    def observe(self, event: Any) -> bool:
        """Reads a reply or an event of its stream, and says whether the caller is to see it."""
        refuse_if_cut_off(self._run, event)
        has_usage = self._meter is not None and self._meter.observe(event)
        return not (has_usage and self._hides_usage_chunk and _says_nothing(event))

    def _prepare(self, endpoint: object) -> WarmUp | None:
        if not (self._run and self._meter):
            return None
        self._meter.endpoint = str(endpoint)
        self._meter.has_long_points = partial(_has_long_points, self.request, self._target)
        host = self._run.host
        if not self._max_wait or (tenant := host.tenant()) is None:
            return None
        if not (prefixes := worth_warming(self.request, self._target, str(endpoint))):
            return None
        return WarmUp(host.store, host.store.keyspace.of(tenant), prefixes, self._max_wait)


class _InThreads:
    """A warm-up whose calls to Redis leave the event loop free."""

    def __init__(self, warm_up: WarmUp) -> None:
        self._warm_up = warm_up
        self._pauses = warm_up.pauses()
        # A cancelled call's step goes on in its thread, and may yet take a lease.
        self._one_step_at_a_time = threading.Lock()

    async def __aenter__(self) -> None:
        try:
            while (seconds := await asyncio.to_thread(self._next_pause)) is not None:
                await asyncio.sleep(seconds)
        except BaseException as error:
            await self.__aexit__(type(error))
            raise

    async def __aexit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        await asyncio.shield(asyncio.to_thread(self._end, error_type))

    def _next_pause(self) -> float | None:
        with self._one_step_at_a_time:
            return next(self._pauses, None)

    def _end(self, error_type: type[BaseException] | None) -> None:
        with self._one_step_at_a_time:
            self._pauses = iter(())
            self._warm_up.__exit__(error_type)


def _has_long_points(request: Request, target: Target) -> bool:
    return any(lifetime in ("1h", "12h") for _, lifetime in prefix_ends(as_sent(request), target))


def _says_nothing(chunk: Any) -> bool:
    return not any(
        field(choice, "finish_reason") or any(fields_of(field(choice, "delta")).values())
        for choice in elements(field(chunk, "choices"))
    )
