"""Waiting calls: under load, on a faulty link, with no worker, and in an operator's hands."""

import json
import os
import re
import signal
import subprocess
import threading
from contextvars import copy_context
from hashlib import sha1
from pathlib import Path
from uuid import uuid4

import pytest
from celery import chord
from celery.exceptions import ChordError

from cache_middleware.celery import waiting
from tests.flights.stage import PATIENCE, value, values
from tests.support.proxy import Proxy
from worker.local import celery_command, wait_until

APP = "tests.apps.waiting"
pytestmark = pytest.mark.deployment(APP, concurrency=3, shared=True)
own_workers = pytest.mark.deployment(workers=0, shared=False)


def command(stage, *arguments):
    line = celery_command(APP, "cache", "waiting", "--json", *arguments)
    return json.loads(subprocess.run(line, check=True, capture_output=True).stdout)


def queue_length(stage):
    with stage.server.client(0) as broker:
        return broker.llen("celery")


def lead_directly(stage, label):
    leader = threading.Thread(target=copy_context().run, args=(stage.held, label))
    leader.start()
    stage.await_runs(label)
    return leader


def through(proxy):
    return {"broker_url": proxy.database_url(0), "result_backend": proxy.database_url(1)}


@own_workers
def test_a_follower_whose_parking_reply_is_cut_goes_on_once(stage):
    with Proxy(stage.server.port) as proxy:
        stage.add_worker(settings=through(proxy))
        stage.lead(stage.held, "x")
        stage.follow(stage.held, "x", count=1)  # the server now knows the script
        cuts = [proxy.cut_reply(waiting._PARK.sha) for _ in range(3)]
        result = (stage.held.s("x") | stage.note.s("next")).delay()
        assert all(cut.wait(PATIENCE) for cut in cuts)
        stage.release()

        assert value(result) == [1, 0]
        stage.await_waiting(0)
        stage.workers[0].stop()
    assert (len(stage.runs("next")), queue_length(stage)) == (1, 0)


@own_workers
def test_parking_again_after_the_call_has_left_parks_nothing(stage):
    flight = stage.cache.parked_calls._flight(json.dumps(["0" * 32, "task", "c", "v", "1"]))
    envelope = waiting.Envelope("celery", "celery", "{}")
    for _ in range(2):
        assert stage.cache.parked_calls.park(flight, envelope, 1, plain_id="id")
        stage.cache.parked_calls.release([flight])

    assert queue_length(stage) == 1


@own_workers
def test_stopping_as_200_flights_end_leaves_no_follower_waiting(stage):
    with Proxy(stage.server.port) as proxy:
        worker = stage.add_worker(pool="threads", concurrency=210, settings=through(proxy))
        leaders = [stage.held.delay(number) for number in range(200)]
        wait_until(lambda: len(stage.runs()) == 200, 2 * PATIENCE)
        plain = [stage.held.delay(number) for number in range(200)]
        queued = [stage.held.apply_async([n], task_id=str(uuid4())) for n in range(200)]
        stage.await_waiting(400)
        os.kill(worker.pid, signal.SIGTERM)
        wait_until(lambda: "Warm shutdown" in stage.logs(), PATIENCE)
        stage.release()
        worker.wait()

    assert stage.waiting() == 0
    assert sum(not each.ready() for each in leaders + plain + queued) == queue_length(stage) <= 200


@own_workers
def test_a_batch_of_flights_takes_a_few_round_trips(stage):
    gone = stage.add_worker(pool="threads", concurrency=1)
    leaders = [lead_directly(stage, number) for number in range(60)]
    followers = [stage.held.delay(number) for number in range(60) for _ in range(5)]
    stage.await_waiting(300)
    gone.freeze()
    with stage.server.client(0) as broker:
        broker.zadd(f"{stage.cache.parked_calls._prefix}workers", {"frozen": 1e15})
    stage.release()
    for leader in leaders:
        leader.join()

    with Proxy(stage.server.port) as proxy:
        settings = {"result_backend": proxy.database_url(1)}
        stage.add_worker(pool="threads", concurrency=1, settings=settings)
        stage.await_waiting(0)
        assert proxy.round_trips < 50  # with those of connecting
    assert values(followers) == [[1, 0]] * 300


@own_workers
@pytest.mark.parametrize("worker", ["none", "stopped", "killed"])
def test_without_a_worker_a_direct_leaders_follower_lies_in_the_queue(stage, worker):
    leader = lead_directly(stage, "x")
    if worker != "none":
        stage.add_worker(concurrency=1)
    follower = stage.held.delay("x")
    assert stage.waiting() == (worker != "none")
    if worker == "stopped":
        stage.workers[0].stop()
    elif worker == "killed":
        stage.workers[0].kill()
        wait_until(lambda: not stage.cache.parked_calls.leave("nobody"), PATIENCE)
    assert queue_length(stage) == (worker != "killed")
    stage.release()
    leader.join()

    assert (stage.waiting(), queue_length(stage)) == (0, 1)
    stage.add_worker(concurrency=1)
    assert value(follower) == [1, 0]


