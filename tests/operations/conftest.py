import json
import sys
from contextlib import ExitStack

import pytest
from celery.bin.celery import celery
from click.testing import CliRunner

from tests.operations.browser import Page, chromium
from tests.operations.flower import WITH_LOGIN, Flower
from worker.provider import StandInProvider


@pytest.fixture
def tasks(deployment):
    return deployment.tasks


@pytest.fixture
def provider():
    with StandInProvider() as provider:
        yield provider


@pytest.fixture
def start_flower(deployment):
    with ExitStack() as stack:

        def start(*options, env=None, **more):
            env, cache = deployment.env | (env or {}), getattr(deployment.tasks, "cache", None)
            if store := cache and cache.store:
                store.flush_hits()
            flower = Flower(deployment.module_name, *options, env=env, store=store, **more)
            return stack.enter_context(flower)

        yield start


@pytest.fixture(scope="module")
def _shared_flowers():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def flower(deployment, _shared_flowers):
    """One with a login, which lives as long as the module's shared deployment."""
    stack, flowers = _shared_flowers
    if deployment not in flowers:
        store = deployment.tasks.cache.store
        flower = Flower(deployment.module_name, WITH_LOGIN, env=deployment.env, store=store)
        flowers[deployment] = stack.enter_context(flower)
    return flowers[deployment]


@pytest.fixture(scope="package")
def _chromium():
    with chromium() as session:
        yield session


@pytest.fixture
def browser(_chromium):
    """A page may load nothing from elsewhere, and none of its scripts may fail."""
    yield _chromium
    foreign = _chromium.execute_script(
        "return performance.getEntriesByType('resource').map((each) => each.name)"
        "  .filter((url) => new URL(url).origin !== location.origin)"
    )
    _chromium.get("about:blank")
    _chromium.execute_cdp_cmd("Network.clearBrowserCookies", {})
    assert foreign == []
    assert [entry for entry in _chromium.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def page(browser, flower):
    return Page(browser, flower.url)


@pytest.fixture
def command(deployment, monkeypatch):
    """Run `celery -A app cache ...` here, and check its exit code. With --json, parse it."""
    monkeypatch.setitem(sys.modules, deployment.module_name, deployment.tasks)

    def run(*arguments, code=0, input=None):
        line = ["-A", deployment.module_name, "cache", *arguments]
        result = CliRunner().invoke(celery, line, input=input, catch_exceptions=False, color=True)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run
