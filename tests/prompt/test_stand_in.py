"""The stand-in judges the other tests, so it is shown to refuse and to bill as providers do."""

import pytest

from tests.prompt import shapes
from tests.prompt.sdks import anthropic_client
from tests.prompt.shapes import (
    LONG_TEXT,
    anthropic_request,
    cache_point,
    chat_request,
    control,
    converse_request,
    text,
    user,
)
from worker.provider import anthropic_messages, bedrock_converse, openai_chat
from worker.provider.prompt import RejectedError

WORDS = {"text": "words"}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
REFUSED = {
    anthropic_messages: {
        "at most 4": anthropic_request([text(**control())] * 4, **control()),
        "must not follow": anthropic_request([text(**control()), text(**control("1h"))]),
        "5m or 1h": anthropic_request([text(**control("24h"))]),
        "empty text": anthropic_request([text(" ", **control())]),
        "thinking cannot": anthropic_request(question=[{"type": "thinking", **control()}]),
        "deferred": anthropic_request(tools=[shapes.tool(defer_loading=True, **control())]),
        "another ttl": anthropic_request(question=[text(**control("1h"))], **control()),
    },
    bedrock_converse: {
        "at most 4": converse_request([WORDS, cache_point()] * 5),
        "must not follow": converse_request([WORDS, cache_point(), WORDS, cache_point("1h")]),
        "does not cache": converse_request([WORDS, cache_point()], modelId="meta.llama3"),
        "no ttl": converse_request([WORDS, cache_point("1h")], modelId=shapes.OLD_BEDROCK_CLAUDE),
        "only after text": converse_request(
            modelId=shapes.NOVA, toolConfig={"tools": [{"toolSpec": {}}, cache_point()]}
        ),
        "nothing to cache": converse_request(messages=[user(cache_point(), WORDS)]),
        "only a PDF": converse_request(messages=[user({"document": {}}, cache_point())]),
        "reasoning": converse_request(messages=[user({"reasoningContent": {}}, cache_point())]),
    },
    openai_chat: {
        "over 64": chat_request(prompt_cache_key="k" * 65),
        "no 24h": chat_request(model="gpt-4o", prompt_cache_retention="24h"),
        "only 24h": chat_request(model="gpt-5.5", prompt_cache_retention="in_memory"),
        "no prompt_cache_breakpoint": chat_request([text(**BREAKPOINT)], model="gpt-5.5"),
        "ttl must be": chat_request(prompt_cache_options={"ttl": "12h"}),
    },
}


@pytest.mark.parametrize(
    ("api", "complaint"), [(api, complaint) for api in REFUSED for complaint in REFUSED[api]]
)
def test_it_refuses_what_the_provider_refuses(api, complaint):
    with pytest.raises(RejectedError, match=complaint):
        api.parse(REFUSED[api][complaint])


@pytest.mark.parametrize(
    ("system", "is_cached"),
    [
        (LONG_TEXT, False),
        ([text("short", **control())], False),
        ([text(LONG_TEXT, **control())], True),
    ],
    ids=["unmarked", "short", "marked"],
)
def test_only_a_marked_prefix_of_the_minimum_size_is_written_and_read(system, is_cached, provider):
    create = anthropic_client(provider.url).messages.create
    first, second = (create(**anthropic_request(system, question)).usage for question in "ab")
    assert first.cache_read_input_tokens == second.cache_creation_input_tokens == 0
    assert first.cache_creation_input_tokens == second.cache_read_input_tokens
    assert bool(second.cache_read_input_tokens) == is_cached
