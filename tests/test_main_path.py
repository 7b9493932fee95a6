"""A decorated task on real workers."""

import re
from itertools import takewhile
from uuid import uuid4

import pytest
from celery import group

from cache_middleware import tenant
from worker.local import wait_until

pytestmark = pytest.mark.deployment("tests.apps.basics", workers=2, concurrency=2, shared=True)


@pytest.fixture(autouse=True)
def acme():
    with tenant("acme"):
        yield


@pytest.mark.parametrize("name", ["held", "held_once"])
@pytest.mark.parametrize("way", ["delay", "group"])
def test_200_equal_calls_share_one_run_and_hold_nothing_up(celery_setup, name, way):
    tasks = celery_setup.tasks
    task = getattr(tasks, name)
    if way == "delay":
        results = [task.delay("x") for _ in range(200)]
    else:
        results = group(task.s("x") for _ in range(200)).delay().results

    assert tasks.unrelated.delay().get(timeout=30) == "done"
    wait_until(lambda: "199 waiting" in task.explain("x").reason)
    assert not any(result.ready() for result in results)
    celery_setup.release("gate")

    assert [result.get(timeout=30) for result in results] == ["x"] * 200
    assert len({result.id for result in results}) == 200
    assert len(celery_setup.runs("x")) == 1
    wait_until(lambda: tasks.cache.stats("acme").shared == 199)
    assert tasks.cache.stats("acme").misses == 1
    assert sorted(map(tasks.cache.outcome, results)) == ["miss"] + ["shared"] * 199


def test_every_way_of_passing_the_same_arguments_is_one_run(celery_setup):
    add = celery_setup.tasks.add
    assert add.delay(1).get(timeout=30) == 3
    assert add.delay(a=1).get(timeout=30) == 3
    assert add.apply_async((1, 2), countdown=0.01).get(timeout=30) == 3
    assert add(b=2, a=1) == 3
    assert add.apply((1,)).get() == 3
    assert celery_setup.app.send_task(add.name, (1,)).get(timeout=30) == 3
    assert len(celery_setup.runs("add")) == 1
    assert celery_setup.tasks.cache.stats("acme").hits == 5


def test_a_hit_at_the_caller_is_a_finished_result_that_any_process_can_read(celery_setup):
    pair, cache = celery_setup.tasks.pair, celery_setup.tasks.cache
    miss = pair.delay(7)
    assert miss.get(timeout=30) == [7, {"1": 7}]

    hit = pair.delay(7)

    assert hit.ready()
    assert hit.get() == [7, {"1": 7}]
    again = celery_setup.app.AsyncResult(hit.id)
    assert again.get(timeout=1) == [7, {"1": 7}]
    assert [cache.outcome(result) for result in (miss, hit, again)] == ["miss", "hit", "hit"]
    assert hit.id not in celery_setup.logs()
    assert pair(7) == (7, {1: 7})


def test_tenants_share_nothing(celery_setup):
    add, cache = celery_setup.tasks.add, celery_setup.tasks.cache
    for name in ["acme", "other", "acme", "other"]:
        with tenant(name):
            add.delay(1).get(timeout=30)
    assert len(celery_setup.runs("add")) == 2
    assert (cache.stats().hits, cache.stats().entries) == (2, 2)


def test_repeated_hits_at_the_caller_are_results_of_their_own_until_an_invalidation(celery_setup):
    pair = celery_setup.tasks.pair
    miss = pair.delay(7)
    miss.get(timeout=30)
    stored = celery_setup.app.backend.get_task_meta

    hits = [pair.delay(7) for _ in range(4)]
    hits[1].get().append("changed by its reader")

    assert [hit.get() for hit in hits[2:]] == [[7, {"1": 7}]] * 2
    for hit in hits:
        assert stored(hit.id).keys() == stored(miss.id).keys()
        assert (stored(hit.id)["task_id"], stored(hit.id)["result"]) == (hit.id, [7, {"1": 7}])
        assert celery_setup.server.client(1).ttl(f"celery-task-meta-{hit.id}") > 80_000
    assert miss.date_done < hits[0].date_done < hits[3].date_done
    called_back = []
    hits[3].then(called_back.append)
    assert called_back == [hits[3]]

    assert pair.invalidate(7) == 1
    assert celery_setup.tasks.cache.outcome(wait_until_done(pair.delay(7))) == "miss"