def test_a_leader_that_is_revoked_in_a_long_back_off_holds_nobody_up(stage):
    leader = stage.lead(stage.backing_off, "x")
    stage.await_state(leader, "RETRY")
    [earlier] = stage.follow(stage.backing_off, "x", count=1)
    leader.revoke()

    assert values([earlier, stage.backing_off.delay("x")]) == [2, 2]


def test_a_large_message_waits_outside_every_script(stage, way):
    padding = "x" * 50_000_000
    with stage.server.client(0) as broker:
        stage.lead(stage.held, "x", padding)
        broker.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
        broker.slowlog_reset()
        options = {} if way == "at the caller" else {"link": stage.note.s("next")}
        follower = stage.held.apply_async(["x", padding], **options)
        wait_until(lambda: stage.cache.parked_calls.counts() == {"celery": 1}, PATIENCE)
        stage.release()

        assert value(follower) == [1, len(padding)]
        wait_until(lambda: not broker.keys("*:waiting:message:*"), PATIENCE)
        commands = [entry["command"] for entry in broker.slowlog_get(100_000)]
        broker.config_set("slowlog-log-slower-than", -1)
    # The log shortens each argument, and says by how many bytes.
    large = {each.split()[0].upper() for each in commands if re.search(rb"\(\d{7,} more", each)}
    assert b"RPUSH" in large
    assert large <= {b"RPUSH", b"LPUSH", b"HSET"}


def test_the_documented_keda_rule_counts_waiting_calls_by_queue(stage, way):
    page = Path("docs/deployment.md").read_text()
    names = re.findall(r"listName: (\S+)", page.replace("agents:cache", "tests:cache"))
    stage.lead(stage.held, "x")
    followers = stage.follow(stage.held, "x", way=way, priority=3)

    def lengths():
        """KEDA's Redis scaler counts the members of whichever type the key has."""
        with stage.server.client(0) as broker:
            return [(broker.scard if broker.type(n) == b"set" else broker.llen)(n) for n in names]

    assert lengths() == [0, 3]
    stage.release()
    values(followers)
    wait_until(lambda: lengths() == [0, 0] and not stage.cache.parked_calls.counts(), PATIENCE)


@own_workers
def test_calls_that_a_killed_worker_has_left_can_be_seen_requeued_and_dropped(stage):
    worker = stage.add_worker()
    stage.lead(stage.held, "x")
    stage.lead(stage.first_hangs, "y")
    kept = stage.follow(stage.first_hangs, "y", count=2, priority=9)
    dropped = stage.follow(stage.held, "x", way="at the caller", count=1)
    gathered = chord([stage.held.s("x"), stage.held.s("x")], stage.identity.s()).delay()
    stage.await_waiting(5)
    worker.kill()

    rows = [(row["queue"], row["task"], row["calls"]) for row in command(stage)["waiting"]]
    assert rows == [("celery", stage.first_hangs.name, 2), ("celery", stage.held.name, 3)]
    assert command(stage, "--drop", "--yes", "--tenant", "globex")["calls"] == 0
    assert command(stage, "--drop", "--yes", "--task", stage.held.name)["calls"] == 3
    assert [each.state for each in [*dropped, *gathered.parent]] == ["REVOKED"] * 3
    assert isinstance(value(gathered), ChordError)
    assert command(stage, "--requeue", "--queue", "celery")["calls"] == 2
    assert (stage.waiting(), stage.cache.parked_calls.counts()) == (0, {})

    stage.first_hangs.invalidate("y")
    worker.start()
    assert values(kept) == [2, 2]


@own_workers
def test_a_call_that_the_first_release_has_parked_is_woken(stage):
    result = stage.ticket.apply_async([7], headers={"cache_waited": "1700000000000000"})
    namespace = stage.cache.store.keyspace.of("acme").id
    flight = json.dumps([namespace, stage.ticket.name, "call", "variant", "1700000000000000"])
    prefix = "tests:cache:v1:waiting:"
    calls = prefix + sha1(flight.encode()).hexdigest()
    with stage.server.client(0) as broker:
        broker.hset(calls, result.id, b"celery\0" + broker.lpop("celery"))
        broker.sadd(f"{calls}:plain", result.id)
        broker.zadd(f"{prefix}due", {flight: 0})
    assert command(stage)["waiting"][0]["ids"] == [result.id]

    stage.add_worker(concurrency=1)
    assert value(result) == 1
