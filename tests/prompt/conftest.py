import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from celery import Celery

from cache_middleware import TaskCache, tenant
from cache_middleware.core import errors
from worker.provider import StandInProvider


def pytest_collection_modifyitems(items):
    about_litellms_own_types = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")
    for item in items:
        item.add_marker(about_litellms_own_types)


@pytest.fixture
def provider():
    with StandInProvider() as stand_in:
        yield stand_in


@pytest.fixture
def warnings(caplog, monkeypatch):
    """A function that returns the warnings logged so far in this test."""
    monkeypatch.setattr(errors, "_warned_at", {})
    caplog.set_level(logging.WARNING, "cache_middleware")
    return lambda: [each.message for each in caplog.records if each.name == "cache_middleware"]


@pytest.fixture
def cache(redis_url):
    """The TaskCache of an app whose tasks are called directly, in this process."""
    with Celery("prompts", broker=redis_url, backend=redis_url, set_as_current=False) as app:
        yield TaskCache(app)


@pytest.fixture
def in_task(cache):
    """Call a function inside a task that is not cached."""

    @cache.app.task(name="llm", shared=False, lazy=False)
    def llm(function, *arguments):
        return function(*arguments)

    def in_task(function, *arguments, tenant_name="acme"):
        with tenant(tenant_name):
            return llm(function, *arguments)

    return in_task


@pytest.fixture
def recorder():
    """A server that keeps the `bodies` of requests to any path, and refuses each with a 400."""

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        server.url, server.bodies = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
