"""An LLM task. Set LLM_BASE_URL and LLM_API_KEY to use an OpenAI-compatible provider."""

import functools
import logging
import os

from celery import shared_task
from openai import OpenAI

from cache_middleware import PromptCache, Semantic
from worker.provider import StandInProvider

BASE_URL = os.environ.get("LLM_BASE_URL")
MODEL = os.environ.get("LLM_MODEL", "gpt-5.6-luna")
SYSTEM_PROMPT = "Answer in one short paragraph. If you do not know, say so."

prompt_cache = PromptCache()


@functools.cache
def client() -> OpenAI:
    """One client a process, made at first use so that it never crosses a fork."""
    if not BASE_URL:
        logging.getLogger(__name__).warning("LLM_BASE_URL is not set: using the stand-in provider")
    base_url = BASE_URL or StandInProvider().start().openai_url
    return prompt_cache.wrap(OpenAI(base_url=base_url, api_key=os.getenv("LLM_API_KEY") or "none"))


@shared_task(cache=Semantic("question", cache_if=bool))
def ask(question: str, model: str = MODEL) -> str:
    completion = client().chat.completions.create(
        model=model,
        messages=[
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": question},
        ],
    )
    return completion.choices[0].message.content or ""
