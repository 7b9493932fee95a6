"""Every way to call the SDKs' endpoints."""

import inspect

import anthropic
import openai
from pydantic import BaseModel

QUESTION = "What is the capital of France?"


class Answer(BaseModel):
    text: str


def said(text):
    return [{"role": "user", "content": text}]


def chat(text=QUESTION, limit=99, **more):
    return {"model": "gpt-4o", "messages": said(text), "max_tokens": limit, **more}


def responses(text=QUESTION, limit=99, **more):
    return {"model": "gpt-4o", "input": text, "max_output_tokens": limit, **more}


def messages(text=QUESTION, limit=99, **more):
    return chat(text, limit, model="claude-sonnet-5", **more)


# Each endpoint's SDK, resource, request, and the argument that takes a schema.
APIS = {
    "chat": (openai, lambda client: client.chat.completions, chat, "response_format"),
    "responses": (openai, lambda client: client.responses, responses, "text_format"),
    "messages": (anthropic, lambda client: client.messages, messages, "output_format"),
    "beta": (anthropic, lambda client: client.beta.messages, messages, "output_format"),
}

STYLES = {
    "create": lambda api, request, schema: api.create(**request),
    "stream": lambda api, request, schema: api.create(**request, stream=True),
    "parse": lambda api, request, schema: api.parse(**request, **schema),
    "stream helper": lambda api, request, schema: api.stream(**request),
    "raw": lambda api, request, schema: api.with_raw_response.create(**request),
    "raw stream": lambda api, request, _: api.with_raw_response.create(**request, stream=True),
    "streaming response": lambda api, request, _: api.with_streaming_response.create(
        **request, stream=True
    ),
}


def parse_stream(api, request, schema):
    return api.stream(**request, **schema)


async def read(thing):
    """Follow whatever an SDK returns, down to its reply or the list of its events."""
    if inspect.isawaitable(thing):
        return await read(await thing)
    if isinstance(thing, BaseModel):
        return thing
    if hasattr(thing, "parse"):
        return await read(thing.parse())
    if hasattr(thing, "__aiter__"):
        return [event async for event in thing]
    if hasattr(thing, "__iter__"):
        return list(thing)
    if hasattr(thing, "__aenter__"):
        async with thing as inner:
            return await read(inner)
    with thing as inner:
        return await read(inner)
