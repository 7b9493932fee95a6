import json
import time

import pytest

from cache_middleware import Embedder, tenant
from cache_middleware.admin.commands import checkups
from tests.operations.traffic import APP
from worker.local import Process, celery_command, wait_until

pytestmark = pytest.mark.deployment(APP, shared=True)


@pytest.fixture
def troubles(command, tasks):
    """What is not ok, by check. The exit code must be 1 exactly if there is a problem."""

    def examine(code, timeout=2):
        findings = command("doctor", f"--timeout={timeout}", "--json", code=code)
        assert all(each["fix"] for each in findings if each["status"] == "problem")
        assert any(each["status"] == "problem" for each in findings) == bool(code)
        found = {}
        for each in findings:
            if each["status"] != "ok":
                found.setdefault(each["check"], []).append(f"{each['detail']}: {each['fix']}")
        return {check: "\n".join(texts) for check, texts in found.items()}

    tasks.cache.sweep()
    return examine


@pytest.mark.deployment(settings={"task_cache_sweep_interval": 2})
def test_a_healthy_deployment_passes_once_beat_sweeps(deployment, tasks, command, tmp_path):
    assert "Fix: Run `celery beat`" in command("doctor", code=1)
    with Process(celery_command(APP, "beat", "-s", str(tmp_path / "beat")), env=deployment.env):
        store = tasks.cache.store
        wait_until(lambda: store.server.call("EXISTS", store.keyspace.fleet + "sweep"), 60)
        output = command("doctor", "--timeout=3")
    for check in ("server", "caching", "eviction", "sweep", "tenants", "embedder", "workers"):
        assert f" {check} " in output
    assert "Fix" not in output


def test_an_old_sweep_is_a_problem(tasks, troubles):
    store = tasks.cache.store
    old = {"at": time.time() - 600, "seconds": 0, "tenants": 0, "rows": 0}
    store.server.call("SET", store.keyspace.fleet + "sweep", json.dumps(old))
    assert "The last was 10 min ago" in troubles(1, timeout=0.1)["sweep"]


def test_calls_without_a_tenant_are_named(tasks, troubles):
    tasks.read("a")
    found = troubles(1, timeout=0.1)["tenants"]
    assert "1 call of the last hour had none (read)" in found
    assert "task_cache_default_tenant" in found


def test_past_or_intended_trouble_only_warns(tasks, troubles):
    with tenant("acme"):
        tasks.read(object())
    tasks.cache.disable("ask")
    found = troubles(0, timeout=3)
    assert "an argument cannot be part of a key" in found["uncached"]
    assert "celery cache enable ask" in found["tasks"]


def test_a_failing_embedder_is_a_problem(tasks, troubles, monkeypatch):
    broken = Embedder("zeros", lambda texts: [[0.0, 0.0]])
    monkeypatch.setattr(tasks.ask.cache, "embedder", broken)
    assert "zeros fails on this machine" in troubles(1, timeout=0.1)["embedder"]


@pytest.mark.deployment(shared=False, pool="solo")
def test_workers_on_other_code_or_other_keys_are_named(deployment, troubles):
    deployment.add_worker(env={"READ_VERSION": "2"}, wait=False)
    deployment.add_worker(settings={"task_cache_prefix": "other"}, wait=False)
    deployment.add_worker(app="tests.apps.plain", wait=False)
    for worker in deployment.workers:
        worker.wait_until_ready()
    found = troubles(1, timeout=4)["workers"]
    assert "another version of read than this command: worker2@localhost:" in found
    assert "other:v1:* instead of tests:cache:v1:*: worker3@localhost:" in found
    assert "Without TaskCache: worker4@localhost:" in found
    assert "differ in READ_VERSION: worker1@localhost, worker2@localhost:" in found
    assert found.count("worker1") == 1


@pytest.mark.deployment(shared=False, workers=0, cache_server=True)
class TestServers:
    @staticmethod
    def configure(server, **settings):
        with server.client() as client:
            for name, value in settings.items():
                client.config_set(name.replace("_", "-"), value)

    def test_only_the_broker_and_the_backend_must_not_evict(self, deployment, troubles):
        self.configure(deployment.cache_server, maxmemory="1gb", maxmemory_policy="allkeys-lru")
        assert troubles(1, timeout=0.1).keys() == {"workers"}
        self.configure(deployment.server, maxmemory="1gb", maxmemory_policy="volatile-lru")
        assert "broker's server evicts by volatile-lru" in troubles(1, timeout=0.1)["eviction"]

    def test_a_full_server_is_a_problem(self, deployment, troubles):
        self.configure(deployment.cache_server, maxmemory="1mb")
        found = troubles(1, timeout=0.1)
        assert "more than the cache can make up for" in found["server"]
        assert "raise maxmemory" in found["caching"]

    def test_a_trial_leaves_nothing(self, deployment, tasks, troubles):
        assert "caching" not in troubles(1, timeout=0.1)
        wait_until(
            lambda: all(b"{fleet}" in key for key in deployment.cache_server.client().scan_iter())
        )
        assert not list(tasks.cache.store.namespaces())

    @pytest.mark.parametrize("denied", ["-zmscore", "-evalsha"])
    def test_a_command_that_scripts_may_not_use_is_named(self, deployment, troubles, denied):
        deployment.cache_server.client().execute_command("ACL", "SETUSER", "default", denied)
        found = troubles(1, timeout=0.1)["caching"]
        assert "A store fails" in found
        assert "ACL rule" in found

    def test_a_server_without_info_and_time_only_warns(self, deployment, troubles):
        deployment.cache_server.client().execute_command(
            "ACL", "SETUSER", "default", "-info", "-time"
        )
        found = troubles(1, timeout=0.1)
        assert found.keys() == {"server", "workers"}
        assert "cannot see it fill up" in found["server"]

    def test_an_old_server_is_a_problem(self, troubles, monkeypatch):
        monkeypatch.setattr(checkups, "_OLDEST_REDIS", 99)
        assert "upgrade to Redis" in troubles(1, timeout=0.1)["server"]

    def test_a_replica_is_a_problem(self, deployment, troubles):
        with deployment.cache_server.client() as client:
            client.replicaof("127.0.0.1", deployment.server.port)
        assert "is a replica" in troubles(1, timeout=0.1)["server"]

    def test_dead_servers_are_problems_and_not_tracebacks(self, deployment, troubles):
        deployment.cache_server.kill()
        deployment.server.kill()
        found = troubles(1)
        assert "It does not answer" in found["server"]
        assert "The broker does not answer" in found["workers"]
