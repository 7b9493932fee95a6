import anthropic
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from cache_middleware import chat_key
from cache_middleware.keys.digests import digest

HELLO = [{"role": "user", "content": "Hello"}]


def langchain_chat(id, ticket):
    call = {"name": "read", "args": {"id": ticket}, "id": f"call_{id}"}
    messages = [
        HumanMessage("Hi", id=id),
        AIMessage("", id=id, tool_calls=[call], response_metadata={"created": id}),
        ToolMessage("open", tool_call_id=call["id"], id=id),
    ]
    return {"messages": messages, "step": 1}


def openai_chat(id, ticket):
    call = {"id": id, "type": "function", "function": {"name": "read", "arguments": ticket}}
    reply = openai.types.chat.ChatCompletionMessage(role="assistant", tool_calls=[call])
    return [*HELLO, reply, {"role": "tool", "tool_call_id": id, "content": "open"}]


def responses_chat(id, ticket):
    return [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "arguments": "{}"},
        {"type": "function_call_output", "call_id": id, "output": [{"id": ticket}]},
    ]


def anthropic_chat(id, ticket):
    use = anthropic.types.ToolUseBlock(type="tool_use", id=id, name="read", input={"id": ticket})
    return [
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]},
    ]


def bedrock_chat(id, ticket):
    result = {"toolUseId": id, "content": [{"json": {"id": ticket}}]}
    return [{"role": "user", "content": [{"toolResult": result}]}]


@pytest.mark.parametrize(
    "chat", [langchain_chat, openai_chat, responses_chat, anthropic_chat, bedrock_chat]
)
def test_chat_key_ignores_random_ids_but_not_those_in_a_tools_data(chat):
    first, again, other = (digest(chat_key(chat(*each))) for each in ("a1", "b1", "a2"))
    assert first == again != other


@pytest.mark.parametrize(
    "chat",
    [
        lambda id: [
            {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]},
            {"role": "tool", "tool_call_id": id, "content": "yes"},
        ],
        lambda id: [{"type": "item_reference", "id": id}],
        lambda id: [{"type": "reasoning", "id": id, "summary": []}],
        lambda id: [{"type": "image_generation_call", "id": id}],
        lambda id: [{"role": "assistant", "content": None, "audio": {"id": id}}],
        lambda id: [{"role": "user", "content": [{"type": "image", "id": id}]}],
        lambda id: [{"id": id, "role": "admin"}],
    ],
)
def test_chat_key_keeps_an_id_that_means_something(chat):
    assert digest(chat_key(chat("a"))) != digest(chat_key(chat("b")))
