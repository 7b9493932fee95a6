"""A follower behaves as if it had run."""

import time
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError

from tests.flights.stage import APP, PATIENCE, value, values
from worker.local import wait_until

SETTINGS = {"accept_content": ["json", "msgpack"], "task_track_started": True}
SETTINGS["task_cache_ignore_headers"] = ["own", "leaders", "batch"]
pytestmark = pytest.mark.deployment(APP, workers=2, settings=SETTINGS, shared=True)


@pytest.fixture(params=["stored", "unstored"])
def task(request, stage):
    return getattr(stage, request.param)


def test_two_chains_share_their_first_step_and_both_go_on(stage, task):
    chains = [chain(task.s("x"), stage.note.s(name)).delay() for name in ("one", "two")]
    stage.await_waiting(1)
    stage.release()

    assert values(chains) == ["x 1", "x 1"]
    assert len(stage.runs("x")) == 1
    assert [len(stage.runs([name, "x 1", "acme"])) for name in ("one", "two")] == [1, 1]


def test_a_chord_of_ten_equal_members_gets_ten_values_from_one_run(stage, task):
    header = [*(task.s("x") for _ in range(10)), stage.echo.s("last")]
    result = chord(header, stage.echo.s()).delay()
    stage.await_waiting(9)
    stage.release()

    assert value(result) == ["x 1"] * 10 + ["last"]
    assert len(stage.runs("x")) == 1


def test_followers_go_on_from_the_middle_of_chains_inside_a_group(stage):
    steps = [stage.echo.s("x") | stage.stored.s() | stage.note.s(number) for number in range(4)]
    result = group(steps).delay()
    stage.await_waiting(3)
    stage.release()

    assert values(result.results) == ["x 1"] * 4  # Celery 5.4 cannot join a group of such chains
    assert all(stage.runs([number, "x 1", "acme"]) for number in range(4))


def test_each_follower_fires_its_own_link_and_not_the_leaders(stage):
    leader = stage.lead(stage.stored, "x", link=stage.note.s("leader"))
    followers = stage.follow(stage.stored, "x", link=stage.note.s("follower"))
    stage.release()

    values(child for each in [leader, *followers] if value(each) for child in each.children)
    assert len(stage.runs(["leader", "x 1", "acme"])) == 1
    assert len(stage.runs(["follower", "x 1", "acme"])) == 3


def test_a_shared_error_fires_errbacks_and_fails_chains_and_chords(stage):
    failing = stage.stored.s("x", "fail")
    leader = stage.lead(stage.stored, "x", "fail", link_error=stage.note_error.s())
    linked = failing.apply_async(link_error=stage.note_error.s())
    chained = (failing.clone() | stage.note.s("next")).delay()
    gathered = chord([failing.clone(), failing.clone()], stage.echo.s()).delay()
    stage.await_waiting(4)
    stage.release()

    assert "429" in str(value(chained))
    assert isinstance(value(gathered), ChordError)
    for each in (leader, linked):
        stage.await_runs(["errback", each.id, "code 429"])
    assert len(stage.runs("x")) == 1


@pytest.mark.parametrize("terminate", [False, True])
def test_revoking_a_follower_affects_only_that_call(stage, way, terminate):
    leader = stage.lead(stage.stored, "x")
    revoked, *others = stage.follow(stage.stored, "x", way=way)
    stage.app.control.revoke(revoked.id, terminate=terminate, reply=True, limit=2, timeout=PATIENCE)
    stage.release()

    assert values([leader, *others]) == ["x 1"] * 3
    wait_until(lambda: f"[{revoked.id}]" in stage.logs().partition("Discarding")[2], PATIENCE)
    stage.await_state(revoked, "REVOKED")


def test_a_revoked_followers_chain_does_not_go_on(stage):
    stage.lead(stage.stored, "x")
    result = (stage.stored.s("x") | stage.note.s("next")).delay()
    stage.await_waiting(1)
    stage.app.control.revoke(result.parent.id, reply=True, limit=2, timeout=PATIENCE)
    stage.release()

    stage.await_state(result.parent, "REVOKED")
    assert not stage.runs(["next", "x 1", "acme"])


def test_a_follower_that_started_in_time_does_not_expire_by_waiting(stage):
    stage.lead(stage.stored, "x")
    expires = datetime.now(UTC) + timedelta(seconds=3)
    followers = stage.follow(stage.stored, "x", expires=expires)
    wait_until(lambda: datetime.now(UTC) > expires)
    stage.release()

    assert values(followers) == ["x 1"] * 3


def test_a_call_that_expires_before_it_starts_is_revoked_in_spite_of_an_entry(stage):
    stage.release()
    assert value(stage.stored.delay("x")) == "x 1"

    stage.await_state(stage.stored.apply_async(["x"], countdown=0.2, expires=0.1), "REVOKED")


def test_a_followers_time_limit_does_not_run_while_it_waits(stage, way):
    stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x", way=way, time_limit=1)
    time.sleep(1.5)
    stage.release()

    assert values(followers) == ["x 1"] * 3


