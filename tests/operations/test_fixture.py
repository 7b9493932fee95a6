"""`cache_middleware.testing`, in a project of a user's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from worker.local import free_port, server_binary

PROJECT = """
from celery import Celery
from cache_middleware import Exact, TaskCache

class Settings:
    CELERY_BROKER_URL = CELERY_RESULT_BACKEND = CELERY_TASK_CACHE_URL = "redis://127.0.0.1:{port}"
    CELERY_TASK_ALWAYS_EAGER = False

app = Celery("shop")
app.config_from_object(Settings, namespace="CELERY")
cache = TaskCache(app)
runs = []

@app.task(cache=Exact())
def price(item):
    runs.append(item)
    return len(runs)
"""
TESTS = """
import pytest
from shop import app, cache, price

@pytest.mark.parametrize("again", range(2))
def test_each_test_begins_with_an_empty_cache(task_cache, again):
    first, second = price.delay("tea"), price.delay("tea")
    assert [task_cache.outcome(first), task_cache.outcome(second)] == ["miss", "hit"]
    assert price("tea") == first.get()
    assert task_cache.stats("test").hits == 2
    task_cache.disable(price)

def test_the_app_has_its_own_settings_back():
    assert not app.conf.task_always_eager
    assert cache.settings.address.url.endswith(":{port}")
    assert cache.settings.prefix == "shop:cache"
    assert cache.tenant() is None
"""


@pytest.fixture
def run_pytest(tmp_path):
    port = free_port()  # the app's own server, which is not there
    (tmp_path / "shop.py").write_text(PROJECT.format(port=port))
    (tmp_path / "test_shop.py").write_text(TESTS.format(port=port))
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["cache_middleware.testing"]\n')

    def run(**env):
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | env
        command = [sys.executable, "-m", "pytest", "-q"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    return run


def test_the_fixture_starts_a_private_server(run_pytest):
    assert "3 passed in" in run_pytest(PATH=str(Path(server_binary()).parent))


def test_the_fixture_leaves_a_given_server_as_it_was(run_pytest, redis_url, redis_client):
    redis_client.set("theirs", 1)
    assert "3 passed in" in run_pytest(TASK_CACHE_TEST_URL=redis_url, PATH="")
    assert redis_client.keys() == [b"theirs"]
    assert redis_client.info("commandstats")["cmdstat_evalsha"]["calls"] > 0


def test_without_a_server_the_fixture_says_what_it_needs(run_pytest):
    assert "needs valkey-server or redis-server on PATH" in run_pytest(PATH="")
