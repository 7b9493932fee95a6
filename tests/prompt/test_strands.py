"""A differential test: Strands Agents formats each request without and with its own caching.

Ours, applied to the first, must put the same points as the second, except where a test below
names the difference.
"""

from random import Random

import pytest
from strands.agent.agent_metadata import AgentMetadata
from strands.models import CacheConfig
from strands.models.anthropic import AnthropicModel
from strands.models.bedrock import BedrockModel
from strands.models.litellm import LiteLLMModel
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel

from cache_middleware.prompt import PromptCache
from tests.prompt import shapes
from tests.prompt.shapes import assistant, cache_point, points, user

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOOL = {"name": "f", "description": "d", "inputSchema": {"json": shapes.SCHEMA}}
HELLO = [user({"text": "hello"})]
CALL = {"toolUse": {"toolUseId": "1", "name": "f", "input": {}}}
RESULT = {"toolResult": {"toolUseId": "1", "status": "success", "content": [{"text": "found"}]}}
MEDIA = [
    {"image": {"format": "png", "source": {"bytes": b"png"}}},
    {"document": {"format": "pdf", "name": "a", "source": {"bytes": b"pdf"}}},
    {"document": {"format": "csv", "name": "b", "source": {"bytes": b"a,b"}}},
]
OPTIONS = [
    {},
    {"ttl": "5m"},
    {"ttl": "1h"},
    {"tools_ttl": False},
    {"system_prompt_ttl": False},
    {"messages_ttl": False},
    {"ttl": "1h", "messages_ttl": "5m"},
    {"ttl": "1h", "tools_ttl": "5m"},
    {"messages_ttl": "1h"},
]


@pytest.fixture
def both(provider):
    """A function that returns our request and Strands' for one conversation."""
    models = {}

    def build(api, model_id):
        client = {"client_args": {"api_key": "dummy", "base_url": provider.url}}
        if api == "bedrock":
            return BedrockModel(model_id=model_id, endpoint_url=provider.url)
        if api == "anthropic":
            return AnthropicModel(model_id=model_id, max_tokens=99, **client)
        classes = {"litellm": LiteLLMModel, "chat": OpenAIModel, "responses": OpenAIResponsesModel}
        return classes[api](model_id=model_id, **client)

    def both(api, model_id, messages=HELLO, *, tools=(TOOL,), system="rules", session=None, **opts):
        if (api, model_id) not in models:
            models[api, model_id] = build(api, model_id)
        model = models[api, model_id]
        format = model._format_request if api == "responses" else model.format_request
        system = [{"text": system}] if system and api == "bedrock" else system
        extra = {"agent_metadata": AgentMetadata(session_id=session)} if session else {}

        model.update_config(cache_config=None)
        plain = format(messages, list(tools), system, **extra)
        model.update_config(cache_config=CacheConfig(**opts))
        theirs = format(messages, list(tools), system, **extra)
        name = "openai" if api in ("chat", "responses") else api
        return PromptCache(**opts).apply(plain, provider=name, session_id=session), theirs

    return both


def conversation(random, may_end_in_tool_result):
    messages = []
    for _ in range(random.randint(1, 5)):
        messages.append(user({"text": "question"}, *random.sample(MEDIA, random.randint(0, 2))))
        if random.random() < 0.4:
            messages += [assistant(CALL), user(RESULT)]
        messages.append(assistant({"text": "answer"}))
    return messages[:-1] if may_end_in_tool_result else [*messages, *HELLO]


@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("anthropic", shapes.CLAUDE),
        ("bedrock", shapes.BEDROCK_CLAUDE),
        ("bedrock", shapes.NOVA),
        ("bedrock", "meta.llama3-70b-instruct-v1:0"),
        ("litellm", f"anthropic/{shapes.CLAUDE}"),
        ("litellm", f"bedrock/{shapes.BEDROCK_CLAUDE}"),
    ],
)
def test_points_agree_on_ordinary_conversations(both, api, model):
    random, seen = Random(5), 0
    for options in OPTIONS * 15:
        ours, theirs = both(
            api,
            model,
            conversation(random, may_end_in_tool_result=api != "litellm"),
            tools=[TOOL] * random.randint(1, 2),
            system=random.choice(["rules", None]),
            **options,
        )
        assert points(ours) == points(theirs), options
        seen += len(points(ours))
    assert bool(seen) == ("llama" not in model)


