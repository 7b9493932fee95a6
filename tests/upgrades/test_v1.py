"""The format `v1`, as the released code writes it, opens whole with today's."""

import io
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from cache_middleware import Cache, Exact, ToolResultCache, tenant
from cache_middleware.store.statistics import read_tenants
from tests.flights.stage import PATIENCE, Stage
from worker.local import Process, wait_until
from worker.local.binaries import PROJECT_ROOT

RELEASE = "ad56e6b"
APP = "tests.upgrades.released_app"

pytestmark = pytest.mark.deployment(APP, workers=0, settings={"task_cache_lease": 1})


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder in which Python finds the released package, and the program."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", RELEASE, "cache_middleware", "tests/support", "tests/__init__.py"]
    archive = subprocess.check_output(command, cwd=PROJECT_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    shutil.copytree(PROJECT_ROOT / "tests" / "upgrades", folder / "tests" / "upgrades")
    return folder


@pytest.fixture
def today(deployment):
    with tenant("acme"):
        yield Stage(deployment)


def run(released, step):
    return subprocess.check_output([sys.executable, "-m", APP, step], cwd=released, text=True)


def test_entries_quotas_switches_and_statistics(released, today):
    run(released, "store")
    stats = today.cache.stats("acme", "value")
    assert (stats.hits, stats.misses, stats.entries) == (3, 3, 5)

    for name, value in today.VALUES.items():
        key = ToolResultCache.hash_key("acme", "tool", {"name": name})
        assert today.results().get(key) == today.value(name) == value
    assert today.answers().find(today.QUESTION).result == "Open Settings."
    assert (today.varied("new"), today.ask(today.QUESTION)) == (1, 1)
    assert len(today.runs()) == 5
    assert (today.off(), today.off()) == (1, 2)
    store = today.cache.store
    [record] = read_tenants(store, [store.keyspace.of("acme")])
    assert (record.max_entries, record.counters["value"]["hit"]) == (50, 6)
    assert [namespace.id for namespace in store.namespaces()] == [record.namespace.id]

    assert today.cache.invalidate_tag("name:large") == today.value.invalidate("plain") == 1
    assert today.results().invalidate(key) == today.answers().invalidate(today.QUESTION) == 1
    assert today.cache.purge("acme") == 3


def test_released_code_works_beside_todays(released, today):
    assert today.varied("new") == 1
    assert run(released, "read").split() == ["1", "1"]
    assert today.varied("new") == 2


def test_released_entries_of_the_standalone_classes_escape_the_limits_of_others(released, today):
    results = ToolResultCache(today.URL, max_entries=3)
    keys = [results.hash_key("acme", "tool", {"name": name}) for name in today.VALUES]
    assert all(results.set(key, "today's") for key in keys)
    run(released, "store")  # replaces them, and knows nothing of their group

    double = Cache(today.URL, max_entries=1).cached(Exact(version=1))(lambda number: 2 * number)
    assert [double(1), double(2)] == [2, 4]
    assert list(map(results.get, keys)) == list(today.VALUES.values())
    assert today.answers().find(today.QUESTION).result == "Open Settings."

    newer = [results.hash_key("acme", "tool", number) for number in range(3)]
    assert all(results.set(key, "newer") for key in newer)
    assert list(map(results.get, newer)) == ["newer"] * 3
    assert results.stats("acme").entries == 3


def test_waiting_calls(released, today):
    worker = [sys.executable, "-m", "celery", "-A", APP, "worker", "--pool=solo"]
    with (
        Process(worker, cwd=released, env=today.env) as old_worker,
        subprocess.Popen(
            [sys.executable, "-m", APP, "park"],
            cwd=released,
            env=os.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as caller,
    ):
        ids = caller.stdout.readline().split()
        with today.server.client(0) as broker:
            wait_until(
                lambda: sum(map(broker.hlen, broker.scan_iter("*:waiting:*", _type="hash"))) == 2,
                PATIENCE,
            )
        old_worker.kill()
    today.add_worker()
    assert [today.app.AsyncResult(id).get(timeout=PATIENCE) for id in ids] == ["done", "DONE"]
