"""The routing key, the retention and the system breakpoint."""

import hashlib

import openai
import pytest

from cache_middleware import session, tenant
from cache_middleware.prompt import PromptCache
from tests.prompt.shapes import chat_request, points, responses_request, text

BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def apply(request, session_id=None, **options):
    return PromptCache(**options).apply(request, provider="openai", session_id=session_id)


def key(session_id=None, **options):
    return apply(chat_request(), session_id, **options).get("prompt_cache_key")


def test_the_key_is_a_digest_of_tenant_and_session():
    with tenant("acme"), session("chat-1"):
        assert key() == "ccm-" + hashlib.sha256(b'["acme", "chat-1"]').hexdigest()[:32]
        assert key("chat-1") == key() != key("chat-2")
        assert len(key("s" * 500)) == len(key())
        assert key(cache_key=False) is None
        assert key(cache_key="mine") == "mine"


def test_without_a_session_there_is_no_key():
    with tenant("acme"):
        assert key() is None


def test_a_long_explicit_key_is_hashed_not_cut():
    assert key(cache_key="k" * 64) == "k" * 64
    first, second = key(cache_key="k" * 64 + "a"), key(cache_key="k" * 64 + "b")
    assert first != second
    assert len(first) <= 64


@pytest.mark.parametrize(
    ("model", "takes"),
    [
        ("gpt-4o", {"in_memory"}),
        ("o3", {"in_memory"}),
        ("gpt-4.1-mini", {"in_memory", "24h"}),
        ("gpt-5.4", {"in_memory", "24h"}),
        ("gpt-5.5", {"24h"}),
        ("gpt-6-luna", {"24h"}),
    ],
)
@pytest.mark.parametrize("ttl", ["in_memory", "24h", "1h"])
def test_retention_goes_only_to_models_that_take_it(model, takes, ttl, warnings):
    marked = apply(chat_request(model=model), ttl=ttl)
    assert marked.get("prompt_cache_retention") == (ttl if ttl in takes else None)
    assert bool(warnings()) == (ttl not in takes)


def test_models_before_5_6_get_no_marker_and_no_options():
    request = chat_request(model="gpt-5.5")
    assert apply(request, ttl="30m", messages_ttl=False) == request


def test_from_5_6_the_system_text_gets_a_breakpoint():
    assert apply(chat_request()) == chat_request([text("rules", **BREAKPOINT)])
    part = {"type": "input_text", "text": "rules", **BREAKPOINT}
    assert apply(responses_request()) == responses_request([part])
    assert apply(chat_request(), system_prompt_ttl=False) == chat_request()


def test_a_hand_placed_system_breakpoint_is_the_only_one():
    request = chat_request([text(**BREAKPOINT), text("today's date")])
    assert apply(request) == request


def test_responses_instructions_are_not_marked():
    request = {"model": "gpt-6-sol", "instructions": "rules", "input": "hello"}
    assert apply(request) == request


@pytest.mark.parametrize("fields", [{"instructions": "rules"}, {}])
def test_explicit_mode_needs_a_breakpoint_or_it_would_turn_caching_off(fields, warnings):
    request = {"model": "gpt-6-sol", "input": "hello", **fields}
    assert apply(request, messages_ttl=False) == request
    assert "ignores messages_ttl=False" in warnings()[0]

    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    assert apply(request, messages_ttl=False, system_prompt_ttl=False)["extra_body"] == explicit
    by_hand = [{"type": "function_call_output", "output": [text(**BREAKPOINT)]}]
    assert apply(request | {"input": by_hand}, messages_ttl=False)["extra_body"] == explicit


@pytest.mark.parametrize(
    ("build", "options", "on_system", "cache_options"),
    [
        (chat_request, {"ttl": "30m"}, None, {"ttl": "30m"}),
        (chat_request, {"ttl": "12h"}, None, None),
        (chat_request, {"messages_ttl": False}, None, {"mode": "explicit"}),
        (responses_request, {"ttl": "12h", "messages_ttl": "30m"}, None, {"ttl": "30m"}),
        (responses_request, {"system_prompt_ttl": "12h", "tools_ttl": "30m"}, "12h", None),
    ],
)
def test_lifetimes_from_5_6(build, options, on_system, cache_options):
    marked = apply(build(), **options)
    assert list(points(marked).values()) == [on_system]
    assert marked.get("extra_body", {}).get("prompt_cache_options") == cache_options


@pytest.mark.parametrize("in_extra_body", [False, True])
def test_the_callers_settings_win(in_extra_body):
    theirs = {
        "prompt_cache_key": "theirs",
        "prompt_cache_retention": None,
        "prompt_cache_options": {"mode": "implicit"},
    }
    request = chat_request("", **({"extra_body": theirs} if in_extra_body else theirs))
    assert apply(request, ttl="24h", cache_key="ours", messages_ttl=False) == request


def test_an_omitted_argument_is_no_setting():
    request = chat_request(prompt_cache_key=openai.omit, extra_body=None)
    assert apply(request, cache_key="ours")["prompt_cache_key"] == "ours"