@pytest.mark.parametrize(("api", "model"), [("chat", "gpt-5"), ("responses", "gpt-4.1")])
@pytest.mark.parametrize("options", [{"ttl": "24h", "cache_key": "k"}, {"ttl": "in_memory"}])
def test_requests_agree_for_openai_before_5_6(both, api, model, options):
    ours, theirs = both(api, model, **options)
    assert ours == theirs
    assert ours["prompt_cache_retention"] == options["ttl"]


def test_we_keep_a_hand_placed_point_in_an_earlier_message(both):
    messages = [user({"text": "a manual"}, cache_point()), assistant({"text": "read"}), *HELLO]
    ours, theirs = both("bedrock", shapes.BEDROCK_CLAUDE, messages)
    assert points(ours) == points(theirs) | {"messages.0.content.1": None} != points(theirs)


def test_we_never_mark_blank_text(both):
    ours, theirs = both("anthropic", shapes.CLAUDE, system=" ")
    assert points(theirs) == points(ours) | {"system.0": None} != points(ours)


def test_we_never_mark_a_deferred_tool(provider):
    model = AnthropicModel(
        model_id=shapes.CLAUDE,
        max_tokens=99,
        client_args={"api_key": "dummy", "base_url": provider.url},
        params={"tools": [shapes.tool("rare", defer_loading=True)]},
    )
    ours = PromptCache().apply(model.format_request(HELLO, [TOOL]), provider="anthropic")
    model.update_config(cache_config=CacheConfig())
    theirs = model.format_request(HELLO, [TOOL])
    assert points(ours).keys() - points(theirs).keys() == {"tools.0"}
    assert points(theirs).keys() - points(ours).keys() == {"tools.1"}


def test_we_send_no_lifetime_to_an_older_bedrock_claude(both):
    ours, theirs = both("bedrock", shapes.OLD_BEDROCK_CLAUDE, ttl="1h")
    assert points(ours).keys() == points(theirs).keys()
    assert (set(points(ours).values()), set(points(theirs).values())) == ({None}, {"1h"})


def test_we_do_not_force_points_on_a_model_that_is_known_to_refuse_them(both):
    ours, theirs = both("bedrock", "meta.llama3-70b-instruct-v1:0", strategy="anthropic")
    assert (len(points(ours)), len(points(theirs))) == (0, 3)


def test_we_send_no_retention_that_the_model_refuses(both):
    ours, theirs = both("chat", "gpt-4o", ttl="24h")
    assert theirs == ours | {"prompt_cache_retention": "24h"} != ours


def test_our_key_is_a_digest_that_always_fits(both):
    ours, theirs = both("chat", "gpt-5", session="s" * 100)
    assert len(ours["prompt_cache_key"]) <= 64 < len(theirs["prompt_cache_key"])


def test_from_5_6_we_mark_the_system_message_and_leave_the_rest_to_the_provider(both):
    ours, theirs = both("chat", "gpt-5.6-sol")
    assert (points(ours), points(theirs)) == ({"messages.0.content.0": None}, {})
    ours, theirs = both("responses", "gpt-5.6-sol", ttl="12h")
    assert (points(ours), list(points(theirs))) == ({}, ["input.0.content.0"])
    assert ours["extra_body"]["prompt_cache_options"] == {"ttl": "12h"}
    assert theirs["prompt_cache_options"] == {"ttl": "12h", "mode": "explicit"}


def test_through_litellm_we_mark_a_tool_message_on_the_message(both):
    messages = [*HELLO, assistant(CALL), user(RESULT)]
    ours, theirs = both("litellm", f"anthropic/{shapes.CLAUDE}", messages)
    assert points(ours).keys() - points(theirs).keys() == {"messages.3"}
    assert points(theirs).keys() - points(ours).keys() == {"messages.3.content.0"}
