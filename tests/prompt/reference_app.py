"""The reference LLM tasks, on the test's servers."""

from cache_middleware import TaskCache
from tasks.agent import run_agent
from tasks.llm import ask
from tasks.writing import write_file
from tests.support.app import make_app

__all__ = ["app", "ask", "cache", "run_agent", "write_file"]

app = make_app()
app.conf.include = ["worker.stand_in"]
cache = TaskCache(app)
