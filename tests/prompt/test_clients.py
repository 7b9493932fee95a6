"""`wrap` on the real SDKs, against the stand-in."""

import json
import subprocess
import sys

import anthropic
import botocore.exceptions
import httpx2
import litellm
import openai
import pytest

from cache_middleware import PromptCache, session
from tests.prompt import shapes
from tests.prompt.sdks import WAYS, anthropic_client, bedrock_client, chunk_text, openai_client
from tests.prompt.shapes import LONG_TEXT, anthropic_request, chat_request, points


@pytest.mark.parametrize("way", WAYS)
def test_the_second_call_reads_the_prefix_and_usage_equals_the_bill(way, provider, cache, in_task):
    for question in ("first", "second"):
        answer = in_task(WAYS[way].ask, PromptCache().wrap, provider.url, LONG_TEXT, question)
        assert answer == f"[stand-in provider, no model was run] You asked: {question}"

    first, second = bills = [call.bill for call in provider.calls]
    assert first.read == 0
    assert second.read > 0.95 * second.input
    [usage] = cache.usage()
    assert (usage.tenant, usage.task, usage.calls) == ("acme", "llm", 2)
    assert usage.input_tokens == sum(bill.input for bill in bills)
    assert usage.output_tokens == sum(bill.output for bill in bills)
    assert usage.cache_read_tokens == second.read
    assert usage.cache_write_tokens == sum(bill.written for bill in bills)


@pytest.mark.parametrize("way", ["anthropic-helper", "chat-stream", "converse-stream"])
def test_outside_a_task_the_points_are_still_applied(way, provider):
    assert "hello" in WAYS[way].ask(PromptCache().wrap, provider.url, "rules", "hello")
    assert points(provider.calls[0].request)


@pytest.mark.parametrize("way", ["anthropic-plain", "converse-plain", "litellm-anthropic-plain"])
def test_the_original_client_is_untouched_and_the_last_wrap_counts(way, provider, cache, in_task):
    def wrap_and_discard(client):
        PromptCache().wrap(client)
        return client

    def wrap_twice(client):
        return PromptCache(ttl="1h").wrap(PromptCache(ttl="5m").wrap(client))

    for wrap in (wrap_and_discard, wrap_twice):
        in_task(WAYS[way].ask, wrap, provider.url, "rules", "hello")
    assert [set(points(call.request).values()) for call in provider.calls] == [set(), {"1h"}]
    assert cache.usage()[0].calls == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (anthropic.AnthropicBedrock, {"aws_region": "us-east-1"}),
        (anthropic.AnthropicVertex, {"region": "global", "project_id": "p", "access_token": "t"}),
    ],
)
def test_anthropics_cloud_clients_are_marked_too(kind, options, provider):
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, json={"content": []})

    http_client = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = kind(base_url=provider.url, http_client=http_client, **options)
    PromptCache().wrap(client).messages.create(**anthropic_request())
    assert len(points(sent[0])) == 3


def test_openais_azure_client_gets_the_key_too(provider):
    client = openai.AzureOpenAI(base_url=provider.openai_url, api_key="dummy", api_version="v1")
    PromptCache(cache_key="k").wrap(client).responses.create(**shapes.responses_request())
    assert provider.calls[0].request["prompt_cache_key"] == "k"


def test_clients_and_streams_keep_their_types(provider, in_task):
    client = PromptCache().wrap(openai_client(provider.url))
    assert type(client) is openai.OpenAI
    with in_task(lambda: client.chat.completions.create(**chat_request(), stream=True)) as stream:
        assert isinstance(stream, openai.Stream)
        assert next(stream).choices
    assert stream.response.is_closed


def test_a_caller_that_asks_for_the_usage_chunk_gets_it(provider, in_task):
    client = PromptCache().wrap(openai_client(provider.url))
    request = chat_request(stream=True, stream_options={"include_usage": True})
    assert list(in_task(lambda: client.chat.completions.create(**request)))[-1].usage


@pytest.mark.parametrize(
    "fields", [{"model": "llama-3"}, {"extra_body": {"stream_options": {"include_usage": False}}}]
)
def test_stream_usage_is_not_forced_on_unknown_servers_or_callers(fields, provider, in_task):
    client = PromptCache().wrap(openai_client(provider.url))
    list(in_task(lambda: client.chat.completions.create(**chat_request(stream=True, **fields))))
    assert not provider.calls[0].request.get("stream_options", {}).get("include_usage")


