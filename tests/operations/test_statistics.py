import random
from collections import Counter

import pytest
from celery import group

from cache_middleware import Outcome, bypass, refresh, tenant
from cache_middleware.store import activity
from tests.operations.traffic import APP, ORDER, TIMEOUT, finish, start_flight
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, workers=3, shared=True)

COLUMNS = {"hits": "hit", "semantic_hits": "semantic_hit", "shared": "shared", "misses": "miss"}
COLUMNS |= {"uncached": "uncached"}


def send_mixed_calls(deployment, rng):
    """Yield (tenant, task, result) for calls that take every way through the queue."""
    tasks = deployment.tasks
    for _ in range(500):
        name, task = rng.choice(["acme", "globex", "initech"]), rng.choice(["work", "share", "ask"])
        argument = rng.randrange(12)
        if task == "ask":
            argument = ORDER.format(argument).replace(" ", "  ", rng.randrange(3))
        signature = getattr(tasks, task).s(argument)
        with tenant(name):
            match rng.randrange(12):
                case 0:
                    with bypass():
                        results = [signature.delay()]
                case 1:
                    results = [deployment.app.send_task(task, [argument])]
                case 2:
                    results = group(signature.clone() for _ in range(3)).delay().results
                case _:
                    results = [getattr(tasks, task).delay(argument) for _ in range(2)]
        yield from ((name, task, result) for result in results)


def test_statistics_agree_exactly_with_an_independent_count(deployment, tasks, command):
    calls = list(send_mixed_calls(deployment, random.Random(6)))
    for *_, result in calls:
        result.get(TIMEOUT, propagate=False)
    sent = Counter((name, task) for name, task, _ in calls)
    ran = {run.task_id for run in deployment.runs()}  # noted in a file, by the bodies themselves
    runs = Counter((name, task) for name, task, result in calls if result.id in ran)
    told = Counter((name, task, tasks.cache.outcome(result)) for name, task, result in calls)
    assert len(ran) == len(deployment.runs())
    assert len({run.hostname for run in deployment.runs()}) > 1
    assert {outcome for *_, outcome in told} == set(Outcome) - {Outcome.STALE}

    # Followers that a worker answers in a batch are counted just after their results are stored.
    wait_until(lambda: command("stats", "--json")["total"]["calls"] >= len(calls))
    for name in {name for name, _ in sent}:
        for row in command("stats", "-t", name, "--json")["tasks"]:
            task = row["task"]
            assert row["calls"] == sent[name, task]
            assert row["misses"] + row["uncached"] == runs[name, task]
            assert {column: row[column] for column in COLUMNS} == {
                column: told[name, task, outcome] for column, outcome in COLUMNS.items()
            }
    store = tasks.cache.store
    now = activity.server_time(store)
    rings = [pulse.ring for pulse in activity.read_pulses(store, store.namespaces(), now)]
    charted = sum(map(Counter, activity.calls_by_minute(rings, now).values()), Counter())
    assert charted == Counter(outcome for *_, outcome in told.elements())


def test_outcome_tells_how_each_call_was_answered_in_any_process(deployment, tasks):
    def outcome(result):
        result.get(TIMEOUT)
        assert tasks.cache.outcome(result) == tasks.cache.outcome(tasks.app.AsyncResult(result.id))
        return tasks.cache.outcome(result)

    flight = start_flight(deployment, "acme", followers=1)
    unfinished = [tasks.cache.outcome(result) for result in flight]
    finish(deployment, flight)
    assert unfinished == [None, None]
    assert [*map(outcome, flight)] == ["miss", "shared"]
    assert outcome(tasks.read.delay("a")) == "uncached"
    with tenant("acme"):
        assert outcome(tasks.held.delay("acme")) == "hit"
        assert outcome(tasks.held.apply_async(["acme"], countdown=0)) == "hit"
        assert outcome(tasks.ask.delay("Who am I?")) == "miss"
        assert outcome(tasks.ask.delay("Who  am I?")) == "semantic_hit"
        assert outcome(tasks.plain.delay()) is None
        assert tasks.cache.outcome(tasks.held.apply(["acme"])) == "hit"


def test_explain_foretells_the_outcome(deployment, tasks):
    def foretold_and_real(task, *args):
        foretold, result = task.explain(*args), task.delay(*args)
        deployment.release()
        result.get(TIMEOUT)
        assert foretold.reason
        assert foretold.outcome == tasks.cache.outcome(result)
        return foretold.outcome

    flight = start_flight(deployment, "acme", followers=0)
    with tenant("acme"):
        assert foretold_and_real(tasks.held, "acme") == "shared"
        finish(deployment, flight)
        assert foretold_and_real(tasks.held, "acme") == "hit"
        with refresh():
            assert foretold_and_real(tasks.held, "acme") == "miss"
        with bypass():
            assert foretold_and_real(tasks.held, "acme") == "uncached"
        assert foretold_and_real(tasks.ask, ORDER.format(1)) == "miss"
        assert foretold_and_real(tasks.ask, ORDER.format(1).replace(" ", "  ")) == "semantic_hit"
        assert foretold_and_real(tasks.ask, ORDER.format(2)) == "miss"
    assert foretold_and_real(tasks.read, "a") == "uncached"


def test_statistics_stay_bounded_and_expire(deployment, tasks):
    store = tasks.cache.store
    namespace = store.keyspace.of("acme")

    def size_after(calls):
        for n in calls:
            tokens = {f"llm:{kind}_tokens:model-{n}-{m}": 1 for kind in "ab" for m in range(10)}
            store.counter.count(namespace, "read", "hit", credits=tokens)
        with deployment.server.client(1) as client:
            assert all(client.ttl(key) > 0 for key in client.keys(namespace.prefix + "*"))
            assert client.llen(namespace.prefix + "recent") <= 50
            assert client.strlen(namespace.prefix + "minutes") <= 60 * 24
            return client.hlen(namespace.prefix + "stats")

    assert size_after(range(300)) == size_after(range(300, 600)) == 5000
    assert tasks.cache.stats("acme").hits == 600


def test_the_chart_forgets_minutes_older_than_an_hour(tasks):
    store = tasks.cache.store
    store.counter.count(store.keyspace.of("acme"), "read", "hit", 7)
    now = activity.server_time(store)
    rings = [pulse.ring for pulse in activity.read_pulses(store, store.namespaces(), now)]

    def hits(later):
        return sum(each["hit"] for each in activity.calls_by_minute(rings, now + later).values())

    assert (hits(0), hits(58 * 60), hits(60 * 60)) == (7, 7, 0)
