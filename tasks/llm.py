"""LLM tasks, on the OpenAI-compatible provider that LLM_BASE_URL and LLM_API_KEY name."""

import functools
import os
from typing import Any

from celery import shared_task
from openai import OpenAI

from cache_middleware import Exact, PromptCache, Semantic, emit

MODEL = os.environ.get("LLM_MODEL", "gpt-5.6-luna")
SYSTEM_PROMPT = "Answer in one short paragraph. If you do not know, say so."

prompt_cache = PromptCache()


@functools.cache
def client() -> OpenAI:
    """One client a process, made at first use so that it never crosses a fork."""
    base_url, api_key = os.environ["LLM_BASE_URL"], os.environ.get("LLM_API_KEY") or "none"
    return prompt_cache.wrap(OpenAI(base_url=base_url, api_key=api_key))


@shared_task(cache=Semantic("question", cache_if=bool))
def ask(question: str, model: str = MODEL) -> str:
    completion = client().chat.completions.create(model=model, messages=chat(question))
    return completion.choices[0].message.content or ""


@shared_task(cache=Exact(ttl=3600, cache_if=bool))
def ask_aloud(question: str, model: str = MODEL) -> str:
    """Read its tokens as they come with `cache.stream`."""
    tokens = []
    for event in client().chat.completions.create(
        model=model, messages=chat(question), stream=True
    ):
        if event.choices and (token := event.choices[0].delta.content):
            emit(token)
            tokens.append(token)
    return "".join(tokens)


def chat(question: str) -> list[Any]:
    return [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}]
