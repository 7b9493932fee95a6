"""The guarantees of `apply`, over seeded conversations. The stand-in is the judge."""

import copy
from random import Random

import litellm
import pytest
from botocore.session import Session
from botocore.validate import validate_parameters

from cache_middleware.prompt import PromptCache
from tests.prompt.conversations import Conversations
from tests.prompt.shapes import BEDROCK_CLAUDE, CLAUDE, MARKERS, OLD_BEDROCK_CLAUDE, points
from worker.provider import anthropic_messages, bedrock_converse, openai_chat, openai_responses
from worker.provider.prompt import RejectedError

PROVIDERS = {
    "anthropic": "anthropic",
    "converse": "bedrock",
    "chat": "openai",
    "responses": "openai",
    "litellm": "litellm",
}
JUDGES = {
    "anthropic": anthropic_messages,
    "converse": bedrock_converse,
    "chat": openai_chat,
    "responses": openai_responses,
}
CASES = 1500


def cases(shape, count=CASES, **fields):
    """Each request, with a function that applies a random PromptCache to a request."""
    for seed in range(count):
        generate = Conversations(Random(seed))
        cache, request = PromptCache(**generate.options()), getattr(generate, shape)()
        yield (
            {"model": f"anthropic/{CLAUDE}"} | request | fields if shape == "litellm" else request,
            lambda request, cache=cache: cache.apply(
                request, provider=PROVIDERS[shape], session_id="s" * 100
            ),
        )


def judge(shape, request):
    return JUDGES[shape].parse(request | request.get("extra_body", {}))


def content_of(node):
    """A request without its markers, and with each lone text block written as a string."""
    if isinstance(node, dict):
        return {name: content_of(child) for name, child in node.items() if name not in MARKERS}
    if not isinstance(node, list):
        return node
    blocks = [block for block in map(content_of, node) if block != {}]
    is_lone_text = len(blocks) == 1 and isinstance(blocks[0], dict)
    return blocks[0]["text"] if is_lone_text and blocks[0].keys() == {"type", "text"} else blocks


@pytest.mark.parametrize("shape", JUDGES)
def test_accepted_before_means_accepted_after(shape):
    changed = 0
    for request, apply in cases(shape):
        try:
            before = judge(shape, request)
        except RejectedError:
            continue
        marked = apply(request)
        after = judge(shape, marked)
        assert after.blocks == before.blocks
        assert {end for end, _ in before.points[:-1]} <= {end for end, _ in after.points}
        changed += marked != request
    assert changed > CASES / 4


@pytest.mark.parametrize("shape", PROVIDERS)
def test_the_input_is_unchanged_and_twice_equals_once(shape):
    for request, apply in cases(shape):
        original = copy.deepcopy(request)
        once = apply(request)
        assert request == original
        assert once is not request
        assert apply(once) == once


@pytest.mark.parametrize("shape", PROVIDERS)
def test_content_is_never_added_removed_or_reordered(shape):
    for request, apply in cases(shape):
        marked = apply(request)
        for section in request.keys() & {"tools", "toolConfig", "system", "messages", "input"}:
            assert content_of(marked[section]) == content_of(request[section])


@pytest.mark.parametrize("shape", PROVIDERS)
def test_hand_placed_points_keep_their_place_and_written_lifetime(shape):
    for request, apply in cases(shape):
        after = points(apply(request))
        for place, lifetime in points(request).items():
            # Converse points are elements, so a new one moves the look-alikes in later tool data.
            if not place.endswith(("input", "json")):
                assert after[place] == lifetime or lifetime is None


def test_converse_requests_pass_botocores_validation():
    shape = Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
    for request, apply in cases("converse", 500):
        validate_parameters(apply(request), shape)


@pytest.mark.parametrize(
    "model",
    [f"anthropic/{CLAUDE}", f"bedrock/{BEDROCK_CLAUDE}", f"bedrock/{OLD_BEDROCK_CLAUDE}"],
)
def test_accepted_before_means_accepted_after_litellms_translation(model, provider):
    changed = 0
    for request, apply in cases("litellm", 150, model=model, api_base=provider.url):
        keys = {"api_key": "dummy"}
        try:
            litellm.completion(**copy.deepcopy(request), **keys)
        except litellm.BadRequestError:
            continue
        litellm.completion(**apply(request), **keys)
        before, after = (points(call.request) for call in provider.calls[-2:])
        changed += len(after) > len(before)
    assert changed > 50
