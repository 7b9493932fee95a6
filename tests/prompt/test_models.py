"""Which models are marked, and with what."""

from typing import get_args

import pytest
from anthropic.types import Model as AnthropicModel
from openai.types import ChatModel

from cache_middleware.prompt import Model, PromptCache
from tests.prompt.shapes import (
    anthropic_request,
    chat_request,
    converse_request,
    litellm_request,
    points,
    responses_request,
)

PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
WITH_LIFETIME, WITHOUT_LIFETIME, UNMARKED = {"1h"}, {None}, set()


def marks(provider, model, fields=(), **options):
    request = {
        "anthropic": anthropic_request(model=model),
        "bedrock": converse_request(modelId=model),
        "litellm": litellm_request(model=model, **dict(fields)),
    }[provider]
    return set(points(PromptCache(ttl="1h", **options).apply(request, provider=provider)).values())


def test_every_model_is_marked_for_anthropic():
    for model in [*get_args(get_args(AnthropicModel)[0]), "claude-3-haiku-20240307", "an-alias"]:
        assert marks("anthropic", model) == WITH_LIFETIME


def test_the_anthropic_sdk_on_bedrock_gets_bedrocks_limits():
    assert marks("anthropic", "anthropic.claude-3-haiku-20240307-v1:0") == UNMARKED
    assert marks("anthropic", "us.anthropic.claude-sonnet-4-20250514-v1:0") == WITHOUT_LIFETIME


@pytest.mark.parametrize("strategy", ["auto", "anthropic"])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("anthropic.claude-instant-v1", UNMARKED),
        ("anthropic.claude-v2:1", UNMARKED),
        ("anthropic.claude-3-haiku-20240307-v1:0", UNMARKED),
        ("us.anthropic.claude-3-5-sonnet-20241022-v2:0", UNMARKED),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", WITHOUT_LIFETIME),
        ("eu.anthropic.claude-3-7-sonnet-20250219-v1:0", WITHOUT_LIFETIME),
        ("anthropic.claude-sonnet-4-20250514-v1:0", WITHOUT_LIFETIME),
        ("anthropic.claude-opus-4-1-20250805-v1:0", WITHOUT_LIFETIME),
        ("GLOBAL.ANTHROPIC.CLAUDE-HAIKU-4-5-20251001-V1:0", WITH_LIFETIME),
        ("anthropic.claude-opus-4-6-v1", WITH_LIFETIME),
        ("anthropic.claude-fable-5", WITH_LIFETIME),
        ("arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-opus-5", WITH_LIFETIME),
        ("meta.llama3-70b-instruct-v1:0", UNMARKED),
        ("us.writer.palmyra-x5-v1:0", UNMARKED),
        ("openai.gpt-5.6-luna", UNMARKED),
    ],
)
def test_bedrock_models_are_told_apart(model, expected, strategy):
    assert marks("bedrock", model, strategy=strategy) == expected
    assert marks("litellm", f"bedrock/{model}", strategy=strategy) == expected


@pytest.mark.parametrize("size", ["micro", "lite", "pro", "premier", "2-lite", "2-pro-preview"])
def test_nova_is_marked_without_a_lifetime(size):
    assert marks("bedrock", f"us.amazon.nova-{size}-v1:0") == WITHOUT_LIFETIME
    assert marks("litellm", f"bedrock/amazon.nova-{size}-v1:0") == WITHOUT_LIFETIME


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("bedrock", PROFILE),
        ("litellm", f"bedrock/converse/{PROFILE}"),
        ("litellm", "litellm_proxy/smart"),
        ("litellm", "deepinfra/anthropic/claude-sonnet-5"),
    ],
)
def test_opaque_identifiers_are_claude_only_under_the_anthropic_strategy(provider, model, warnings):
    assert marks(provider, model, models={model: Model("none")}) == UNMARKED
    assert warnings() == []
    assert marks(provider, model) == UNMARKED
    assert f"adds nothing for {model}" in warnings()[0]
    assert marks(provider, model, strategy="anthropic") == WITH_LIFETIME


