"""`cache.wrap` in front of the real SDKs."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from pydantic import BaseModel, ValidationError

from cache_middleware import (
    Cache,
    ConfigurationError,
    Exact,
    Price,
    PromptCache,
    Semantic,
    bypass,
    refresh,
    tenant,
    user,
)
from cache_middleware.prompt.events import Recording
from tests.core.values import picture
from worker.local import wait_until

QUESTION = "What is the capital of France?"


class Answer(BaseModel):
    text: str


def said(text):
    return [{"role": "user", "content": text}]


def chat(text=QUESTION, limit=99, **more):
    return {"model": "gpt-4o", "messages": said(text), "max_tokens": limit, **more}


def responses(text=QUESTION, limit=99, **more):
    return {"model": "gpt-4o", "input": text, "max_output_tokens": limit, **more}


def messages(text=QUESTION, limit=99, **more):
    return chat(text, limit, model="claude-sonnet-5", **more)


# Each endpoint's SDK, resource, request, and the argument that takes a schema.
APIS = {
    "chat": (openai, lambda client: client.chat.completions, chat, "response_format"),
    "responses": (openai, lambda client: client.responses, responses, "text_format"),
    "messages": (anthropic, lambda client: client.messages, messages, "output_format"),
    "beta": (anthropic, lambda client: client.beta.messages, messages, "output_format"),
}
STYLES = {
    "create": lambda api, request, schema: api.create(**request),
    "stream": lambda api, request, schema: api.create(**request, stream=True),
    "parse": lambda api, request, schema: api.parse(**request, **schema),
    "stream helper": lambda api, request, schema: api.stream(**request),
    "raw": lambda api, request, schema: api.with_raw_response.create(**request),
    "raw stream": lambda api, request, _: api.with_raw_response.create(**request, stream=True),
    "streaming response": lambda api, request, _: api.with_streaming_response.create(
        **request, stream=True
    ),
}


async def read(thing):
    """Follow whatever an SDK returns, down to its reply or the list of its events."""
    if inspect.isawaitable(thing):
        return await read(await thing)
    if isinstance(thing, BaseModel):
        return thing
    if hasattr(thing, "parse"):
        return await read(thing.parse())
    if hasattr(thing, "__aiter__"):
        return [event async for event in thing]
    if hasattr(thing, "__iter__"):
        return list(thing)
    if hasattr(thing, "__aenter__"):
        async with thing as inner:
            return await read(inner)
    with thing as inner:
        return await read(inner)


@pytest.fixture
def cache(redis_url):
    with Cache(redis_url, default_tenant="acme") as cache:
        yield cache


@pytest.fixture
def make(provider):
    def make(sdk=openai, is_async=False, **options):
        name = "Async" * is_async + ("OpenAI" if sdk is openai else "Anthropic")
        url = provider.openai_url if sdk is openai else provider.url
        return getattr(sdk, name)(
            **{"base_url": url, "api_key": "dummy", "max_retries": 0} | options
        )

    return make


@pytest.fixture
def gpt(cache, make):
    return cache.wrap(make(), Exact())


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=APIS)
def ask(request, cache, make, is_async):
    """A coroutine function that calls one endpoint through a wrapped client."""
    sdk, resource, build, schema_argument = APIS[request.param]
    plain = make(sdk, is_async)
    client = cache.wrap(plain, Exact())
    assert type(client) is type(plain)

    async def ask(style="create", *arguments, schema=Answer, **more):
        call = STYLES[style](resource(client), build(*arguments, **more), {schema_argument: schema})
        return await read(call)

    return ask


def test_a_hit_equals_the_miss_in_every_style(ask, provider):
    async def main():
        for style in STYLES:
            before = len(provider.calls)
            miss, hit = await ask(style, style), await ask(style, style)
            assert picture(hit) == picture(miss), style
            assert "stand-in" in repr(hit), style
            assert len(provider.calls) == before + 1, style

    asyncio.run(main())


@pytest.mark.parametrize("style", ["create", "stream"])
def test_errors_and_cut_off_replies_are_not_stored(ask, provider, style):
    async def main():
        provider.failure = lambda request: 429
        with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
            await ask(style)
        provider.failure = lambda request: None
        for limit in (99, 3, 3):
            await ask(style, limit=limit)

    asyncio.run(main())
    assert len(provider.calls) == 3


def test_a_stream_that_breaks_off_is_passed_on_and_not_stored(ask, provider):
    async def main():
        provider.breaks_streams = True
        half = await ask("stream")
        provider.breaks_streams = False
        assert 0 < len(half) < len(await ask("stream"))

    asyncio.run(main())


def test_a_reply_that_does_not_fit_its_schema_is_asked_for_again(gpt, provider):
    class Count(BaseModel):
        number: int

    for _ in range(2):
        with pytest.raises(ValidationError):
            gpt.chat.completions.parse(**chat(), response_format=Count)
    assert len(provider.calls) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_equal_calls_at_once_make_one_request(cache, make, provider, stream):
    client = cache.wrap(make(is_async=True), Exact())
    provider.latency = 0.3

    async def main():
        calls = (client.chat.completions.create(**chat(), stream=stream) for _ in range(10))
        return await asyncio.gather(*map(read, calls))

    first, *others = asyncio.run(main())
    assert (others, len(provider.calls)) == ([first] * 9, 1)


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


def test_anthropics_betas_are_in_the_key(cache, make, provider):
    claude = cache.wrap(make(anthropic), Exact())
    for beta in ("one", "other", "one"):
        claude.beta.messages.create(**messages(), betas=[beta])
    assert len(provider.calls) == 2


def test_azures_client(cache, provider):
    plain = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="dummy", api_version="1")
    client = cache.wrap(plain, Exact())
    assert client.chat.completions.create(**chat()) == client.chat.completions.create(**chat())
    assert (type(client), len(provider.calls)) == (openai.AzureOpenAI, 1)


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


def test_the_key_holds_what_shapes_the_reply_and_no_credential_or_random_id(gpt, provider):
    def costs(client, **more):
        before = len(provider.calls)
        client.chat.completions.create(**chat() | more)
        return len(provider.calls) - before

    def history(id):
        call = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        turns = [{"role": "assistant", "tool_calls": [call]}]
        return [*said("Hi"), *turns, {"role": "tool", "tool_call_id": id, "content": "ok"}]

    assert [costs(gpt), costs(gpt, messages=history("a"))] == [1, 1]
    same = [
        costs(gpt, messages=history("b")),
        costs(gpt.with_options(api_key="other", timeout=5)),
        costs(gpt, prompt_cache_key="random"),
        costs(gpt, extra_headers={"X-Request-Id": "1", "traceparent": "2", "api-key": "3"}),
    ]
    other = [
        costs(gpt, model="gpt-5"),
        costs(gpt, temperature=0.5),
        costs(gpt, extra_body={"top_k": 3}),
        costs(gpt, extra_query={"api-version": "2"}),
        costs(gpt, extra_headers={"X-Portkey-Provider": "other"}),
        costs(gpt.with_options(default_headers={"X-Sample": "2"})),
        costs(gpt.with_options(base_url=f"{provider.url}/openai/v1")),
    ]
    assert (same, other) == ([0] * 4, [1] * 7)


def test_clients_with_other_policies_share_no_entries(cache, make, gpt, provider):
    loose = cache.wrap(make(), Exact(ignore=["temperature"]))
    for temperature in (1, 2):
        loose.chat.completions.create(**chat(temperature=temperature))
    gpt.chat.completions.create(**chat())
    assert len(provider.calls) == 2


def test_a_generator_of_messages_is_read_once(cache, make, provider):
    claude = cache.wrap(make(anthropic), Exact())
    for _ in range(2):
        claude.messages.create(**messages(messages=iter(said(QUESTION))))
    assert [call.request["messages"] for call in provider.calls] == [said(QUESTION)]


@pytest.mark.parametrize(
    "state",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"background": True},
        {"store": True},
        {"tools": [{"type": "mcp", "server_label": "crm"}], "tool_choice": "none"},
    ],
    ids=lambda state: next(iter(state)),
)
def test_a_request_that_keeps_state_at_the_provider_passes_through(gpt, provider, state):
    assert len({gpt.responses.create(**responses(**state)).id for _ in range(2)}) == 2


def test_tenants_users_modes_and_tags(cache, make, provider):
    client = cache.wrap(make(), Exact(tags=["model:{model}"]))

    def ask():
        return client.responses.create(**responses()).id

    first = ask()
    for block in (tenant("other"), user("ann"), bypass()):
        with block:
            assert ask() != first
    assert ask() == first
    with refresh():
        second = ask()
    assert ask() == second != first
    assert cache.invalidate_tag("model:gpt-4o") == 2
    assert ask() != second


@pytest.mark.parametrize("stream", [False, True])
def test_the_options_get_the_sdks_objects(cache, make, provider, stream):
    def is_about_france(reply):
        response = reply[-1].response if stream else reply
        return "France" in response.output_text

    client = cache.wrap(make(), Exact(cache_if=is_about_france, version=1))
    for text in ("France", "Spain") * 2:
        asyncio.run(read(client.responses.create(**responses(text, stream=stream))))
    assert [call.request["input"] for call in provider.calls] == ["France", "Spain", "Spain"]


@pytest.mark.parametrize("stream", [False, True])
def test_stale_replies(cache, make, provider, stream):
    def ask(client):
        reply = client.responses.create(**responses(stream=stream))
        return list(reply)[-1].response.id if stream else reply.id

    renewing = cache.wrap(make(), Exact(ttl=0.01, stale_while_refresh=60))
    first = ask(renewing)
    wait_until(lambda: ask(renewing) != first, 30)
    assert cache.stats("acme").stale

    lasting = cache.wrap(make(), Exact(ttl=0.01, stale_if_error=60))
    first = ask(lasting)
    provider.failure = lambda request: 500
    wait_until(lambda: ask(lasting) == first and provider.failed, 30)


@pytest.mark.parametrize("more", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_are_cached_by_item(cache, make, provider, is_async, more):
    client, plain = cache.wrap(make(is_async=is_async), Semantic("messages")), make()
    inputs = [["a cat", "b"], ["a cat", "b"], ["c", "b", "c", "a cat"], "c", [1, 2], [[1, 2], [3]]]
    request = {"model": "text-embedding-3-small", **more}

    async def main():
        return [await read(client.embeddings.create(input=each, **request)) for each in inputs]

    replies = asyncio.run(main())

    assert [call.request["input"] for call in provider.calls] == [inputs[0], ["c"], [1, 2], [[3]]]
    assert picture(replies[1]) == picture(replies[0])
    for each, reply in zip(inputs, replies, strict=True):
        assert reply.data == plain.embeddings.create(input=each, **request).data
    [usage] = cache.usage("acme")
    assert usage.avoided_input_tokens > 0
    assert usage.money_saved_by_hits > 0


@pytest.mark.parametrize("bad", [[], ["a", ""]])
def test_bad_embedding_inputs_get_the_providers_own_error(gpt, bad):
    with pytest.raises(openai.BadRequestError):
        gpt.embeddings.create(model="small", input=bad)


def test_cache_errors(cache, make, provider):
    client = cache.wrap(make(), Exact(cache_errors={openai.RateLimitError: 60}))
    provider.failure = lambda request: 429
    for _ in range(2):
        with pytest.raises(openai.RateLimitError) as caught:
            client.chat.completions.create(**chat())
        assert caught.value.response.headers["retry-after"] == "1"
    assert len(provider.failed) == 1


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_semantic_matches_the_last_message_by_meaning(cache, make, provider, api):
    sdk, resource, build, _ = APIS[api]
    policy = Semantic("messages")
    policy.embedder.prepare()
    client = resource(cache.wrap(make(sdk), policy))
    for text in (QUESTION, "what's the capital of France", "What is the capital of Spain?"):
        client.create(**build(text))
    client.create(**build("what's the capital of France", limit=98))
    assert (len(provider.calls), cache.stats("acme").semantic_hits) == (3, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_hits_save_tokens_and_money_outside_a_task(cache, gpt, provider, stream):
    for _ in range(3):
        reply = asyncio.run(read(gpt.chat.completions.create(**chat(stream=stream))))
    assert not stream or all(chunk.choices for chunk in reply), "no chunk that was not asked for"

    [bill], [usage] = [call.bill for call in provider.calls], cache.usage("acme")
    assert (usage.task, usage.calls, usage.input_tokens) == ("openai.chat", 1, bill.input)
    assert (usage.avoided_input_tokens, usage.avoided_output_tokens) == (
        2 * bill.input,
        2 * bill.output,
    )
    assert usage.money_saved_by_hits == pytest.approx(
        2 * (2.5 * bill.input + 10 * bill.output) / 1e6
    )


@pytest.mark.parametrize("is_outside", [False, True])
def test_it_composes_with_a_prompt_cache_in_either_order(cache, make, provider, is_outside):
    price = Price(input=1e6, output=0, cache_read=0, cache_write=1e6)
    prompts, plain = PromptCache(prices={"*": price}), make(anthropic)
    if is_outside:
        client = cache.wrap(prompts.wrap(plain), Exact())
    else:
        client = prompts.wrap(cache.wrap(plain, Exact()))

    for text in ("one", "one", "two"):
        client.with_options(timeout=30).messages.create(**messages(text, system="rule " * 2000))

    first, second = (call.bill for call in provider.calls)
    assert second.read > 2000
    [usage] = cache.usage("acme")
    assert (usage.calls, usage.money_saved_by_hits) == (2, first.input)


@pytest.mark.parametrize("stream", [False, True])
def test_a_cached_function_depends_on_its_wrapped_calls(cache, gpt, provider, stream):
    @cache.cached(Exact(version=1))
    def job():
        return len(list(gpt.chat.completions.create(**chat(stream=stream))))

    job()
    assert job.explain().outcome == "hit"
    cache.invalidate_task("openai.chat")
    assert job.explain().outcome == "miss"


def test_a_function_that_leaves_a_stream_unfinished_is_not_stored(cache, gpt, provider):
    @cache.cached(Exact(version=1))
    def job():
        return next(gpt.chat.completions.create(**chat(stream=True))).choices[0].delta.content

    provider.stream_gate.clear()
    job()
    provider.stream_gate.set()
    assert job.explain().outcome == "miss"


@pytest.mark.parametrize("way", ["plain", "stream", "record"])
@pytest.mark.parametrize(("limit", "requests"), [(99, 1), (3, 2)])
def test_a_cut_off_reply_keeps_the_text_made_from_it_from_being_stored(
    cache, make, provider, way, limit, requests
):
    prompts = PromptCache()
    client = make() if way == "record" else prompts.wrap(make())

    @cache.cached(Exact(version=1))
    def job():
        reply = client.chat.completions.create(**chat(limit=limit, stream=way == "stream"))
        if way == "record":
            prompts.record(reply, model="gpt-4o")
        return str(list(reply))

    assert job() == job()
    assert len(provider.calls) == requests


@pytest.mark.parametrize("stream", [False, True])
def test_without_a_server_the_client_just_works(make, provider, stream):
    client = Cache(None).wrap(make(), Exact())
    for _ in range(2):
        assert "stand-in" in str(list(client.chat.completions.create(**chat(stream=stream))))
    assert len(provider.calls) == 2


def test_what_cannot_be_wrapped_is_refused_at_once(cache, make):
    with pytest.raises(TypeError, match=r"cache\.cached"):
        cache.wrap(object(), Exact())
    with pytest.raises(ConfigurationError, match="policy"):
        cache.wrap(make(), 60)
    with pytest.raises(ConfigurationError, match="messages"):
        cache.wrap(make(), Semantic("prompt"))
    with pytest.raises(ConfigurationError, match="middleware"):
        cache.wrap(make(anthropic, middleware=[lambda request, next: next(request)]), Exact())
