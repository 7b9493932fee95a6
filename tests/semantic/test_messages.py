import copy

import pytest

from cache_middleware.semantic.messages import MAX_TEXT_LENGTH, split_prompt

SHAPES = {
    "string": lambda text: text,
    "chat and anthropic": lambda text: [{"type": "text", "text": text}, {"type": "image"}],
    "responses": lambda text: [{"type": "input_text", "text": text}],
    "bedrock": lambda text: [{"text": "context"}, {"text": text}, {"cachePoint": {}}],
}


def chat(content, system="Be brief."):
    return [{"role": "system", "content": system}, {"role": "user", "content": content}]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_only_the_last_user_text_is_left_out_of_the_rest(shape):
    messages = chat(shape("Why?"))
    untouched = copy.deepcopy(messages)
    prompt = split_prompt(messages)
    assert prompt.text == "Why?"
    assert prompt.rest == split_prompt(chat(shape("How?"))).rest
    assert prompt.rest != split_prompt(chat(shape("Why?"), system="Be rude.")).rest
    assert messages == untouched


@pytest.mark.parametrize(
    "value",
    [
        None,
        " ",
        [],
        ["text"],
        pytest.param("x" * (MAX_TEXT_LENGTH + 1), id="too long"),
        [*chat("Why?"), {"role": "assistant", "content": "Because"}],
        [*chat("Why?"), {"role": "tool", "content": "42"}],
        chat([{"type": "text", "text": "Why?"}, {"type": "tool_result", "content": "42"}]),
        chat([{"text": "Why?"}, {"toolResult": {}}]),
        chat("Hi, where is the bank?", system="Translate each message to Polish."),
    ],
)
def test_some_values_may_only_match_exactly(value):
    assert split_prompt(value) is None
