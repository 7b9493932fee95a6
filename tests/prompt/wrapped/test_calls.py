import asyncio
import sys

import anthropic
import openai
import pytest
from pydantic import BaseModel, ValidationError

from cache_middleware import (
    Cache,
    ConfigurationError,
    Exact,
    Semantic,
)
from tests.core.values import picture
from tests.prompt.wrapped.calls import (
    QUESTION,
    STYLES,
    chat,
    messages,
    read,
    responses,
    said,
)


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


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("other", [{"api_key": "another"}, {"max_retries": 1}])
def test_an_error_is_shared_only_by_clients_that_would_have_met_it(
    cache, make, provider, is_async, stream, other
):
    client = cache.wrap(make(is_async=is_async), Exact(cache_errors={openai.APIError: 60}))

    async def ask(client):
        return await read(client.chat.completions.create(**chat(), stream=stream))

    async def main():
        provider.failure = lambda request: 429
        for each in (client, client.with_options(timeout=99)):
            with pytest.raises(openai.RateLimitError):
                await ask(each)
        provider.failure = lambda request: None
        assert await ask(client.with_options(**other))

    asyncio.run(main())
    assert (len(provider.failed), len(provider.calls)) == (1, 1)


def test_a_timeout_is_not_that_of_a_more_patient_call(cache, make, provider):
    client = cache.wrap(make(), Exact(cache_errors={openai.APIError: 60}))
    provider.latency = 0.2
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**chat(), timeout=0.01)
    assert client.chat.completions.create(**chat()).choices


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


def to_eu(request):
    request.headers["x-region"] = "eu"


def to_us(request):
    request.headers["x-region"] = "us"


class Router(
    sys.modules[openai.DefaultHttpxClient.__base__.__module__.split(".")[0]].HTTPTransport
):
    def __init__(self, region):
        super().__init__()
        self.region = region


def test_what_an_http_client_of_ones_own_adds_is_in_the_key(cache, make, provider):
    ways = [{}, {"headers": {"x-region": "eu"}}, {"params": {"region": "eu"}}]
    ways += [{"event_hooks": {"request": [hook]}} for hook in (to_eu, to_us)]
    ways += [{"transport": Router("eu")}, {"mounts": {"http://": Router("us")}}]
    for options in [*ways, *ways, {"timeout": 30}]:
        client = cache.wrap(make(http_client=openai.DefaultHttpxClient(**options)), Exact())
        client.responses.create(model="gpt-5", input=QUESTION)
    assert len(provider.calls) == len(ways)
