"""Real agent frameworks, with a wrapped client and cached tools, in tasks that are not cached."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import AsyncOpenAI

from cache_middleware import Exact, tenant
from tests.prompt.agents import JOBS

STEPS = 10  # model calls; each but the last calls a tool

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("framework", JOBS),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


@pytest.fixture
def tool_runs():
    return []


@pytest.fixture
def job(cache, provider, tool_runs, framework, stream):
    def make_tool(name):
        def tool(topic: str) -> str:
            """Look a topic up."""
            tool_runs.append(name)
            return json.dumps({"topic": topic})

        tool.__name__ = tool.__qualname__ = name
        return cache.cached(Exact(version=1))(tool)

    tools = [make_tool(f"tool_{number}") for number in range(1, STEPS)]

    async def run_agent():
        async with AsyncOpenAI(base_url=provider.openai_url, api_key="dummy", max_retries=0) as gpt:
            return await JOBS[framework](cache.wrap(gpt, Exact()), tools, "Explain caching", stream)

    @cache.app.task(autoretry_for=[Exception], max_retries=1, shared=False, lazy=False)
    def agent():
        return asyncio.run(run_agent())

    def job():
        with tenant("acme"):
            return agent.apply().get(disable_sync_subtasks=False)

    return job


def test_ten_equal_jobs_at_once_cost_one_and_a_rerun_nothing(job, provider, tool_runs):
    with ThreadPoolExecutor(10) as threads:
        answers = {each.result() for each in [threads.submit(job) for _ in range(10)]}
    assert (len(provider.calls), len(tool_runs)) == (STEPS, STEPS - 1)

    assert answers == {job()}
    assert "You asked: Explain caching" in answers.pop()
    assert (len(provider.calls), len(tool_runs)) == (STEPS, STEPS - 1)


def test_a_job_that_fails_at_step_nine_pays_only_for_what_is_left(job, provider, tool_runs):
    provider.failure = lambda _: 500 if len(provider.calls) == 8 and not provider.failed else None

    assert "You asked: Explain caching" in job()

    assert (len(provider.failed), len(provider.calls), len(tool_runs)) == (1, STEPS, STEPS - 1)
