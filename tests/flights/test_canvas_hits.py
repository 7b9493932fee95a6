"""Stored steps of a canvas are answered at the caller, and look as if a worker had run them."""

import gc
import os
import time
import weakref

import pytest
from celery import Signature, chain, chord, group
from celery.exceptions import ChordError, TaskRevokedError
from celery.result import GroupResult

from cache_middleware import bypass, tenant
from tests.flights.stage import APP, PATIENCE, value
from worker.local import wait_until

pytestmark = pytest.mark.deployment(APP, shared=True)


@pytest.fixture
def stage(stage):
    stage.release()
    for label in "abc":
        assert value(stage.stored.delay(label)) == f"{label} 1"
    return stage


def reached_a_worker(stage, *results):
    return [result.id in stage.logs() for result in results]


def meta_of(stage, result):
    return stage.app.backend.get_task_meta(result.id, cache=False)


def test_a_group_publishes_only_what_is_missing(stage):
    members = (stage.stored.s(label) for label in "axb")
    result = group([*members, stage.echo.s(1)]).delay()
    assert result.get(timeout=PATIENCE) == ["a 1", "x 1", "b 1", 1]
    assert reached_a_worker(stage, *result) == [False, True, False, True]
    hit, miss = (meta_of(stage, each) for each in result.results[:2])
    assert (hit.keys(), hit["group_id"]) == (miss.keys(), result.id)
    result.save()
    assert GroupResult.restore(result.id, app=stage.app).get(timeout=PATIENCE)[2] == "b 1"


def test_a_group_of_hits_is_finished_at_once(stage):
    result, finished = group(stage.stored.s(label) for label in "abc" * 100).delay(), []
    result.then(lambda *_: finished.append(1))
    assert (result.ready(), result.get()[-3:], finished) == (True, ["a 1", "b 1", "c 1"], [1])
    assert stage.cache.stats("acme").hits == 300


@pytest.mark.parametrize(("labels", "sent"), [("abc", ""), ("axbc", "xc"), ("abx", "x")])
def test_a_chord_calls_its_body_once_with_all_values_in_order(stage, labels, sent):
    result = chord([stage.stored.s(label) for label in labels], stage.note.s("body")).delay()
    values = [f"{label} 1" for label in labels]
    assert result.get(timeout=PATIENCE) == values
    assert reached_a_worker(stage, *result.parent) == [label in sent for label in labels]
    assert len(stage.runs(["body", values, "acme"])) == 1
    assert meta_of(stage, result)["parent_id"] in [member.id for member in result.parent]


def test_a_chain_goes_to_a_worker_from_its_first_miss(stage):
    value(stage.stored.delay("a 1"))
    steps = [stage.stored.s("a"), stage.stored.s(), *map(stage.stored.si, "bxc"), stage.echo.s()]
    result = chain(*steps).delay()
    assert result.get(timeout=PATIENCE) == "c 1"
    results = [result]
    while results[0].parent:
        results.insert(0, results[0].parent)
    assert reached_a_worker(stage, *results) == [False] * 3 + [True] * 3
    metas = [meta_of(stage, each) for each in results]
    assert [meta["result"] for meta in metas[:4]] == ["a 1", "a 1 1", "b 1", "x 1"]
    assert [meta.get("parent_id") for meta in metas] == [None, *(each.id for each in results[:-1])]
    assert [meta["children"][0][0][0] for meta in metas[:-1]] == [each.id for each in results[1:]]
    assert stage.cache.stats("acme").hits == 4


def test_nested_canvases(stage):
    stored = stage.stored
    chains = [stored.si("a") | stored.si("b"), stored.si("c") | stage.echo.s(), stored.si("a")]
    assert value(chord(chains, stage.echo.s()).delay()) == ["b 1", "c 1", "a 1"]
    fanned = stored.si("a") | group(stage.echo.s(), stored.si("b")) | stage.echo.s()
    assert value(fanned.delay()) == ["a 1", "b 1"]
    assert value(chain(stored.si("a")).delay()) == "a 1"


def test_what_is_in_doubt_goes_to_a_worker(stage):
    stored = stage.stored
    linked = stored.s("a").set(link=stage.note.s("link"))
    members = [linked, stored.s("a").set(countdown=0.01), stored.s("a").set(headers={"x": 1})]
    result = group(members).delay()
    assert result.get(timeout=PATIENCE) == ["a 1", "a 1", "a 2"]
    stage.await_runs(["link", "a 1", "acme"])
    with bypass():
        assert value(group(stored.s("b")).delay()) == ["b 2"]
    with tenant("globex"):
        assert value((stored.si("c") | stored.si("c")).delay()) == "c 2"


def test_an_errback_still_fires_for_a_later_step(stage):
    steps = stage.stored.si("a") | stage.stored.si("x", "fail")
    result = steps.apply_async(link_error=stage.note_error.s())
    assert isinstance(value(result), stage.QuotaError)
    stage.await_runs(["errback", result.id, "code 429"])


def test_a_group_is_looked_up_together_however_often_it_is_sent(stage, monkeypatch):
    server, reads_alone = stage.cache.store.server, []
    monkeypatch.setattr(server, "read", lambda *call: reads_alone.append(call))
    for _ in range(3):
        assert value(group(map(stage.stored.s, "abc")).delay()) == ["a 1", "b 1", "c 1"]
    assert reads_alone == []


def test_a_member_with_later_steps_goes_to_a_worker(stage):
    group(stage.stored.s("a").set(chain=[stage.note.s("later")])).delay()
    stage.await_runs(["later", "a 1", "acme"])


