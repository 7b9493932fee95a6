"""Where points go for Anthropic, Converse and LiteLLM."""

import anthropic
import pytest
from anthropic.types import TextBlock

from cache_middleware.prompt import PromptCache
from tests.prompt.shapes import (
    BEDROCK_CLAUDE,
    NOVA,
    anthropic_request,
    assistant,
    cache_point,
    control,
    converse_request,
    function,
    litellm_request,
    points,
    text,
    tool,
    user,
)

THINKING = {"type": "thinking", "thinking": "hm", "signature": "s"}
CSV_FILE = {"type": "file", "file": {"file_data": "data:text/csv;base64,YSxi"}}
PDF_FILE = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBE"}}


def document(format):
    return {"document": {"format": format, "name": "d", "source": {"bytes": b"x"}}}


def placed(request, provider="anthropic", under="", **options):
    marked = PromptCache(**options).apply(request, provider=provider)
    return {place for place in points(marked) if place.startswith(under)}


def test_anthropic_gets_a_point_on_tools_system_and_messages():
    marked = PromptCache().apply(anthropic_request(), provider="anthropic")
    assert marked == anthropic_request(
        [text("rules", **control())], [text("hello", **control())], tools=[tool(**control())]
    )


def test_converse_gets_a_point_after_tools_system_and_messages():
    request = converse_request()
    assert PromptCache().apply(request, provider="bedrock") == converse_request(
        [{"text": "rules"}, cache_point()],
        messages=[user({"text": "hello"}, cache_point())],
        toolConfig={"tools": [*request["toolConfig"]["tools"], cache_point()]},
    )


def test_litellm_gets_a_point_on_tools_system_and_messages():
    assert PromptCache().apply(litellm_request(), provider="litellm") == litellm_request(
        [text("rules", **control())], [text("hello", **control())], tools=[function(**control())]
    )


@pytest.mark.parametrize(
    ("option", "section"),
    [("tools_ttl", "tools"), ("system_prompt_ttl", "system"), ("messages_ttl", "messages")],
)
def test_a_section_set_to_false_stays_as_it_was(option, section):
    request = anthropic_request()
    marked = PromptCache(**{option: False}).apply(request, provider="anthropic")
    assert marked[section] is request[section]
    assert len(points(marked)) == 2


@pytest.mark.parametrize("nothing", [None, [], "", " \n", anthropic.omit, anthropic.NOT_GIVEN])
def test_missing_and_blank_sections_are_skipped(nothing):
    request = anthropic_request(nothing, nothing, tools=nothing)
    assert PromptCache().apply(request, provider="anthropic") == request


def test_the_last_tool_that_is_not_deferred_is_marked():
    tools = [tool("a"), tool("b", defer_loading=False), tool("c", defer_loading=True)]
    assert placed(anthropic_request(tools=tools), under="tools") == {"tools.1"}


def test_sections_that_hold_a_point_get_no_second_one():
    request = anthropic_request(
        [text(**control()), text()],
        [text(**control()), text()],
        tools=[tool("a", **control()), tool("b")],
    )
    assert PromptCache().apply(request, provider="anthropic") == request


def test_the_last_user_message_with_content_is_marked_before_a_prefill():
    messages = [user(text()), assistant(text()), user(text()), user(), assistant(text("{"))]
    assert placed(anthropic_request(messages=messages), under="mess") == {"messages.2.content.0"}


@pytest.mark.parametrize("last", [THINKING, text(" "), {"type": "hologram"}])
def test_blocks_that_cannot_be_marked_are_stepped_over(last):
    request = anthropic_request(question=[text(), last])
    assert placed(request, under="messages") == {"messages.0.content.0"}


def test_free_slots_go_to_messages_then_system_then_tools():
    def with_earlier_points(count):
        earlier = user(*[text(**control())] * count)
        return placed(anthropic_request(messages=[earlier, assistant(text()), user(text())]))

    assert {"messages.2.content.0", "system.0"} < with_earlier_points(2)
    assert "tools.0" not in with_earlier_points(2)
    assert all(place.startswith("messages") for place in with_earlier_points(3))
    assert "messages.2.content.0" not in with_earlier_points(4)


def test_three_hand_placed_system_points_leave_no_slot_for_tools():
    request = anthropic_request([text(**control())] * 3)
    assert placed(request) == {"system.0", "system.1", "system.2", "messages.0.content.0"}


def test_points_nested_in_tool_results_and_documents_use_slots():
    found = {"type": "search_result", "content": [text(**control())]}
    quoted = {"type": "document", "source": {"type": "content", "content": [text(**control())]}}
    result = {"type": "tool_result", "content": [text(**control()), found, quoted]}
    request = anthropic_request(messages=[user(result), assistant(text()), user(text())])
    assert placed(request) == {*points(request), "messages.2.content.0"}


def test_tool_schemas_and_inputs_are_not_searched_for_markers():
    decoy = {"content": [text(**control())] * 5, **control()}
    call = {"type": "tool_use", "id": "1", "name": "f", "input": decoy}
    request = anthropic_request(
        tools=[tool(input_schema=decoy)], messages=[user(text()), assistant(call), user(text())]
    )
    assert placed(request) - {*points(request)} == {"tools.0", "system.0", "messages.2.content.0"}


def test_a_request_over_four_points_comes_back_unchanged_with_a_warning(warnings):
    request = anthropic_request([text(**control())] * 5)
    assert PromptCache(ttl="1h").apply(request, provider="anthropic") == request
    assert "more than 4" in warnings()[0]


