"""The reference LLM tasks, on the test's servers."""

from cache_middleware import TaskCache
from tasks.agent import run_agent
from tasks.llm import ask
from tests.support.app import make_app

__all__ = ["app", "ask", "cache", "run_agent"]

app = make_app()
cache = TaskCache(app)
