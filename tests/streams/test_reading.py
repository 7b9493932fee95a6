"""Whoever is answered by a run reads all of its chunks."""

import asyncio
import subprocess
import sys
import threading
from uuid import uuid4

import pytest
from celery import group
from celery.exceptions import TimeoutError, WorkerLostError

from cache_middleware import ConfigurationError, Restart, StreamError, bypass, tenant, user
from cache_middleware.core import context
from tests.flights.stage import PATIENCE, value
from tests.streams.conftest import APP
from worker.local import wait_until

pytestmark = pytest.mark.deployment(
    APP, shared=True, concurrency=3, settings={"task_cache_lease": 2}
)


def test_followers_read_live_whenever_they_join(stage, reading, way):
    call = "x", "hold:first a b hold:second c hold:gate d"
    calls = [stage.lead(stage.stored, *call), *stage.follow(stage.stored, *call, way=way, count=2)]
    readings = [reading(each) for each in calls]
    stage.release("first")
    assert all(each.reaches("a", "b") for each in readings)

    calls += stage.follow(stage.stored, *call, way=way, count=1)
    readings.append(reading(calls[-1]))
    assert readings[-1].reaches("a", "b")
    stage.release("second")
    assert all(each.reaches("a", "b", "c") for each in readings)
    assert not any(each.ready() for each in calls)

    stage.release()
    assert [each.all() for each in readings] == [["a", "b", "c", "d"]] * 4
    assert [reading(each).all() for each in calls] == [["a", "b", "c", "d"]] * 4
    assert len(stage.runs()) == 1