@pytest.mark.parametrize("way", ["direct", "delay"])
def test_a_repeated_hit_takes_one_round_trip(celery_setup, way):
    add = celery_setup.tasks.add
    call = add if way == "direct" else lambda a: add.delay(a).get()
    for _ in range(5):
        call(1)
    with celery_setup.server.client().monitor() as monitor:
        for _ in range(20):
            call(1)
        celery_setup.server.client().echo("end")
        seen = iter(monitor.next_command, None)
        commands = list(takewhile(lambda command: command["command"] != "ECHO end", seen))
    sent = [
        each["command"] for each in commands if each["client_type"] != "lua" and each["db"] == 1
    ]
    # The fleet's keys and the counts of hits go by the clock, and so may open a connection.
    sent = [each for each in sent if re.search(r"\{[0-9a-f]{32}\}|celery-task-meta", each)]
    sent = [each for each in sent if "newest" not in each]
    # A direct hit sends its script and four plain reads together: see tests/engine/test_hits.py.
    assert len(sent) == 20 * (5 if way == "direct" else 1)


@pytest.mark.parametrize("size", [10, 300_000])
@pytest.mark.parametrize("state", [None, "STARTED", "RETRY", "SUCCESS"])
def test_a_workers_result_replaces_any_state_but_an_earlier_success(celery_setup, state, size):
    backend, text, id = celery_setup.tasks.app.backend, "x" * size, str(uuid4())
    if state:
        backend.store_result(id, KeyError() if state == "RETRY" else "earlier", state)
    with celery_setup.server.client().pubsub() as announcements:
        announcements.subscribe(backend.get_key_for_task(id))
        celery_setup.tasks.add.apply_async([text, "!"], task_id=id)
        wait_until(lambda: f"[{id}] succeeded" in celery_setup.logs())
        announcements.ping()
        heard = takewhile(lambda each: each["type"] != "pong", announcements.listen())
        announced = [backend.decode(each["data"]) for each in heard if each["type"] == "message"]

    stored = backend.get_task_meta(id, cache=False)["result"]
    assert stored == ("earlier" if state == "SUCCESS" else text + "!")
    assert [meta["result"] for meta in announced] == [stored] * (state != "SUCCESS")
    assert 0 < backend.client.ttl(backend.get_key_for_task(id)) <= backend.expires


def test_a_repeated_hit_that_has_become_a_follower_still_gets_its_result(celery_setup):
    held = celery_setup.tasks.held
    celery_setup.release("gate")
    assert [held.delay("x").get(timeout=30) for _ in range(3)] == ["x"] * 3
    (celery_setup.folder / "gate.open").unlink()
    held.invalidate("x")
    held.apply_async(["x"], task_id=str(uuid4()))
    wait_until(lambda: len(celery_setup.runs("x")) == 2)

    follower = held.delay("x")
    assert not follower.ready()
    celery_setup.release("gate")
    assert (follower.get(timeout=30), celery_setup.tasks.cache.outcome(follower)) == ("x", "shared")


@pytest.mark.deployment(workers=1, shared=False)
def test_a_deploy_that_removes_the_option_ends_hits_at_older_callers(celery_setup):
    celery_setup.tasks.add.delay(1).get(timeout=30)
    celery_setup.workers[0].stop()
    celery_setup.add_worker(env={"ADD_IS_UNCACHED": "1"})

    assert celery_setup.tasks.add.delay(1).get(timeout=30) == 3
    assert len(celery_setup.runs("add")) == 2


def wait_until_done(result):
    result.get(timeout=30)
    return result