def test_a_litellm_stream_is_counted_for_a_model_without_points(provider, cache, in_task):
    completion = PromptCache().wrap(litellm.completion)
    request = chat_request(model=f"bedrock/{shapes.NOVA}", api_base=provider.url, stream=True)
    assert "hello" in in_task(lambda: chunk_text(completion(**request)))
    [usage] = cache.usage()
    assert usage.input_tokens == provider.calls[0].bill.input


def test_a_server_that_reports_usage_in_every_chunk_loses_none_of_them(provider, in_task):
    deltas = [{"role": "assistant"}, {"reasoning_content": "hm"}, {"refusal": "no"}]
    choices = [*([{"index": 0, "delta": delta}] for delta in deltas), []]
    chunks = [{"choices": each, "usage": {"prompt_tokens": 5}} for each in choices]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, text=body))
    client = openai_client(provider.url).copy(http_client=httpx2.Client(transport=transport))
    create = PromptCache().wrap(client).chat.completions.create
    stream = in_task(lambda: create(**chat_request(), stream=True))
    assert [chunk.choices[0].delta.to_dict() for chunk in stream] == deltas


def test_a_stream_left_unread_counts_what_it_has_reported(provider, cache, in_task):
    client = PromptCache().wrap(anthropic_client(provider.url))
    with in_task(lambda: client.messages.create(**anthropic_request(), stream=True)) as stream:
        next(stream)
    [usage] = cache.usage()
    assert (usage.input_tokens, usage.output_tokens) == (provider.calls[0].bill.input, 1)


def test_the_key_and_the_options_reach_openai_beside_the_callers_extra_body(provider):
    client = PromptCache(ttl="12h").wrap(openai_client(provider.url))
    with session("chat-1"):
        client.responses.create(**shapes.responses_request(), extra_body={"theirs": 1})
    sent = provider.calls[0].request
    assert sent["prompt_cache_key"].startswith("ccm-")
    assert (sent["prompt_cache_options"], sent["theirs"]) == ({"ttl": "12h"}, 1)


@pytest.mark.parametrize("backend", ["openai", "azure"])
@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4.1", "o3", "gpt-5.4", "gpt-5.6-sol", "own"])
def test_litellm_forwards_key_and_retention_to_openai_and_azure(backend, model, provider):
    completion = PromptCache(ttl="24h", cache_key="k").wrap(litellm.completion)
    endpoint = (
        {"api_base": provider.openai_url}
        if backend == "openai"
        else {"api_base": provider.url, "api_version": "v1"}
    )
    completion(**chat_request(model=f"{backend}/{model}"), api_key="dummy", **endpoint)
    sent = provider.calls[0].request
    assert sent["prompt_cache_key"] == "k"
    assert sent.get("prompt_cache_retention") == (
        None if model in ("gpt-4o", "o3", "own") else "24h"
    )


def test_a_litellm_request_with_fallbacks_is_not_marked(warnings):
    request = shapes.litellm_request(fallbacks=["gemini/gemini-3-pro"])
    assert PromptCache().apply(request, provider="litellm") == request
    assert "fallback" in warnings()[0]


def test_the_providers_errors_reach_the_caller_as_the_sdks_own(provider, in_task):
    wrap = PromptCache().wrap
    five = anthropic_request([shapes.text(LONG_TEXT, **shapes.control())] * 5)
    with pytest.raises(anthropic.BadRequestError, match="at most 4"):
        in_task(lambda: wrap(anthropic_client(provider.url)).messages.create(**five))
    request = chat_request(prompt_cache_key="k" * 65)
    with pytest.raises(openai.BadRequestError, match="over 64"):
        in_task(lambda: wrap(openai_client(provider.url)).chat.completions.create(**request))
    request = shapes.converse_request([shapes.cache_point()])
    with pytest.raises(botocore.exceptions.ClientError, match="nothing to cache"):
        in_task(lambda: wrap(bedrock_client(provider.url)).converse(**request))


@pytest.mark.parametrize("client", [object(), print, litellm.embedding, openai.OpenAI])
def test_anything_else_is_refused_with_what_to_do(client):
    with pytest.raises(TypeError, match=r"call apply\(\)"):
        PromptCache().wrap(client)


def test_no_sdk_is_imported_and_the_prompt_rules_only_on_first_use():
    program = """
import sys, cache_middleware
assert "cache_middleware.prompt" not in sys.modules
cache_middleware.PromptCache()
assert not {"anthropic", "openai", "botocore", "litellm"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
