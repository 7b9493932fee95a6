"""One call to a provider, whichever SDK makes it: wait for the warm-up, send, count."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cache_middleware.prompt.marking import prefix_ends
from cache_middleware.prompt.models import Target
from cache_middleware.prompt.prefixes import worth_warming
from cache_middleware.prompt.request import Request, as_sent, elements, field, fields_of
from cache_middleware.prompt.streams import ObservedAsyncStream, ObservedStream
from cache_middleware.prompt.tokens import Price
from cache_middleware.prompt.usage import Meter, run_with_store, warn_of_missing_long_price
from cache_middleware.prompt.warm_up import WarmUp

T = TypeVar("T")


class Exchange:
    """`request` is marked already. Outside a task there is no store, so it is only sent."""

    def __init__(
        self, request: Request, target: Target, price: Price | None, max_wait: float
    ) -> None:
        self.request = request
        self._target, self._max_wait = target, max_wait
        self._run = run_with_store()
        if price and price.cache_write_long is None and _has_long_points(request, target):
            # Pricing the reads, but not the write that they repay, would overstate the saving.
            warn_of_missing_long_price(target.name)
            price = None
        self._meter = self._run and Meter(self._run, target.name, price)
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
        with self._warming_up(endpoint) as pauses:
            for seconds in pauses:
                time.sleep(seconds)
            return send()

    async def send_async(self, endpoint: object, send: Callable[[], Awaitable[T]]) -> T:
        with self._warming_up(endpoint) as pauses:
            for seconds in pauses:
                await asyncio.sleep(seconds)
            return await send()

    def observed(self, response: Any, *, is_stream: bool, is_async: bool = False) -> Any:
        if self._meter and is_stream:
            return (ObservedAsyncStream if is_async else ObservedStream)(response, self._observe)
        self._observe(response)
        return response

    def _observe(self, event: Any) -> bool:
        has_usage = self._meter is not None and self._meter.observe(event)
        return not (has_usage and self._hides_usage_chunk and _says_nothing(event))

    @contextmanager
    def _warming_up(self, endpoint: object) -> Iterator[Iterator[float]]:
        host = self._run.host if self._run and self._max_wait else None
        if host and (tenant := host.tenant()) is not None:
            prefixes = worth_warming(self.request, self._target, str(endpoint))
            if prefixes:
                namespace = host.store.keyspace.of(tenant)
                with WarmUp(host.store, namespace, prefixes, self._max_wait) as warm_up:
                    yield warm_up.pauses()
                return
        yield iter(())


def _has_long_points(request: Request, target: Target) -> bool:
    return any(lifetime in ("1h", "12h") for _, lifetime in prefix_ends(as_sent(request), target))


def _says_nothing(chunk: Any) -> bool:
    return not any(
        field(choice, "finish_reason") or any(fields_of(field(choice, "delta")).values())
        for choice in elements(field(chunk, "choices"))
    )