def test_a_later_step_that_has_no_id_is_sent_by_a_worker(stage):
    chain(stage.stored.s("a")).apply_async(chain=[stage.note.s("later")])
    stage.await_runs(["later", "a 1", "acme"])


def test_a_step_that_only_workers_know_is_sent_by_one(stage, monkeypatch):
    monkeypatch.delitem(stage.app.tasks, stage.echo.name)
    later = stage.app.signature(stage.echo.name)
    chained, joined = (stage.stored.s("a") | later).delay(), chord([stage.stored.s("b")])(later)
    assert (value(chained), value(joined)) == ("a 1", ["b 1"])
    assert reached_a_worker(stage, chained.parent, *joined.parent) == [True, True]


def test_a_chains_unread_result_is_freed_without_the_collector(stage):
    gc.disable()
    try:
        result = weakref.ref((stage.echo.s(1) | stage.echo.s()).delay())
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("last", ["step", "chain"])
def test_a_failed_chords_errback_runs_in_a_worker(stage, last):
    class FailsFirst(Signature):
        def clone(self, *args, **options):
            return FailsFirst(super().clone(*args, **options), app=stage.app)

        def apply_async(self, *args, **options):
            counted = stage.app.backend.get_key_for_group(self.options["group_id"], ".j")
            super().apply_async(*args, **options)
            wait_until(lambda: stage.app.backend.client.exists(counted), PATIENCE, "the failure")

    stored, body = stage.stored, stage.echo.s().on_error(stage.note_error.s())
    hit = stored.si("a") if last == "step" else stored.si("a") | stored.si("b")
    result = chord([FailsFirst(stored.s("x", "fail"), app=stage.app), hit], body).delay()
    assert isinstance(value(result), ChordError)
    errback = wait_until(
        lambda: [run for run in stage.runs() if run.label[0] == "errback"], PATIENCE, "the errback"
    )
    assert errback[0].pid != os.getpid()


def test_a_next_step_that_refuses_its_arguments_fails_in_a_worker(stage):
    steps = stage.stored.s("a") | stage.echo.s("one too many")
    assert isinstance(value(steps.delay().parent), TypeError)


def test_a_group_after_a_hit_is_that_hits_child(stage):
    result = (stage.stored.s("a") | group(stage.echo.s(), stage.echo.s())).delay()
    assert value(result) == ["a 1", "a 1"]
    assert value(result.parent) == "a 1"
    assert [[*child] for child in result.parent.children] == [[*result]]


def test_a_chords_last_member_is_the_parent_of_a_body_that_is_a_chain(stage):
    result = chord([stage.stored.s("a")], stage.echo.s() | stage.echo.s()).delay()
    assert value(result) == ["a 1"]
    first = stage.app.AsyncResult(meta_of(stage, result)["parent_id"])
    assert value(first) == ["a 1"]
    assert value(stage.app.AsyncResult(meta_of(stage, first)["parent_id"])) == "a 1"


def test_a_chords_body_inherits_its_priority(stage, monkeypatch):
    monkeypatch.setitem(stage.app.conf, "task_inherit_parent_priority", True)
    result = chord([stage.stored.s("a")], stage.echo.s()).delay()
    assert value(result) == ["a 1"]
    assert reached_a_worker(stage, *result.parent) == [True]


@pytest.mark.parametrize("join", [chain, lambda hit, body: chord([hit], body)])
def test_a_hits_next_step_is_no_child_of_the_task_that_sent_the_canvas(stage, monkeypatch, join):
    monkeypatch.setattr(type(stage.app), "current_worker_task", stage.echo)
    stage.echo.push_request(id="outer")
    try:
        result = join(stage.stored.s("a"), stage.echo.s()).delay()
        assert [child.id for child in stage.echo.request.children] == [result.parent.id]
    finally:
        stage.echo.pop_request()
    assert value(result) in ("a 1", ["a 1"])
    assert not any(reached_a_worker(stage, *getattr(result.parent, "results", [result.parent])))


def test_a_member_that_was_revoked_while_its_chain_ran_stays_revoked(stage):
    (stage.folder / "gate.open").unlink()
    result = (stage.stored.s("x") | group(map(stage.stored.si, "ab"))).delay()
    stage.app.control.revoke(result[0].id, reply=True, limit=1, timeout=PATIENCE)
    stage.release()
    assert value(result[1]) == "b 1"
    assert isinstance(value(stage.app.AsyncResult(result[0].id)), TaskRevokedError)


def test_a_step_that_was_revoked_before_it_was_sent_ends_its_chain(stage):
    first = stage.stored.s("a")
    result = first.freeze()
    stage.app.control.revoke(result.id, reply=True, limit=1, timeout=PATIENCE)
    (first | stage.echo.s()).delay()
    assert isinstance(value(result), TaskRevokedError)


def test_on_message_hears_of_each_hit_once(stage):
    for result, expected in [
        (group(map(stage.stored.s, "ab")).delay(), ["a 1", "b 1"]),
        (stage.stored.delay("c"), ["c 1"]),
    ]:
        heard = []
        for _ in range(2):
            result.get(timeout=PATIENCE, on_message=heard.append)
        assert [meta["result"] for meta in heard] == expected


def test_a_slow_generators_members_start_while_it_goes_on(stage):
    def members():
        for label in "xabc":
            time.sleep(0.06)  # its own work, such as fetching a page
            yield stage.stored.s(label)
        stage.await_runs("x")

    assert value(group(members()).delay()) == ["x 1", "a 1", "b 1", "c 1"]
