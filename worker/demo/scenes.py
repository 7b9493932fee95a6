"""What the demo shows one call at a time."""

import time
from typing import Any

from celery import Celery
from rich.console import Console

from cache_middleware import Restart, TaskCache, tenant

RESULT_TIMEOUT = 120
QUESTION = "Who is the leader?"
FOLDERS = ["docs", "cache_middleware/store"]
WRITTEN = "docs/guarantees.md"
READ = [WRITTEN, "docs/tasks.md"]


def show_agent(app: Celery, cache: TaskCache, console: Console) -> None:
    """An agent's whole answers are cached, and a write drops those that depended on it."""
    agent, read = app.tasks["tasks.agent.run_agent"], app.tasks["tasks.files.read_file"]
    calls: dict[str, Any] = {
        f"agent on {each}/": agent.s(QUESTION, folder=each) for each in FOLDERS
    }
    calls |= {f"read {path}": read.s(path) for path in READ}

    def make_calls(title: str) -> None:
        console.print(f"\n{title}", style="bold")
        started = time.perf_counter()
        results = {name: call.delay() for name, call in calls.items()}
        for name, result in results.items():
            result.get(timeout=RESULT_TIMEOUT)
            console.print(f"  {name:36}{cache.outcome(result)}")
        console.print(f"  in {time.perf_counter() - started:.2f} s")

    with tenant("initech"):
        make_calls(f'An agent searches, reads and answers "{QUESTION}"')
        make_calls("The same again")
        write = app.tasks["tasks.writing.write_file"]
        write.delay(WRITTEN, "The leader is the call that runs.\n").get(timeout=RESULT_TIMEOUT)
        make_calls(f"After a write to {WRITTEN}, in a temporary copy")


def show_stream(app: Celery, cache: TaskCache, console: Console) -> None:
    """A leader, its follower and a later hit all read every token."""
    ask = app.tasks["tasks.llm.ask_aloud"]
    console.print("\nThree callers read one streamed answer", style="bold")

    def read(result: Any) -> None:
        console.print("  ", end="")
        for token in cache.stream(result, timeout=RESULT_TIMEOUT):
            console.print("\n  " if token is Restart else token, end="")
        result.get(timeout=RESULT_TIMEOUT)
        console.print(f"  ({cache.outcome(result)})")

    with tenant("initech"):
        for result in [ask.delay(QUESTION), ask.delay(QUESTION)]:
            read(result)
        read(ask.delay(QUESTION))
