import pytest

from cache_middleware import tenant
from tests.operations.traffic import APP, ask_around, finish, read_thrice, start_flight
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, shared=True)

HITS = ("calls_total", "hit", "read")


@pytest.fixture
def growth(flower):
    """How much each sample has grown since the test began."""
    start = flower.metrics()
    return lambda: {name: value - start.get(name, 0) for name, value in flower.metrics().items()}


def test_metrics_count_calls_savings_and_storage(deployment, tasks, flower, growth, provider):
    read_thrice(tasks, "acme")
    tasks.read("nobody's")
    with tenant("acme"):
        ask_around(tasks)
        [tokens] = {tasks.chat("Hello there", provider.openai_url) for _ in range(2)}
    tasks.cache.sweep()
    results = start_flight(deployment, "globex", followers=1)
    grown, now = growth(), flower.metrics()
    finish(deployment, results)

    stats = tasks.cache.stats("acme")
    assert (grown[HITS], grown["calls_total", "semantic_hit", "ask"]) == (2, 1)
    assert grown["uncached_calls_total", "no_tenant", "read"] == 1
    assert grown["refusals_total", "ask"] == grown["shadow_hits_total", "shadowed"] == 1
    assert (
        sum(grown["tokens_total", f"avoided_{way}", "chat"] for way in ("input", "output"))
        == tokens
    )
    assert grown["saved_seconds_total", "chat"] > 0
    assert grown["saved_money", "chat"] > 0
    assert (now["up",], now["tenants",], now["flights",]) == (1, 2, 1)
    assert now["waiting_calls", "celery"] == 1
    wait_until(lambda: flower.metrics()["waiting_calls", "celery"] == 0)
    assert (now["entries",], now["bytes",]) == (stats.entries, stats.bytes)
    assert now["last_sweep_timestamp_seconds",] > 0


def test_flowers_own_metrics_stay_and_no_tenant_is_named(tasks, flower):
    read_thrice(tasks, "acme")
    text = flower.get("/metrics").text
    assert "flower_events_total" in text
    assert "acme" not in text
    assert tasks.cache.store.keyspace.of("acme").id not in text


def test_counters_neither_fall_nor_jump_when_statistics_go(deployment, tasks, growth):
    read_thrice(tasks, "acme")
    read_thrice(tasks, "globex")
    assert growth()[HITS] == 4
    tasks.cache.purge("acme")
    assert growth()[HITS] == 4
    tasks.cache.purge("globex")
    read_thrice(tasks, "globex")  # back with the same counts, between two scrapes
    assert growth()[HITS] == 6
    with deployment.server.client(1) as client:
        client.expire(tasks.cache.store.keyspace.of("globex").prefix + "stats", 0)
    assert growth()[HITS] == 6
    read_thrice(tasks, "globex")
    assert growth()[HITS] == 9


def test_a_hit_that_is_taken_back_is_no_reset(tasks, growth):
    store = tasks.cache.store
    for amount, shown in (10, 10), (-1, 10), (3, 12):
        store.counter.count(store.keyspace.of("acme"), "read", "hit", amount)
        assert growth()[HITS] == shown


def test_a_new_flower_starts_at_zero_and_names_tenants_on_request(tasks, start_flower):
    name = 'a "b"\n\\'
    read_thrice(tasks, name)
    flower = start_flower("--tenant-metrics")
    assert flower.metrics()[HITS] == 0
    read_thrice(tasks, name)
    metrics, id = flower.metrics(), tasks.cache.store.keyspace.of(name).id
    assert metrics[HITS] == 3
    assert metrics["tenant_calls_total", "hit", name, id] == 5
    assert metrics["tenant_entries", name, id] == 1