def test_a_follower_that_takes_over_sees_the_request_that_a_plain_run_sees(stage, way):
    options = {"priority": 6, "argsrepr": "(hidden)", "kwargsrepr": "{hidden}", "time_limit": 50}
    options |= {"compression": "zlib"}
    if way == "in a worker":
        options |= {"parent_id": "parent", "root_id": "root", "shadow": "other name"}
        options |= {"expires": datetime.now(UTC) + timedelta(hours=1), "headers": {"own": 1}}
        options |= {"stamped_headers": ["batch"], "batch": "b7"}
    stage.lead(stage.own_request, "x", priority=3, headers={"leaders": 1}, parent_id="not ours")
    [follower] = stage.follow(stage.own_request, "x", way=way, count=1, **options)
    stage.release()
    seen = value(follower)

    stage.own_request.invalidate("x")
    plain = value(stage.own_request.apply_async(["x"], **options))

    assert seen["id"] == follower.id
    assert seen["delivery_info"]["priority"] == 6
    ids = {"id": None} | ({} if way == "in a worker" else {"root_id": None})
    assert seen | ids == plain | ids


def test_a_redacted_argument_stays_out_of_the_log(stage, way):
    secret = str(uuid4())
    stage.lead(stage.stored, secret, "fail", argsrepr="(hidden)")
    followers = stage.follow(stage.stored, secret, "fail", way=way, argsrepr="(hidden)")
    stage.release()

    values(followers)
    assert secret not in stage.logs()


def test_a_follower_keeps_its_own_serializer(stage):
    marked = {"__type__": "decimal", "__value__": "1"}  # JSON would make a Decimal of it
    stage.typed.apply_async([marked], serializer="msgpack")
    stage.await_runs("typed")
    [follower] = stage.follow(
        stage.typed, marked, count=1, serializer="msgpack", compression="bzip2"
    )
    stage.release()

    assert value(follower) == "dict"


def test_woken_followers_return_to_the_queue_and_priority_that_they_had(stage, way):
    stage.app.control.add_consumer("side", reply=True, limit=2, timeout=PATIENCE)
    stage.lead(stage.stored, "x", "ignore", queue="side")
    stage.follow(stage.stored, "x", "ignore", way=way, queue="side", priority=6)
    stage.app.control.cancel_consumer("side", reply=True, limit=2, timeout=PATIENCE)
    with stage.server.client(0) as broker:
        for client in broker.client_list():  # ends the pops that were under way
            broker.client_unblock(client["id"])
        stage.release()

        wait_until(lambda: broker.llen("side\x06\x166") == 3, PATIENCE)


def test_a_child_that_follows_keeps_its_own_parent(stage):
    stage.lead(stage.stored, "x")
    parent = stage.call_as_child.delay(stage.stored.name, "x")
    child = stage.app.AsyncResult(value(parent))
    stage.await_waiting(1)
    stage.release()

    assert value(child) == "x 1"
    assert stage.app.backend.get_task_meta(child.id)["parent_id"] == parent.id
    assert [each.id for each in parent.children] == [child.id]


def test_waking_adds_no_children_to_the_leader(stage, way):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x", way=way)
    stage.release()

    assert values([leader, *followers]) == ["x 1"] * 4
    assert leader.children == []
    assert "parent_id" not in stage.app.backend.get_task_meta(followers[0].id)


def test_a_waiting_acks_late_call_holds_no_slot_and_no_unacknowledged_message(stage):
    stage.lead(stage.durable, "x")
    followers = stage.follow(stage.durable, "x", count=20)
    with stage.server.client(0) as broker:
        wait_until(lambda: broker.hlen("unacked") == 1, PATIENCE)
    assert value(stage.echo.delay("free")) == "free"
    stage.release()

    assert values(followers) == ["x 1"] * 20


def test_a_task_id_that_is_delivered_twice_runs_once(stage, task):
    first = stage.lead(task, "x")
    task.apply_async(["x"], task_id=first.id)
    stage.await_waiting(1)
    stage.release()

    assert value(first) == "x 1"
    wait_until(lambda: stage.logs().count(f"[{first.id}] succeeded") == 2, PATIENCE)
    assert len(stage.runs("x")) == 1


def test_a_follower_whose_result_is_ignored_still_continues_its_canvas(stage):
    stage.lead(stage.stored, "x")
    stage.follow(stage.stored, "x", count=1, ignore_result=True, link=stage.note.s("next"))
    stage.release()

    stage.await_runs(["next", "x 1", "acme"])


def test_nothing_waits_and_nothing_is_kept_after_a_flight_without_an_entry(stage, way):
    stage.lead(stage.unstored, "x")
    followers = stage.follow(stage.unstored, "x", way=way)
    stage.release()

    assert values(followers) == ["x 1"] * 3
    with stage.server.client(0) as broker:
        brief = {*broker.keys("*:waiting:receipt:*"), *broker.keys("*:waiting:workers")}
        assert all(broker.ttl(key) > 0 for key in brief)
        wait_until(lambda: set(broker.keys("*:waiting:*")) <= brief, PATIENCE)
    wait_until(lambda: stage.cache.stats("acme").bytes == 0, PATIENCE)
    assert value(stage.unstored.delay("x")) == "x 2"
