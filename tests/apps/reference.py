"""The reference tasks, on the test's servers."""

from cache_middleware import TaskCache
from tasks.files import read_file, search_code
from tests.support.app import make_app

__all__ = ["app", "cache", "read_file", "search_code"]

app = make_app()
cache = TaskCache(app)
