"""Our model table against the one that LiteLLM ships, and our marks against what it sends on."""

import json
import re
from contextlib import suppress
from importlib.metadata import distribution

import pytest

from cache_middleware.prompt import PromptCache
from cache_middleware.prompt.models import ModelTable
from tests.prompt.sdks import litellm_function
from tests.prompt.shapes import litellm_request, points

_FILE = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
CACHEABLE = {
    name: row | {"backend": re.sub(r"_converse$|-.*", "", row["litellm_provider"])}
    for name, row in json.loads(_FILE.read_text()).items()
    if row.get("supports_prompt_caching") and row.get("mode") in ("chat", "responses")
}
# The models that we know how to mark, and the backends on which we promise to.
OURS = re.compile(r"claude|amazon\.nova|gpt-(?!oss)")
BACKENDS = {"anthropic", "azure", "azure_ai", "bedrock", "bedrock_mantle", "openai", "openrouter"}
CLAUDE_BACKENDS = {"anthropic_google_cloud", "databricks", "vertex_ai"}
# Bedrock kept this model's caching for the customers of its preview.
NOT_FOR_EVERYONE = re.compile(r"anthropic\.claude-3-5-sonnet")
# Other makers on Bedrock, for which we have found no word on where a point may go.
OTHERS_ON_BEDROCK = re.compile(r"moonshotai\.|zai\.|xai\.|amazon\.ergo")
# LiteLLM refuses the key for these: always, or whenever it chooses Converse.
NO_KEY = re.compile(r"gpt-5-search-api|^bedrock .*openai\.")


def through_litellm(name):
    request = {"model": name, "custom_llm_provider": CACHEABLE[name]["backend"]}
    return ModelTable({}, opaque_is_claude=False).target(request, "litellm").model


def test_every_cacheable_model_of_ours_is_marked_or_warned_of(warnings):
    names = [name for name in CACHEABLE if OURS.search(name) and not NOT_FOR_EVERYONE.search(name)]
    unmarked = [name for name in names if through_litellm(name).family == "none"]
    warned = {re.search(r"nothing for (\S+),", message)[1] for message in warnings()}
    assert len(names) > 500
    assert set(unmarked) == warned

    def is_promised(name):
        backend = CACHEABLE[name]["backend"]
        is_covered = backend in BACKENDS or (backend in CLAUDE_BACKENDS and "claude" in name)
        return is_covered and not NO_KEY.search(f"{backend} {name}")

    assert list(filter(is_promised, unmarked)) == []


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai"])
def test_no_cacheable_model_of_a_providers_own_sdk_goes_unnoticed(provider):
    table = ModelTable({}, opaque_is_claude=False)
    names = [n.rpartition("/")[2] for n, row in CACHEABLE.items() if row["backend"] == provider]
    unmarked = {
        name
        for name in names
        if table.target({"model": name, "modelId": name}, provider).model.family == "none"
        and not (NOT_FOR_EVERYONE.search(name) or OTHERS_ON_BEDROCK.search(name))
        and "openai." not in name  # Converse takes no marks for them
    }
    assert len(names) > 20
    assert unmarked == set()


def test_claudes_shortest_cached_prefixes_agree():
    theirs = {
        name: row["prompt_cache_min_tokens"]
        for name, row in CACHEABLE.items()
        if row["backend"] == "anthropic" and "prompt_cache_min_tokens" in row
    }
    assert len(theirs) > 10
    assert {name: through_litellm(name).min_tokens for name in theirs} == theirs


def test_litellm_takes_the_key_wherever_we_send_it():
    supported = litellm_function("get_supported_openai_params")
    keyed = {name: row["backend"] for name, row in CACHEABLE.items()}
    keyed = {name: backend for name, backend in keyed.items() if through_litellm(name).is_openai}
    assert set(keyed.values()) >= {"openai", "azure", "azure_ai", "bedrock_mantle", "openrouter"}
    assert [
        name
        for name, backend in keyed.items()
        if "prompt_cache_key" not in supported(name.removeprefix(f"{backend}/"), backend)
    ] == []


@pytest.mark.parametrize(
    ("model", "sections"),
    [
        ("azure_ai/claude-sonnet-5", 3),
        ("bedrock_mantle/anthropic.claude-sonnet-5", 3),
        ("openrouter/anthropic/claude-sonnet-5", 3),
        ("databricks/databricks-claude-sonnet-5", 2),  # LiteLLM drops the one on the tools
        ("bedrock/us.amazon.nova-premier-v1:0", 2),
    ],
)
@pytest.mark.parametrize("after_a_tool", [False, True])
def test_our_marks_reach_the_backend(model, sections, after_a_tool, recorder):
    request = litellm_request(model=model, api_base=recorder.url, api_key="dummy", max_retries=0)
    if after_a_tool:
        call = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
        request["messages"] += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "found"},
        ]
    with suppress(litellm_function("BadRequestError")):
        litellm_function("completion")(**PromptCache().apply(request, provider="litellm"))
    assert len(points(recorder.bodies[0])) == sections
