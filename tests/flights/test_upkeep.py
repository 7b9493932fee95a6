"""What expiry leaves behind, and what a sweep or purge costs among other programs' keys."""

import time

import pytest

from tests.chaos.checker import RECORD
from tests.flights.stage import APP
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, workers=0, cache_server=True)


@pytest.fixture
def client(stage):
    with stage.cache_server.client() as client:
        yield client


def fill(stage, name, count):
    for number in range(count):
        stage.brief(f"{name} {number}")


def await_expiry(client):
    wait_until(lambda: not client.keys("*:v:*"))
    time.sleep(0.01)


def test_short_lived_tagged_entries_stay_bounded_without_beat(stage, client):
    for round in range(3):
        fill(stage, f"round {round}", 300)
        assert all(client.ttl(key) != -1 for key in client.scan_iter())
        await_expiry(client)
    fill(stage, "last", 100)

    assert stage.cache.stats("acme").entries <= 100
    assert client.hlen(client.keys("*:book")[0]) < 120
    assert len(client.keys("*:t:*")) <= 2 * 100 + 1


def test_a_sweep_after_expiry_leaves_only_statistics(stage, client):
    fill(stage, "x", 50)
    stage.brief("large", 100_000)
    await_expiry(client)

    stage.cache.sweep()

    assert [key for key in client.scan_iter() if not RECORD.search(key.decode())] == []
    assert (stage.cache.stats("acme").entries, stage.cache.stats("acme").bytes) == (0, 0)


def test_purge_and_sweep_cost_the_same_among_200_000_other_keys_and_touch_none(stage, client):
    def commands(action):
        stage.release()
        for number in range(30):
            stage.stored(f"x {number}")
        client.config_resetstat()
        action()
        used = client.info("commandstats")
        stage.cache.purge("acme")
        return {name: each["calls"] for name, each in used.items()}

    actions = [stage.cache.sweep, lambda: stage.cache.purge("acme")]
    commands(actions[0])  # loads the scripts
    alone = list(map(commands, actions))
    client.eval("for n = 1, 200000 do redis.call('SET', 'other:' .. n, n) end", 0)
    among_others = list(map(commands, actions))

    assert among_others == alone
    assert not any({"cmdstat_keys", "cmdstat_scan"} & set(used) for used in alone)
    assert client.eval("return #redis.call('KEYS', 'other:*')", 0) == 200_000


@pytest.mark.deployment(workers=1, settings={"worker_max_tasks_per_child": 1})
def test_a_prefork_child_that_exits_loses_no_hit(stage):
    stage.release()
    stage.stored("x")
    for _ in range(3):
        assert stage.call_directly.delay("x").get(timeout=30) == "x 1"
    wait_until(lambda: stage.cache.stats("acme").hits == 3)