@pytest.mark.parametrize("fields", [control(), {"extra_body": control()}])
def test_top_level_cache_control_is_the_messages_point_and_uses_a_slot(fields):
    request = anthropic_request([text(**control())] * 3, **fields)
    assert PromptCache().apply(request, provider="anthropic") == request


def test_a_section_replaced_through_extra_body_is_counted_and_left_alone():
    request = anthropic_request(extra_body={"system": [text(**control())] * 3})
    marked = PromptCache(ttl="1h").apply(request, provider="anthropic")
    assert marked == request | {"messages": [user(text(**control("5m")))]}


def test_sdk_objects_and_bytes_pass_through_as_the_same_objects():
    reply, picture = TextBlock(type="text", text="hi"), {"type": "image", "source": {"data": b"x"}}
    request = anthropic_request(messages=[assistant(reply), user(picture, reply)], unknown=object())
    marked = PromptCache().apply(request, provider="anthropic")
    assert marked["messages"][0] is request["messages"][0]
    assert marked["messages"][1]["content"] == [picture | control(), reply]
    assert marked["messages"][1]["content"][0]["source"] is picture["source"]
    assert marked["unknown"] is request["unknown"]


def test_a_point_on_an_sdk_object_counts_and_keeps_its_five_minutes():
    block = TextBlock(type="text", text="rules", **control())
    marked = PromptCache(ttl="1h").apply(anthropic_request([block]), provider="anthropic")
    assert marked["system"] == [block]
    assert points(marked) == {"tools.0": "1h", "messages.0.content.0": "5m"}


def test_a_generator_is_not_used_up(warnings):
    request = anthropic_request(messages=(message for message in [user(text())]))
    marked = PromptCache().apply(request, provider="anthropic")
    assert (list(marked["messages"]), points(marked)) == ([user(text())], {})
    assert "pass a list" in warnings()[0]


@pytest.mark.parametrize(
    ("blocks", "index"),
    [
        ([{"text": "a"}, document("pdf")], 2),
        ([{"text": "a"}, document("csv"), {"reasoningContent": {}}, {"text": " "}], 1),
        ([{"toolResult": {"toolUseId": "1", "content": []}}], 1),
        ([document("csv")], None),
    ],
)
def test_converse_steps_back_to_a_block_that_a_point_may_follow(blocks, index):
    expected = {f"messages.0.content.{index}"} if index else set()
    assert placed(converse_request(messages=[user(*blocks)]), "bedrock", "messages") == expected


@pytest.mark.parametrize("strategy", ["auto", "anthropic"])
def test_nova_gets_points_after_the_text_of_three_turns_and_none_on_tools(strategy):
    picture, result = {"image": {}}, {"toolResult": {}}
    messages = [user({"text": "a"}, picture)] * 4 + [user(result)]
    request = converse_request(modelId=NOVA, messages=messages)
    assert placed(request, "bedrock", strategy=strategy) == {
        "system.1",
        *(f"messages.{index}.content.1" for index in (1, 2, 3)),
    }


def test_nova_fills_the_remaining_slots_newest_first():
    system = [{"text": "a"}, cache_point()] * 3
    request = converse_request(system, modelId=NOVA, messages=[user({"text": "a"})] * 3)
    assert placed(request, "bedrock", "messages") == {"messages.2.content.1"}


def test_litellm_marks_a_tool_message_on_the_message():
    messages = [user(text()), {"role": "tool", "tool_call_id": "1", "content": "found"}]
    assert placed(litellm_request(messages=messages), "litellm", "messages") == {"messages.1"}


def test_litellm_points_on_functions_and_tool_calls_use_slots():
    tools = [{"type": "function", "function": {"name": "f", **control()}}, function()]
    calls = {"role": "assistant", "tool_calls": [function(**control())] * 2}
    request = litellm_request(tools=tools)
    request["messages"].insert(1, calls)
    assert placed(request, "litellm") == {*points(request), "messages.2.content.0"}


def test_litellm_system_section_is_the_leading_system_and_developer_messages():
    roles = ["system", "developer", "user", "system"]
    messages = [{"role": role, "content": "words"} for role in roles]
    assert placed(litellm_request(messages=messages), "litellm", "messages") == {
        "messages.1.content.0",
        "messages.2.content.0",
    }


@pytest.mark.parametrize(
    ("model", "last", "index"),
    [
        ("anthropic/claude-sonnet-5", CSV_FILE, 1),
        ("vertex_ai/claude-sonnet-5", CSV_FILE, 1),
        (f"bedrock/{BEDROCK_CLAUDE}", CSV_FILE, 0),
        (f"bedrock/{BEDROCK_CLAUDE}", PDF_FILE, 1),
        (f"bedrock/{BEDROCK_CLAUDE}", {"type": "image_url", "image_url": "data:text/csv;,"}, 0),
        (f"bedrock/{BEDROCK_CLAUDE}", {"type": "image_url", "image_url": "data:image/png;,"}, 1),
    ],
)
def test_litellm_keeps_the_document_rule_for_bedrock(model, last, index):
    request = litellm_request(question=[text(), last], model=model)
    assert placed(request, "litellm", "messages.1") == {f"messages.1.content.{index}"}


def test_litellm_injection_points_leave_the_marking_to_litellm(warnings):
    request = litellm_request(cache_control_injection_points=[{"location": "message"}])
    assert PromptCache().apply(request, provider="litellm") == request
