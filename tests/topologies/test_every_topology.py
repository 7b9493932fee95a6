import json
import time
import urllib.request

from celery import chord
from celery.bin.celery import celery as celery_program
from click.testing import CliRunner

from cache_middleware import local_embedder, refresh, tenant
from tests.topologies.layouts import LEASE
from worker.local import LOOPBACK, Process, celery_command, free_port, is_listening, wait_until

TIMEOUT = 60


def values(results):
    return [result.get(timeout=TIMEOUT) for result in results]


def keys_on(server, pattern):
    databases = [int(name.removeprefix("db")) for name in server.client().info("keyspace")]
    return [key for database in databases for key in server.client(database).keys(pattern)]


def keys_of(deployment, name):
    pattern = deployment.tasks.cache.store.keyspace.of(name).prefix + "*"
    return [key for server in deployment.cache_servers() for key in keys_on(server, pattern)]


def lead(deployment, name):
    """Start a flight that lasts until the gate `name` is released."""
    result = deployment.tasks.held.delay(name)
    [run] = wait_until(lambda: deployment.runs(name))
    return result, run


def drain_queue(deployment):
    """Return once unrelated tasks have passed the calls sent so far."""
    assert values([deployment.tasks.add.delay(n, 1) for n in range(4)]) == [1, 2, 3, 4]


def test_a_result_is_reused_at_the_caller_on_a_worker_and_directly(celery_setup, name):
    tasks = celery_setup.tasks
    assert tasks.count.delay(name).get(TIMEOUT) == 1
    assert tasks.count.delay(name).get(TIMEOUT) == 1
    assert celery_setup.app.send_task(tasks.count.name, [name]).get(TIMEOUT) == 1
    assert tasks.count(name) == 1
    stats = tasks.cache.stats(name)
    assert (stats.misses, stats.hits, stats.uncached) == (1, 3, 0)


def test_tenants_share_nothing_and_reach_every_shard(celery_setup, name):
    tenants = [f"{name}-{index}" for index in range(40)]
    for _ in range(2):
        for runs, each in enumerate(tenants, 1):
            with tenant(each):
                assert celery_setup.tasks.count(name) == runs
    assert all(keys_on(node, "agents:cache:*:book") for node in celery_setup.cache_servers())
    assert celery_setup.tasks.cache.stats().hits >= len(tenants)


def test_a_large_result_is_reused(celery_setup, name):
    results = [celery_setup.tasks.repeat.delay(name, 20_000).get(TIMEOUT) for _ in range(2)]
    assert results == [name * 20_000] * 2
    assert len(celery_setup.runs(name)) == 1


def test_a_rewording_is_a_hit_and_a_near_miss_is_not(celery_setup, name):
    local_embedder().prepare()
    ask = celery_setup.tasks.ask
    assert ask("How do I cancel order 123?", name) == 1
    assert ask("How can I cancel order 123?", name) == 1
    assert ask("How do I cancel order 124?", name) == 2


def test_a_herd_shares_one_run_and_holds_no_slot(celery_setup, name):
    results = [celery_setup.tasks.held.delay(name) for _ in range(50)]
    wait_until(lambda: celery_setup.runs(name))
    drain_queue(celery_setup)
    celery_setup.release(name)
    assert values(results) == [1] * 50
    assert len(celery_setup.runs(name)) == 1


def test_followers_go_on_with_their_chains_and_chords(celery_setup, name):
    held, add = celery_setup.tasks.held, celery_setup.tasks.add
    leader, _ = lead(celery_setup, name)
    chains = [(held.s(name) | add.s(n)).delay() for n in (10, 20)]
    total = chord([held.s(name) for _ in range(3)])(add.s([0]))
    drain_queue(celery_setup)
    celery_setup.release(name)
    assert values([leader, *chains, total]) == [1, 11, 21, [1, 1, 1, 0]]
    stats = celery_setup.tasks.cache.stats(name)
    assert stats.shared > 0
    assert stats.shared + stats.hits == 5  # The last may reach a slot only after the release.


def test_an_invalidation_drops_entries_and_fences_flights(celery_setup, name):
    tasks = celery_setup.tasks
    invalidations = [
        lambda: tasks.count.invalidate(name),
        lambda: tasks.cache.invalidate_tag(f"label:{name}"),
        lambda: tasks.cache.invalidate_task(tasks.count),
    ]
    for runs, invalidate in enumerate(invalidations, 1):
        assert [tasks.count.delay(name).get(TIMEOUT) for _ in range(2)] == [runs, runs]
        assert invalidate() == 1
    with refresh():
        assert tasks.count.delay(name).get(TIMEOUT) == 4

    label = f"{name}-held"
    leader, _ = lead(celery_setup, label)
    tasks.held.invalidate(label)
    celery_setup.release(label)
    assert leader.get(TIMEOUT) == 1
    assert tasks.held.delay(label).get(TIMEOUT) == 2


