"""Fixtures for your own tests. Add `pytest_plugins = ["cache_middleware.testing"]` to conftest.py.

Nothing loads this by itself, so other pytest runs neither pay for it nor meet it.
"""

import inspect
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest
from celery import Celery, current_app

from cache_middleware.admin.actions import task_cache_of
from cache_middleware.admin.names import cached_tasks
from cache_middleware.celery.cache import TaskCache
from cache_middleware.celery.task import CachedTask
from cache_middleware.core import context
from cache_middleware.store import upkeep

URL_VARIABLE = "TASK_CACHE_TEST_URL"
TEST_TENANT = "test"
_START_SECONDS = 30


@pytest.fixture(scope="session")
def task_cache_url() -> Iterator[str]:
    """TASK_CACHE_TEST_URL, or else a private server. Never the one in the app's settings."""
    if url := os.environ.get(URL_VARIABLE):
        yield url
        return
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        message = f"task_cache needs valkey-server or redis-server on PATH, or {URL_VARIABLE}"
        pytest.fail(message, pytrace=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "socket")
        command = [program, "--port", "0", "--unixsocket", str(path), "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                _wait_for(server, path)
                yield f"unix://{path}"
            finally:
                server.kill()


@pytest.fixture
def task_cache_app() -> Celery:
    """Override this if your tests have several Celery apps."""
    return current_app


@pytest.fixture
def task_cache(task_cache_app: Celery, task_cache_url: str) -> Iterator[TaskCache]:
    """The app's TaskCache, empty. Tasks run in the test's process, for the tenant "test"."""
    cache = task_cache_of(task_cache_app)
    settings = {
        "task_always_eager": True,
        "task_cache_url": task_cache_url,
        "task_cache_redis_options": {},
        "task_cache_prefix": f"test-{uuid4().hex}",
    }
    with _configured(cache, settings), context.tenant(TEST_TENANT):
        yield cache
        for namespace in cache.store.namespaces():
            upkeep.purge(cache.store, namespace)
        with cache.store.server.client() as client:
            for name in ("disabled", "purged", "sweep"):
                client.unlink(cache.store.keyspace.fleet + name)


@contextmanager
def _configured(cache: TaskCache, settings: dict[str, Any]) -> Iterator[None]:
    # With a namespace, as in Django, a setting under its prefixed name would win over ours.
    conf, namespace = cache.app.conf, cache.app.namespace
    if namespace:
        settings = {f"{namespace}_{name}".upper(): value for name, value in settings.items()}
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setitem(conf.changes, name, value)
            _read_settings_again(cache)
            yield
    finally:
        _read_settings_again(cache)


def _read_settings_again(cache: TaskCache) -> None:
    _forget(cache, TaskCache)
    for task in cached_tasks(cache).values():
        _forget(task, CachedTask)


def _forget(instance: object, owner: type) -> None:
    for name, _ in inspect.getmembers_static(owner, lambda it: isinstance(it, cached_property)):
        vars(instance).pop(name, None)


def _wait_for(server: subprocess.Popen[bytes], path: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                return
        time.sleep(0.005)
    pytest.fail(f"{server.args!r} did not start", pytrace=False)
