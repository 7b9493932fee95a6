"""An SDK's stream that shows each event to an observer, and is otherwise the stream itself."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self

# Sees an event, and says whether the caller is to see it too.
Observer = Callable[[Any], bool]


class _Observed:
    def __init__(self, stream: Any, observer: Observer) -> None:
        self._observed_stream = stream
        self._observe = observer

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_observed_stream"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Frameworks tell a stream from a response with isinstance."""
        return type(self._observed_stream)


class ObservedStream(_Observed):
    def __init__(self, stream: Any, observer: Observer) -> None:
        super().__init__(stream, observer)
        self._events: Iterator[Any] = filter(observer, stream)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._events)

    def __enter__(self) -> Self:
        self._observed_stream.__enter__()
        return self

    def __exit__(self, *exception: object) -> Any:
        return self._observed_stream.__exit__(*exception)


class ObservedAsyncStream(_Observed):
    def __init__(self, stream: Any, observer: Observer) -> None:
        super().__init__(stream, observer)
        self._events: AsyncIterator[Any] = aiter(stream)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._observe(event := await anext(self._events)):
            pass
        return event

    async def __aenter__(self) -> Self:
        await self._observed_stream.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> Any:
        return await self._observed_stream.__aexit__(*exception)
