import os
import signal

import pytest

from cache_middleware import CacheUnavailableError
from tests.topologies import layouts, servers
from tests.topologies.test_every_topology import TIMEOUT, drain_queue, lead, values
from worker.local import wait_until


def wait_for_caching(deployment, name):
    """Return once a worker stores a result and the caller is served it."""
    count = deployment.tasks.count
    wait_until(lambda: count.delay(name).get(TIMEOUT) == count(name), TIMEOUT, "caching to resume")


class TestSentinel:
    @pytest.fixture(params=[False, True], ids=["as-cache", "as-broker-and-backend"])
    def topology(self, request):
        with layouts.sentinel(is_broker=request.param) as deployment:
            yield deployment

    def test_waiting_calls_finish_and_caching_resumes(self, celery_setup, name):
        held, add = celery_setup.tasks.held, celery_setup.tasks.add
        leader, _ = lead(celery_setup, name)
        results = [leader, held.delay(name), held.delay(name), (held.s(name) | add.s(0)).delay()]
        drain_queue(celery_setup)
        # kombu 5.7 ends a worker that loses Sentinel's primary while it holds an unacknowledged
        # message. Only the leader's may, so that the other worker lives to wake the followers.
        wait_until(lambda: "3 waiting" in held.explain(name).reason)
        wait_until(lambda: celery_setup.sentinels.primary().client().hlen("unacked") <= 1)
        celery_setup.sentinels.wait_for_replica()
        celery_setup.sentinels.fail_over()
        celery_setup.release(name)
        assert set(values(results)) <= set(range(1, len(celery_setup.runs(name)) + 1))
        wait_for_caching(celery_setup, f"{name}-after")

    def test_an_invalidation_that_the_replica_missed_stays_done(self, celery_setup, name):
        count, group = celery_setup.tasks.count, celery_setup.sentinels
        assert count(name) == count(name) == 1
        group.wait_for_replica()
        with group.replication_cut():
            assert count.invalidate(name) == 1
            group.fail_over()
        wait_for_caching(celery_setup, f"{name}-after")
        assert count(name) == count(name) == 2

    def test_a_planned_failover_is_followed_before_the_old_primary_steps_down(
        self, celery_setup, name
    ):
        count, group = celery_setup.tasks.count, celery_setup.sentinels
        assert count(name) == count(name) == 1
        old_primary = group.primary().client()
        # Sentinel demotes it after some seconds, which would also end the stale hits.
        old_primary.execute_command("ACL SETUSER", "default", "-slaveof", "-replicaof")
        group.wait_for_replica()
        group.hand_over()
        wait_until(lambda: count(name) == 2)
        assert old_primary.info()["role"] == "master"


def shard_of(deployment, name):
    book = deployment.tasks.cache.store.keyspace.of(name).prefix + "book"
    return book, next(node for node in deployment.cache_servers() if node.client().keys(book))


class TestCluster:
    @pytest.fixture
    def topology(self):
        with layouts.cluster() as deployment:
            yield deployment

    def test_a_dead_shard_fails_no_task_and_no_invalidation_looks_done(self, celery_setup, name):
        count = celery_setup.tasks.count
        assert count.delay(name).get(TIMEOUT) == count(name) == 1
        _, shard = shard_of(celery_setup, name)
        shard.save()
        shard.kill()
        assert count.delay(name).get(TIMEOUT) == 2
        with pytest.raises(CacheUnavailableError):
            count.invalidate(name)
        shard.restart(keep_data=True)
        wait_for_caching(celery_setup, f"{name}-after")
        assert count(name) == count(name) == 3

    def test_an_invalidation_during_resharding_stays_done(self, celery_setup, name):
        count = celery_setup.tasks.count
        assert count(name) == count(name) == 1
        with servers.moving_slot(*shard_of(celery_setup, name), celery_setup.cache_servers()):
            before = count.delay(name).get(TIMEOUT)
            count.invalidate(name)
        assert count.delay(name).get(TIMEOUT) == count(name) == before + 1


class TestRollingDeploy:
    @pytest.fixture
    def topology(self):
        with layouts.single_server("valkey") as deployment:
            yield deployment

    def test_a_worker_that_is_leaving_finishes_its_flight_for_all(self, celery_setup, name):
        held, add = celery_setup.tasks.held, celery_setup.tasks.add
        leader, run = lead(celery_setup, name)
        results = [leader, held.delay(name), (held.s(name) | add.s(10)).delay()]
        drain_queue(celery_setup)
        worker = celery_setup.worker_of(run)
        os.kill(worker.pid, signal.SIGTERM)
        wait_until(lambda: "Warm shutdown" in worker.log())
        celery_setup.release(name)
        assert values(results) == [1, 1, 11]
        assert worker.wait() == 0
