"""Each way of calling a provider through its real SDK, aimed at a stand-in."""

import asyncio
from typing import NamedTuple

import anthropic
import boto3
import openai

from tests.prompt import shapes


def anthropic_client(url, kind=anthropic.Anthropic):
    return kind(base_url=url, api_key="dummy", max_retries=0)


def openai_client(url, kind=openai.OpenAI):
    return kind(base_url=f"{url}/v1", api_key="dummy", max_retries=0)


def bedrock_client(url):
    return boto3.Session().client("bedrock-runtime", endpoint_url=url)


def litellm_function(name):
    import litellm  # it takes seconds, which the workers of other tests need not spend

    return getattr(litellm, name)


class Way(NamedTuple):
    client: object  # url -> client
    request: object  # (system, question, url) -> keyword arguments
    call: object  # (client, request) -> the answer's text

    def ask(self, wrap, url, system, question):
        answer = self.call(wrap(self.client(url)), self.request(system, question, url))
        return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer


def read_helper(manager):
    with manager as stream:
        return stream.get_final_text()


async def read_async_helper(client, request):
    async with client, client.messages.stream(**request) as stream:
        return await stream.get_final_text()


def read_chat_helper(client, request):
    with client.chat.completions.stream(**request) as stream:
        return chat_text(stream.get_final_completion())


def read_responses_helper(client, request):
    with client.responses.stream(**request) as stream:
        return stream.get_final_response().output_text


def chat_text(completion):
    return completion.choices[0].message.content


def chunk_text(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


async def await_chat(create, request):
    return chat_text(await create(**request))


async def await_chunks(create, request):
    return chunk_text([chunk async for chunk in await create(**request, stream=True)])


async def closing(client, answer):
    async with client:
        return await answer


def converse_stream_text(client, request):
    events = client.converse_stream(**request)["stream"]
    return "".join(
        e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e
    )


def ways(name, client, build, calls):
    return {f"{name}-{how}": Way(client, build, call) for how, call in calls.items()}


def direct(build):
    return lambda system, question, url: build(system, question)


def litellm_ways(name, model, path=""):
    def build(system, question, url):
        endpoint = {"api_base": url + path, "api_key": "dummy"}
        return shapes.litellm_request(system, question, model=model, **endpoint)

    calls = {
        "plain": lambda c, r: chat_text(c(r.pop("model"), **r)),
        "stream": lambda c, r: chunk_text(c(**r, stream=True)),
    }
    async_calls = {"async": await_chat, "async-stream": await_chunks}
    return ways(name, lambda url: litellm_function("completion"), build, calls) | ways(
        name, lambda url: litellm_function("acompletion"), build, async_calls
    )


def without_tools(build):
    """The stand-in's Chat API would answer with a tool call."""
    return lambda *arguments: {k: v for k, v in build(*arguments).items() if k != "tools"}


WAYS = {
    **ways(
        "anthropic",
        anthropic_client,
        direct(shapes.anthropic_request),
        {
            "plain": lambda c, r: c.messages.create(**r).content[0].text,
            "beta": lambda c, r: c.beta.messages.create(**r).content[0].text,
            "parse": lambda c, r: c.messages.parse(**r).content[0].text,
            "copy": lambda c, r: c.with_options(timeout=9).messages.create(**r).content[0].text,
            "raw": lambda c, r: c.messages.with_raw_response.create(**r).parse().content[0].text,
            "helper": lambda c, r: read_helper(c.messages.stream(**r)),
            "stream": lambda c, r: "".join(
                event.delta.text
                for event in c.messages.create(**r, stream=True)
                if event.type == "content_block_delta"
            ),
        },
    ),
    "anthropic-async-helper": Way(
        lambda url: anthropic_client(url, anthropic.AsyncAnthropic),
        direct(shapes.anthropic_request),
        read_async_helper,
    ),
    **ways(
        "chat",
        openai_client,
        direct(shapes.chat_request),
        {
            "plain": lambda c, r: chat_text(c.chat.completions.create(**r)),
            "parse": lambda c, r: chat_text(c.chat.completions.parse(**r)),
            "raw": lambda c, r: chat_text(c.chat.completions.with_raw_response.create(**r).parse()),
            "stream": lambda c, r: chunk_text(c.chat.completions.create(**r, stream=True)),
            "helper": read_chat_helper,
        },
    ),
    **ways(
        "chat",
        lambda url: openai_client(url, openai.AsyncOpenAI),
        direct(shapes.chat_request),
        {
            "async": lambda c, r: closing(c, await_chat(c.chat.completions.create, r)),
            "async-stream": lambda c, r: closing(c, await_chunks(c.chat.completions.create, r)),
        },
    ),
    **ways(
        "responses",
        openai_client,
        direct(shapes.responses_request),
        {
            "plain": lambda c, r: c.responses.create(**r).output_text,
            "helper": read_responses_helper,
        },
    ),
    **ways(
        "converse",
        bedrock_client,
        direct(shapes.converse_request),
        {
            "plain": lambda c, r: c.converse(**r)["output"]["message"]["content"][0]["text"],
            "stream": converse_stream_text,
        },
    ),
    **litellm_ways("litellm-anthropic", f"anthropic/{shapes.CLAUDE}"),
    **litellm_ways("litellm-bedrock", f"bedrock/{shapes.BEDROCK_CLAUDE}"),
    **{
        name: way._replace(request=without_tools(way.request))
        for name, way in litellm_ways("litellm-openai", "openai/gpt-4.1", "/v1").items()
    },
}
