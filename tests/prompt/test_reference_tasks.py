"""`ask` and the agent, on a real worker."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cache_middleware import bypass, session, tenant
from tests.prompt.shapes import LONG_TEXT
from worker.local import wait_until
from worker.provider import StandInProvider


@pytest.fixture
def deployment_options(request, provider, tmp_path):
    (tmp_path / "notes.txt").write_text(f"The lighthouse is red.\n{LONG_TEXT}")
    endpoint = {"LLM_BASE_URL": provider.openai_url} if getattr(request, "param", True) else {}
    return {"app": "tests.prompt.reference_app", "env": {"TOOLS_ROOT": str(tmp_path), **endpoint}}


def test_the_agent_reuses_tool_results_and_its_sessions_prefix(deployment, provider, monkeypatch):
    # With random ids of tool calls, a second run would share only the first turn.
    monkeypatch.setattr("worker.provider.answers.token_hex", lambda _: "same")

    def run(session_id):
        with tenant("acme"), session(session_id), bypass():
            return deployment.tasks.run_agent.delay("Is the lighthouse red?").get(60)

    assert "stand-in" in run("one")
    run("one"), run("two")

    answers = provider.calls[2::3]
    assert "The lighthouse is red." in answers[0].request["messages"][-1]["content"]
    assert [call.bill.read > 5000 for call in answers] == [False, True, False]
    assert len({call.request["prompt_cache_key"] for call in provider.calls}) == 2
    wait_until(lambda: deployment.tasks.cache.stats("acme").hits >= 4)  # they are counted behind
    stats = deployment.tasks.cache.stats("acme")
    assert (stats.misses, stats.hits) == (2, 4)
    [usage] = deployment.tasks.cache.usage("acme")
    assert (usage.task, usage.calls) == ("tasks.agent.run_agent", 9)


def test_a_write_drops_exactly_the_answers_that_depended_on_it(deployment, provider, tmp_path):
    tasks, question = deployment.tasks, "Is the lighthouse red?"
    for folder in ("north", "south"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "coast.txt").write_text("The lighthouse is red.")

    def outcomes():
        results = [tasks.run_agent.delay(question, folder=each) for each in ("north", "south")]
        return [result.get(60) and tasks.cache.outcome(result) for result in results]

    with tenant("acme"):
        assert (outcomes(), outcomes()) == (["miss", "miss"], ["hit", "hit"])
        before = tasks.cache.stats("acme").entries
        tasks.write_file.delay("north/coast.txt", "The lighthouse is white.").get(60)
        assert before - tasks.cache.stats("acme").entries == 2  # the search and the read
        assert outcomes() == ["miss", "hit"]
        assert "is white" in provider.calls[-1].request["messages"][-1]["content"]


@pytest.mark.parametrize("deployment_options", [False], indirect=True)
def test_without_an_endpoint_ask_uses_the_stand_in_and_says_so(deployment):
    with tenant("acme"):
        answers = [deployment.tasks.ask.delay("What is a lease?").get(60) for _ in range(3)]
    assert set(answers) == {"[stand-in provider, no model was run] You asked: What is a lease?"}
    assert "LLM_BASE_URL is not set" in deployment.logs()
    [usage] = deployment.tasks.cache.usage("acme")
    assert (usage.calls, usage.avoided_input_tokens) == (1, 2 * usage.input_tokens)


def test_one_providers_answers_are_not_served_for_another(provider, redis_url):
    program = f"""
from celery import Celery
from cache_middleware import TaskCache, tenant
TaskCache(Celery("reference", broker={redis_url!r}))
from tasks.llm import ask
with tenant("acme"):
    ask("What is a lease?")
"""
    with StandInProvider() as other:
        for endpoint in (other.openai_url, provider.openai_url, provider.openai_url):
            env = os.environ | {"LLM_BASE_URL": endpoint}
            subprocess.run([sys.executable, "-c", program], env=env, check=True)
    assert len(provider.calls) == 1


def test_an_empty_answer_is_not_served_again(cache, monkeypatch):
    from tasks import llm  # late, because its tasks join every app made after it

    create = Mock()
    create.return_value.choices = [Mock(**{"message.content": None})]
    client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    monkeypatch.setattr(llm, "client", lambda: client)
    cache.app.set_current()
    with tenant("acme"):
        assert [llm.ask("What is a lease?") for _ in range(2)] == ["", ""]
    assert create.call_count == 2


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("delete_file", "{}", "KeyError"),
        ("read_file", "{", "JSONDecodeError"),
        ("read_file", '{"name": "a"}', "TypeError"),
        ("read_file", '{"path": "no-such-file"}', "FileNotFoundError"),
        ("search_code", '{"pattern": ["a", "b"]}', "TypeError"),
    ],
)
def test_a_models_mistake_goes_back_to_the_model(name, arguments, complaint, cache):
    from tasks.agent import use_tool  # late, because its tasks join every app made after it

    call = SimpleNamespace(function=SimpleNamespace(name=name, arguments=arguments))
    cache.app.set_current()
    assert use_tool(call).startswith(complaint)