@pytest.mark.parametrize(
    "model", ["gemini/flash", "vertex_ai/gemini-3-pro", "vertex_ai/4711", "litellm_proxy/gemini-3"]
)
def test_gemini_is_never_marked(model):
    request = litellm_request(model=model)
    cache = PromptCache(strategy="anthropic", cache_key="k")
    assert cache.apply(request, provider="litellm") == request


def test_litellm_backend_comes_from_custom_llm_provider_then_from_the_name():
    assert marks("litellm", "claude-sonnet-5") == WITH_LIFETIME
    assert marks("litellm", "us.anthropic.claude-sonnet-4-20250514-v1:0") == WITHOUT_LIFETIME
    assert marks("litellm", "anthropic/claude-opus-5", {"custom_llm_provider": "x"}) == UNMARKED


def test_every_model_that_the_openai_sdk_lists_gets_the_key():
    for model in get_args(ChatModel):
        marked = PromptCache(cache_key="k").apply(chat_request(model=model), provider="openai")
        assert marked["prompt_cache_key"] == "k"


@pytest.mark.parametrize("name", ["support", "prod-gpt-4o", "computer-use-preview"])
@pytest.mark.parametrize(
    ("provider", "prefix"), [("openai", ""), ("litellm", "openai/"), ("litellm", "azure/")]
)
def test_a_name_that_hides_its_openai_model_gets_only_the_key(provider, prefix, name):
    request = chat_request(model=prefix + name)
    marked = PromptCache(ttl="24h", cache_key="k").apply(request, provider=provider)
    assert marked == request | {"prompt_cache_key": "k"}


@pytest.mark.parametrize(
    "model", ["j2-ultra", "us.openai.gpt-5.4", "gpt-5-search-api", "azure/gpt-35-turbo-instruct"]
)
def test_litellm_gets_no_key_where_it_would_refuse_one(model):
    request = chat_request(model=model)
    assert PromptCache(cache_key="k").apply(request, provider="litellm") == request


@pytest.mark.parametrize(
    "model", ["llama-3.3-70b", "gpt-oss-120b", "claude-opus-5", "kimi-k2", "acme/large", "own:7b"]
)
def test_other_models_behind_an_openai_compatible_endpoint_get_nothing(model):
    request = chat_request(model=model)
    cache = PromptCache(strategy="anthropic", ttl="24h", cache_key="k")
    assert cache.apply(request, provider="openai") == request


def test_openais_models_on_bedrock_are_marked_through_openais_client(warnings):
    cache = PromptCache(ttl="30m", cache_key="k")
    marked = cache.apply(responses_request(model="us.openai.gpt-6-sol"), provider="openai")
    assert list(points(marked)) == ["input.0.content.0"]
    assert marked["prompt_cache_key"] == "k"
    assert marked["extra_body"] == {"prompt_cache_options": {"ttl": "30m"}}
    assert warnings() == []
    assert marks("bedrock", "us.openai.gpt-6-sol") == UNMARKED
    assert "adds nothing for us.openai.gpt-6-sol" in warnings()[0]


def test_users_rows_come_before_the_built_in_table():
    models = {
        "*/a1b2c3": "claude-3-7-sonnet",
        "*claude-opus-5": Model("none"),
        "Acme.*": Model("claude", lifetimes=("5m", "1h")),
        "gateway/*": "claude-opus-5",
    }
    assert marks("bedrock", PROFILE, models=models) == WITHOUT_LIFETIME
    assert marks("anthropic", "claude-opus-5", models=models) == UNMARKED
    assert marks("bedrock", "acme.large", models=models) == WITH_LIFETIME
    assert marks("litellm", "gateway/smart", models=models) == WITH_LIFETIME
