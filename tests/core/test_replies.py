import json
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pytest
from anthropic.types import Message
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from cache_middleware.core.replies import is_cut_off

FinishReason = Enum("FinishReason", "STOP MAX_TOKENS SAFETY")


@dataclass(slots=True)
class Step:
    reply: object


def chat(reason):
    message = {"role": "assistant", "content": "Once upon"}
    choices = [{"message": message, "finish_reason": each} for each in ("stop", reason)]
    return ChatCompletion.construct(choices=choices)


def response(status):
    return Response.construct(object="response", status=status)


def output_message(status):
    return {"type": "message", "role": "assistant", "status": status}


def claude(reason):
    return Message.construct(stop_reason=reason)


def langchain(reason):
    return AIMessage("Once upon", response_metadata={"finish_reason": reason})


def bedrock(reason):
    return {"output": {}, "stopReason": reason}


def gemini(reason):
    return {"candidates": [{"finish_reason": FinishReason[reason]}]}


def gemini_prompt(reason):
    return {"promptFeedback": {"blockReason": reason}}


@pytest.mark.parametrize(
    ("reply", "whole", "cut"),
    [
        (chat, "tool_calls", "length"),
        (chat, None, "content_filter"),
        (response, "completed", "incomplete"),
        (response, "completed", "failed"),
        (output_message, "completed", "incomplete"),
        (claude, "end_turn", "max_tokens"),
        (claude, "tool_use", "refusal"),
        (langchain, "stop", "length"),
        (bedrock, "end_turn", "guardrail_intervened"),
        (gemini, "STOP", "MAX_TOKENS"),
        (gemini, "STOP", "SAFETY"),
        (gemini_prompt, None, "PROHIBITED_CONTENT"),
    ],
)
@pytest.mark.parametrize(
    "place",
    [
        lambda reply: reply,
        lambda reply: reply.model_dump() if hasattr(reply, "model_dump") else reply,
        lambda reply: {"steps": [1, ("a", Step(reply))]},
        lambda reply: [*range(999), reply],
        lambda reply: json.dumps(
            reply, default=lambda each: getattr(each, "name", 0) or dict(each)
        ),
    ],
)
def test_a_reply_is_cut_off_only_if_its_provider_says_so(reply, whole, cut, place):
    assert [is_cut_off(place(reply(reason))) for reason in (whole, cut)] == [False, True]


def test_ordinary_data_is_not_a_reply():
    circular = []
    circular += [circular] * 100
    assert not is_cut_off(
        [
            "length",
            {"status": "incomplete", "role": "admin", "stop_reason": "red light"},
            {"finish_reason": np.arange(3), "object": np.arange(3), 1: Message},
            circular,
        ]
    )