def test_another_process_needs_only_the_id(stage):
    stage.lead(stage.stored, "x", "a hold:gate b")
    [follower] = stage.follow(stage.stored, "x", "a hold:gate b", way="at the caller", count=1)
    program = f"""from {APP} import app, cache
for chunk in cache.stream(app.AsyncResult({follower.id!r}), 60): print(chunk, flush=True)"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a\n"
        stage.release()
        assert process.stdout.read() == b"b\n"
    assert process.returncode == 0


def test_hits_replay_the_chunks_with_their_types(stage, read, reading):
    call, chunks = ("x", "a rich loop"), ["a", stage.RICH, "looped"]
    assert read(stage.stored.delay(*call)) == chunks
    hits = [stage.stored.delay(*call) for _ in range(3)]
    hits += [stage.stored.apply_async(call, task_id=str(uuid4())), stage.stored.apply(call)]
    assert [read(hit) for hit in hits] == [chunks] * 5
    assert [reading(hit).all() for hit in hits[:4]] == [chunks] * 4
    assert {stage.cache.outcome(hit) for hit in hits} == {"hit"}


def test_a_long_stream_keeps_its_order(stage, read):
    for _ in range(2):
        assert read(stage.stored.delay("x", "many:5000:200")) == [f"{n:0200}" for n in range(5000)]


def test_a_direct_call_stores_its_chunks_for_queued_ones(stage, read):
    stage.stored("x", "a b")
    assert read(stage.stored.delay("x", "a b")) == ["a", "b"]
    assert len(stage.runs()) == 1


def test_a_match_by_meaning_replays_the_chunks(stage, read):
    assert read(stage.similar.delay("How do I reset my password?", "a b")) == ["a", "b"]
    for _ in range(2):
        match = stage.similar.delay("how do I reset my password", "a b")
        assert (read(match), stage.cache.outcome(match)) == (["a", "b"], "semantic_hit")


def test_a_stale_answer_keeps_its_chunks_after_its_renewal(stage, read):
    call = "x", "old | new"
    assert read(stage.stale.delay(*call)) == ["old"]
    wait_until(lambda: stage.stale.explain(*call).outcome == "stale")
    stale = stage.stale.delay(*call)
    wait_until(lambda: value(stage.stale.delay(*call)) > 1, PATIENCE)
    assert (read(stale), read(stage.stale.delay(*call))) == (["old"], ["new"])


def test_an_old_answer_replaces_the_chunks_of_a_failed_run(stage, read, reading):
    call = "x", "old | new hold:gate fail"
    assert read(stage.fallback.delay(*call)) == ["old"]
    wait_until(lambda: stage.fallback.explain(*call).outcome == "miss")
    reader = reading(stage.fallback.delay(*call))
    assert reader.reaches("new")
    stage.release()
    assert reader.all() == ["new", Restart, "old"]


@pytest.mark.parametrize("second", ["b", ""])
def test_a_retry_restarts_the_stream(stage, read, reading, second):
    call = "x", f"a hold:gate retry | {second}"
    calls = [stage.lead(stage.stored, *call), *stage.follow(stage.stored, *call, count=1)]
    readings = [reading(each) for each in calls]
    assert all(each.reaches("a") for each in readings)
    stage.release()
    assert [each.all() for each in readings] == [["a", Restart, *second]] * 2
    assert read(stage.stored.delay(*call)) == [*second]


def test_a_takeover_restarts_the_stream(stage, reading):
    call = "x", "a hold:first crash | b hold:gate c"
    leader = reading(stage.lead(stage.stored, *call))
    followers = [reading(each) for each in stage.follow(stage.stored, *call, count=2)]
    assert all(each.reaches("a") for each in [leader, *followers])
    stage.release("first")
    assert all(each.reaches("a", Restart, "b") for each in followers)
    stage.release()
    assert [each.all() for each in followers] == [["a", Restart, "b", "c"]] * 2
    with pytest.raises(WorkerLostError):
        leader.all()
    assert leader.chunks == ["a"]


def test_a_body_can_restart_its_own_stream(stage, read):
    chunks = read(stage.stored.delay("x", "a restart b"))
    assert chunks == ["a", Restart, "b"]
    assert [isinstance(chunk, Restart) for chunk in chunks] == [False, True, False]


def test_a_failure_comes_after_its_chunks(stage, reading):
    call = "x", "a hold:gate b fail"
    calls = [stage.lead(stage.remembered, *call), *stage.follow(stage.remembered, *call, count=1)]
    stage.release()
    value(calls[0])
    for reader in map(reading, [*calls, stage.remembered.delay(*call)]):
        with pytest.raises(ValueError, match="no"):
            reader.all()
        assert reader.chunks == ["a", "b"]
    assert len(stage.runs()) == 1


@pytest.mark.parametrize(
    "how", ["plain", "merged", "refused", "bypass", "no tenant", "invalidated"]
)
def test_a_call_that_is_not_stored_still_streams(stage, read, reading, how):
    task = getattr(stage, how, stage.stored)
    blocks = {"bypass": bypass(), "no tenant": context.changed(tenant=None)}
    with blocks.get(how, context.changed()):
        result = task.delay("x", "a hold:gate b")
    reader = reading(result)
    assert reader.reaches("a")
    if how == "invalidated":
        stage.cache.invalidate_tag("doc:x")
        stage.stored.invalidate("x", "a hold:gate b")
    stage.release()
    assert reader.all() == read(result) == ["a", "b"]
    assert value(task.delay("x", "a hold:gate b")) == 2


def test_followers_of_an_unstored_run_read_it_after_its_end(stage, read, way):
    stage.lead(stage.merged, "x", "a hold:gate b")
    followers = stage.follow(stage.merged, "x", "a hold:gate b", way=way, count=2)
    stage.release()
    assert [value(each) for each in followers] == [1, 1]
    assert [read(each) for each in followers] == [["a", "b"]] * 2


def test_a_nested_cached_call_keeps_its_chunks_to_itself(stage, read):
    assert read(stage.stored.delay("miss", "a nested helper b")) == ["a", "helped", "b"]
    assert read(stage.stored.delay("hit", "a nested helper b")) == ["a", "helped", "b"]
    assert read(stage.stored.delay("inner", "inner")) == ["inner"]
    assert len(stage.runs("inner")) == 1


def test_a_body_can_pass_on_the_chunks_of_a_nested_call(stage, read):
    for label in ("miss", "hit", "hit"):
        assert read(stage.stored.delay(label, "a relay")) == ["a", "inner"]
    assert [len(stage.runs(label)) for label in ("inner", "hit")] == [1, 1]
    stage.cache.invalidate_tag("doc:inner")
    assert stage.stored.explain("hit", "a relay").outcome == "miss"


def test_an_eager_call_has_a_stream(stage, read):
    assert read(stage.plain.apply(["x", "a retry | b"])) == ["b"]
    stream = stage.cache.stream(stage.stored.apply(["y", "a fail"]))
    assert next(stream) == "a"
    with pytest.raises(ValueError, match="no"):
        next(stream)


def test_a_stored_step_of_a_canvas_has_its_chunks(stage, read):
    for _ in range(2):
        members = group(stage.stored.si("x", "a"), stage.stored.si("y", "b")).delay().results
        assert [read(each) for each in members] == [["a"], ["b"]]
    assert len(stage.runs()) == 2


def test_tenants_share_no_chunks(stage, read):
    stage.lead(stage.stored, "x", "ours hold:gate | theirs")
    with tenant("globex"):
        assert read(stage.stored.delay("x", "ours hold:gate | theirs")) == ["theirs"]


def test_a_follower_sees_nothing_that_was_read_for_another_user(stage, read, reading):
    call = "x", "a hold:first profile progress:1 hold:gate | profile"
    with user("ann"):
        ann = reading(stage.lead(stage.for_tenant, *call))
    with user("bob"):
        [follower] = stage.follow(stage.for_tenant, *call, count=1)
    bob = reading(follower)
    assert bob.reaches("a")
    stage.release("first")
    assert ann.reaches("a", "secret-1")
    with pytest.raises(TimeoutError):
        next(stage.cache.stream(follower, timeout=0.3))
    assert follower.state == "PENDING"
    stage.release()
    assert bob.all() == ["a", Restart, "secret-2"]
    with user("ann"):
        assert read(stage.for_tenant.delay(*call)) == ["a", "secret-1"]


def test_a_follower_sees_nothing_of_a_stream_that_another_thread_is_reading(stage, reading):
    call = "x", "hold:first pump | own"
    with user("ann"):
        ann = reading(stage.lead(stage.for_tenant, *call))
    with user("bob"):
        [follower] = stage.follow(stage.for_tenant, *call, count=1)
    stage.release("first")
    assert ann.reaches("unknown")
    with pytest.raises(TimeoutError):
        next(stage.cache.stream(follower, timeout=0.3))
    stage.release()
    assert reading(follower).all() == ["own"]


def test_a_global_task_keeps_a_tenants_chunks_out_of_the_global_entries(stage, read):
    assert read(stage.for_all.delay("x", "a profile")) == ["a", "secret-1"]
    with stage.server.client(0) as first, stage.server.client(1) as second:
        for client in (first, second):
            for key in client.scan_iter("*{00000000*", _type="list"):
                assert b"secret" not in b"".join(client.lrange(key, 0, -1))
    with tenant("globex"):
        assert read(stage.for_all.delay("x", "a profile")) == ["a", "secret-2"]


@pytest.mark.parametrize(
    ("step", "kept", "reason"),
    [
        ("socket", 0, "bad_chunk"),
        ("many:1:1100000", 0, "long_stream"),
        ("many:17:1000000", 16, "long_stream"),
    ],
)
def test_a_chunk_that_cannot_be_kept_fails_the_stream_and_not_the_task(
    stage, reading, step, kept, reason
):
    result = stage.stored.delay("x", f"a {step} b")
    reader = reading(result)
    with pytest.raises(StreamError, match="it emitted a chunk"):
        reader.all()
    assert (reader.chunks[0], len(reader.chunks), value(result)) == ("a", 1 + kept, 1)
    assert stage.cache.stats("acme").uncached_reasons == {reason: 1}
    assert stage.stored.explain("x", f"a {step} b").outcome == "miss"


def test_many_awaited_readers_share_a_thread_and_a_connection(stage):
    call = "x", "a hold:gate b"
    ids = [stage.lead(stage.stored, *call).id]
    ids += [each.id for each in stage.follow(stage.stored, *call, way="at the caller", count=200)]
    chunks = {id: [] for id in ids}

    async def read(id):
        async for chunk in stage.cache.astream(stage.app.AsyncResult(id), PATIENCE):
            chunks[id].append(chunk)

    async def main(client):
        before = threading.active_count(), len(client.client_list())
        readers = asyncio.gather(*map(read, ids))
        while not (all(chunks.values()) or readers.done()):
            await asyncio.sleep(0.01)
        assert threading.active_count() <= before[0] + 1
        assert len(client.client_list()) <= before[1] + 4
        stage.release()
        await readers

    with stage.server.client() as client:
        asyncio.run(main(client))
    assert list(chunks.values()) == [["a", "b"]] * 201


def test_a_reader_can_time_out(stage):
    result = stage.lead(stage.stored, "x", "hold:gate")
    with pytest.raises(TimeoutError):
        next(stage.cache.stream(result, timeout=0.05))
    with pytest.raises(TimeoutError):
        asyncio.run(anext(stage.cache.astream(result, timeout=0.05)))
    stage.release()
    assert list(stage.cache.stream(result, PATIENCE)) == []


def test_a_call_without_a_result_has_no_stream(stage):
    result = stage.stored.apply_async(["x", ""], ignore_result=True)
    with pytest.raises(ConfigurationError, match="do not ignore it"):
        stage.cache.stream(result)
    with pytest.raises(TypeError, match="one AsyncResult"):
        stage.cache.stream(result.id)
    wait_until(lambda: stage.stored.explain("x", "").outcome == "hit", PATIENCE)
