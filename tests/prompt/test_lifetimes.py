"""How long points live, and the options that set it."""

import pytest

from cache_middleware.prompt import PromptCache
from tests.prompt.shapes import (
    NOVA,
    OLD_BEDROCK_CLAUDE,
    anthropic_request,
    control,
    converse_request,
    points,
    text,
)


def lifetimes(request, **options):
    found = points(PromptCache(**options).apply(request, provider="anthropic"))
    return [found.get(place, "-") for place in ("tools.0", "system.0", "messages.0.content.0")]


@pytest.mark.parametrize(
    ("options", "by_hand", "expected", "warns"),
    [
        ({}, "-", [None, None, None], False),
        ({"ttl": "1h"}, "-", ["1h", "1h", "1h"], False),
        ({"ttl": "1h", "messages_ttl": "5m"}, "-", ["1h", "1h", "5m"], False),
        ({"tools_ttl": "1h"}, "-", ["1h", None, None], False),
        ({"ttl": "1h", "tools_ttl": "5m"}, "-", ["5m", "5m", "5m"], True),
        ({"messages_ttl": "1h"}, "-", ["1h", "1h", "1h"], True),
        ({}, "1h", ["1h", "1h", None], True),
        ({"tools_ttl": "5m"}, "1h", ["1h", "1h", None], True),
        ({"ttl": "1h"}, "5m", ["1h", "5m", "5m"], True),
        ({"messages_ttl": "1h"}, "5m", [None, "5m", "5m"], True),
        ({"system_prompt_ttl": "1h", "tools_ttl": False}, None, ["-", "1h", None], False),
        ({"ttl": "1h", "system_prompt_ttl": False}, None, ["1h", "1h", "1h"], False),
        ({"ttl": "24h"}, "-", [None, None, None], True),
        ({"ttl": "1h", "messages_ttl": "30m"}, "-", ["1h", "1h", "1h"], True),
    ],
)
def test_a_lower_rank_of_lifetime_gives_way(options, by_hand, expected, warns, warnings):
    system = "rules" if by_hand == "-" else [text(**control(by_hand))]
    assert lifetimes(anthropic_request(system), **options) == expected
    assert bool(warnings()) == warns


def test_conflicting_hand_written_lifetimes_leave_the_request_unchanged(warnings):
    request = anthropic_request([text(**control("5m")), text(**control("1h"))])
    assert PromptCache().apply(request, provider="anthropic") == request
    assert "1h point behind a 5m" in warnings()[0]


def test_a_point_on_the_last_block_keeps_the_lifetime_of_the_top_level_point():
    request = anthropic_request(question=[text(**control())], **control("5m"))
    assert lifetimes(request, ttl="1h") == ["1h", "1h", "5m"]


def test_nothing_is_added_where_the_top_level_point_would_land_on_the_system_prompt():
    request = anthropic_request(question=[], **control("5m"))
    assert PromptCache(ttl="1h").apply(request, provider="anthropic") == request


@pytest.mark.parametrize("model", [NOVA, OLD_BEDROCK_CLAUDE])
def test_models_without_lifetimes_get_points_without_one(model, warnings):
    marked = PromptCache(ttl="1h").apply(converse_request(modelId=model), provider="bedrock")
    assert set(points(marked).values()) == {None}
    assert warnings() == [
        f"PromptCache ignores ttl='1h' for {model}, which takes no lifetime there"
    ]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"strategy": "always"}, "strategy"),
        ({"cache_key": ""}, "cache_key"),
        ({"cache_key": True}, "cache_key"),
        ({"ttl": "2h"}, "ttl"),
        ({"ttl": 300}, "ttl"),
        ({"tools_ttl": None}, "tools_ttl"),
        ({"messages_ttl": "1H"}, "messages_ttl"),
        ({"tools_ttl": "5m", "messages_ttl": "1h"}, "tools_ttl='5m' lies ahead of messages_ttl"),
        ({"models": {"alias": "no-such-model"}}, "alias"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, named):
    with pytest.raises(ValueError, match=named):
        PromptCache(**options)


def test_an_unknown_provider_is_refused():
    with pytest.raises(ValueError, match="provider='gemini'"):
        PromptCache().apply({}, provider="gemini")
