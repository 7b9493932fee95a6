"""A call through each HTTP client, with a credential wherever one can go."""

import anthropic
import boto3
import httpx
import openai
import requests
from botocore.config import Config

SECRET, PROMPT = "dummy-credential", "private words"
CHAT = {"model": "gpt-5", "max_tokens": 99, "messages": [{"role": "user", "content": PROMPT}]}
SDK = {"api_key": SECRET, "default_query": {"key": SECRET}, "max_retries": 0}


def post(library, url):
    url = f"{url}/v1/messages?q={PROMPT}&key={SECRET}".replace("://", f"://me:{SECRET}@")
    headers = {"x-api-key": SECRET, "cookie": f"id={SECRET}"}
    library.post(url, json=CHAT, headers=headers).raise_for_status()


def bedrock(url):
    config = Config(retries={"total_max_attempts": 1})
    session = boto3.Session("dummy", SECRET, SECRET, "us-east-1")
    return session.client("bedrock-runtime", endpoint_url=url, config=config)


def converse(client):
    client.converse(modelId="nova", messages=[{"role": "user", "content": [{"text": PROMPT}]}])


def through_litellm(url):
    import litellm

    litellm.completion(**CHAT, api_key=SECRET, api_base=f"{url}/v1", max_retries=0)


CALLS = {
    "openai": lambda url: openai.OpenAI(base_url=f"{url}/v1", **SDK).chat.completions.create(
        **CHAT
    ),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, **SDK).messages.create(**CHAT),
    "httpx": lambda url: post(httpx, url),
    "requests": lambda url: post(requests, url),
    "botocore": lambda url: converse(bedrock(url)),
    "litellm": through_litellm,
}