def test_a_quota_evicts_and_a_purge_leaves_nothing(celery_setup, name):
    tasks = celery_setup.tasks
    tasks.cache.set_quota(name, max_entries=3)
    values([tasks.count.delay(f"{name}-{index}") for index in range(5)])
    assert keys_of(celery_setup, name)
    assert tasks.cache.purge(name) == 3
    assert keys_of(celery_setup, name) == []


def test_a_sweep_drops_what_expiry_left(celery_setup, name):
    tasks = celery_setup.tasks
    tasks.count(name)  # Keeps the tenant's bookkeeping from expiring by itself.
    values([tasks.brief.delay(f"{name}-{index}") for index in range(5)])
    assert tasks.cache.stats(name).entries > 1

    def is_swept():
        tasks.cache.sweep()
        return tasks.cache.stats(name).entries == 1

    wait_until(is_swept)


def test_caching_can_be_switched_off_for_the_fleet(celery_setup, name):
    tasks = celery_setup.tasks
    tasks.cache.disable(tasks.count)
    try:
        assert [tasks.count.delay(name).get(TIMEOUT) for _ in range(2)] == [1, 2]
    finally:
        tasks.cache.enable(tasks.count)


def test_the_commands_and_the_flower_page_see_the_cache(celery_setup, name):
    def command(*arguments):
        done = CliRunner().invoke(
            celery_program, ["-A", celery_setup.module_name, "cache", *arguments]
        )
        assert done.exit_code == 0, done.output
        return done.output

    count = celery_setup.tasks.count
    assert count(name) == 1
    call = [count.name, "--args", json.dumps([name]), "--tenant", name]
    leader, _ = lead(celery_setup, f"{name}-held")
    try:
        assert name in command("stats", "--json")
        assert name in command("flights", "--json")
        assert "hit" in command("explain", *call)
        command("matches", "--json")
        command("sweep")
        command("doctor", "--timeout", "2")

        port = free_port()
        options = ["cache", "flower", f"--address={LOOPBACK}", f"--port={port}"]
        env = {"FLOWER_UNAUTHENTICATED_API": "true"}
        with Process(celery_command(celery_setup.module_name, *options), env=env):
            wait_until(lambda: is_listening(port), TIMEOUT)
            for path in ["cache", "api/cache"]:
                with urllib.request.urlopen(f"http://{LOOPBACK}:{port}/{path}") as page:
                    assert name in page.read().decode()
    finally:
        celery_setup.release(f"{name}-held")
    assert leader.get(TIMEOUT) == 1
    command("invalidate", "--task", *call)
    assert count(name) == 2


def test_a_follower_takes_over_from_a_killed_worker(celery_setup, name):
    _, first = lead(celery_setup, name)
    held, add = celery_setup.tasks.held, celery_setup.tasks.add
    worker = celery_setup.worker_of(first)
    sent, chained = (
        celery_setup.app.send_task(held.name, [name]),
        (held.s(name) | add.s(10)).delay(),
    )
    followers = [held.delay(name), sent, chained]
    # A message that dies unread in a Redis broker's worker comes back only after an hour.
    parked = [f"[{result.id}] ignored" for result in (sent, chained.parent)]
    wait_until(lambda: all(line in celery_setup.logs() for line in parked))
    assert celery_setup.runs(name) == [first]
    worker.kill()
    killed_at = time.time()
    try:
        _, second = wait_until(lambda: celery_setup.runs(name)[1:] and celery_setup.runs(name))
        celery_setup.release(name)
        assert values(followers) == [2, 2, 12]
        # Generous, for a loaded machine: the chaos run measures the real bound.
        assert second.time - killed_at < 5 * LEASE
    finally:
        celery_setup.release(name)
        worker.start()


def test_followers_and_hits_read_a_stream(celery_setup, name):
    tasks = celery_setup.tasks
    tasks.spoken.delay(name)
    wait_until(lambda: celery_setup.deployment.runs(name))
    follower = tasks.cache.stream(tasks.spoken.delay(name), TIMEOUT)
    assert next(follower) == "first"
    celery_setup.deployment.release(name)
    assert list(follower) == ["last"]
    assert list(tasks.cache.stream(tasks.spoken.delay(name), TIMEOUT)) == ["first", "last"]
