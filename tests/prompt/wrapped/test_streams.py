import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

import openai
import pytest
from pydantic import BaseModel, ValidationError

from cache_middleware import (
    Exact,
)
from cache_middleware.core import pauses
from cache_middleware.prompt.events import Recording
from tests.prompt.wrapped.calls import (
    QUESTION,
    chat,
    read,
    responses,
)


def test_a_stream_that_breaks_off_is_passed_on_and_not_stored(ask, provider):
    async def main():
        provider.breaks_streams = True
        half = await ask("stream")
        provider.breaks_streams = False
        assert 0 < len(half) < len(await ask("stream"))

    asyncio.run(main())


def test_a_blocking_stream_does_not_wait_for_a_leader_on_its_own_loop(cache, make, gpt, provider):
    async def main():
        provider.stream_gate.clear()
        leader = await cache.wrap(make(is_async=True), Exact()).responses.create(
            **responses(stream=True)
        )
        provider.stream_gate.set()
        return len(list(gpt.responses.create(**responses(stream=True)))), len(await read(leader))

    blocking, awaited = asyncio.run(main())
    assert (blocking, len(provider.calls)) == (awaited, 2)


def test_a_chat_stream_is_whole_only_with_its_end_mark():
    events = [
        b'data: {"choices": [{"index": 0, "delta": {"content": "caf\xc3\xa9"}}]}\r\n\r\n',
        b": keep-alive\n\n",
        b'data: {"choices": [{"index": 0, "finish_reason": "stop"}]}\n\n',
        b"data: [DONE]\n\n",
    ]
    recording, passed = Recording(1, lambda event: True), b""
    for byte in b"".join(events):
        assert recording.whole is None
        passed += recording.feed(bytes([byte]))
    assert (passed, recording.held_back) == (b"".join(events[:2]), b"".join(events[2:]))
    assert recording.whole == b"".join(events)


def test_a_lost_connection_reaches_the_reader_as_the_sdks_error(cache, make, provider):
    client = cache.wrap(make(timeout=2), Exact())
    provider.stream_gate.clear()
    with pytest.raises(openai.APITimeoutError):
        list(client.chat.completions.create(**chat(stream=True)))
    provider.stream_gate.set()
    assert len(list(client.chat.completions.create(**chat(stream=True)))) > 2


def test_a_leader_reads_its_stream_live(cache, make, provider, is_async):
    client = cache.wrap(make(is_async=is_async, timeout=30), Exact())
    provider.stream_gate.clear()

    async def main():
        stream = client.chat.completions.create(**chat(), stream=True)
        stream = await stream if is_async else stream
        first = await anext(stream) if is_async else next(stream)
        provider.stream_gate.set()
        return [first, *await read(stream)]

    assert QUESTION in "".join(each.choices[0].delta.content or "" for each in asyncio.run(main()))


def test_a_follower_takes_over_when_the_leaders_caller_closes_its_stream(gpt, provider):
    provider.stream_gate.clear()
    stream = gpt.chat.completions.create(**chat(), stream=True)
    with ThreadPoolExecutor() as threads:
        follower = threads.submit(lambda: list(gpt.chat.completions.create(**chat(), stream=True)))
        stream.close()
        provider.stream_gate.set()
        assert follower.result(30)[-1].choices[0].finish_reason == "stop"
    assert len(provider.calls) == 2


def test_a_function_that_leaves_a_stream_unfinished_is_not_stored(cache, gpt, provider):
    @cache.cached(Exact(version=1))
    def job():
        return next(gpt.chat.completions.create(**chat(stream=True))).choices[0].delta.content

    provider.stream_gate.clear()
    job()
    provider.stream_gate.set()
    assert job.explain().outcome == "miss"


def test_a_follower_pauses_its_time_limit_in_its_own_thread(gpt, provider):
    paused_in = []

    @contextmanager
    def limit():
        paused_in.append(threading.current_thread())
        provider.stream_gate.set()
        yield

    def follow():
        pauses.time_limit.set(limit())
        return list(gpt.responses.create(**responses(stream=True)))

    provider.stream_gate.clear()
    leader = gpt.responses.create(**responses(stream=True))
    assert copy_context().run(follow) == list(leader)
    assert paused_in == [threading.current_thread()]


def test_a_stream_that_does_not_fit_its_schema_is_asked_for_again(ask, provider):
    class Count(BaseModel):
        number: int

    async def main():
        for _ in range(2):
            with pytest.raises(ValidationError):
                await ask("parsed stream", schema=Count)
        assert len(provider.calls) == 2
        try:
            raise ValueError("an earlier failure, which a retry is handling")
        except ValueError:
            for _ in range(2):
                await ask("parsed stream")
        assert len(provider.calls) == 3

    asyncio.run(main())
