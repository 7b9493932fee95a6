"""What a cached task returns, on direct and eager calls."""

from dataclasses import dataclass
from datetime import datetime

import pytest

from cache_middleware import Exact, NoTenantError, SingleFlight, bypass, refresh, tenant
from tests.core.values import picture
from worker.local import wait_until


@pytest.fixture
def returning(app, runs, acme):
    def make(value, policy=None):
        def body():
            runs.append(1)
            return value() if callable(value) else value

        policy = policy or Exact(version=1)
        policy.skip_decorators = (
            True  # `body` calls a function that it was given, as a wrapper does
        )
        return app.task(cache=policy, name="returning")(body)

    return make


@pytest.mark.parametrize(
    "value",
    [None, 0, False, "", [], (1, 2), {1}, {(1, 2): 3}, 2**70, datetime(2027, 1, 2), "x" * 200_000],
    ids=lambda value: type(value).__name__,
)
def test_a_hit_equals_the_miss(returning, runs, value):
    task = returning(value)
    assert [picture(got) for got in (task(), task(), task.apply().get())] == [picture(value)] * 3
    assert len(runs) == 1


def test_changing_a_returned_object_does_not_change_the_entry(returning):
    task = returning(lambda: {"items": [1]})
    task()["items"].append(2)
    task()["items"].append(3)
    assert task() == {"items": [1]}


@pytest.mark.parametrize(
    ("value", "reason"), [(bytearray(b"x"), "bad_result"), (bytes(17 << 20), "too_large")], ids=type
)
def test_a_result_that_cannot_be_stored_still_reaches_its_caller(returning, app, value, reason):
    task = returning(value)
    assert task() is value
    assert task() is value
    stats = app.task_cache.stats("acme")
    assert (stats.uncached_reasons, stats.misses, stats.entries) == ({reason: 2}, 0, 0)


def test_an_error_is_not_cached(returning, runs):
    task = returning(lambda: 1 / (len(runs) - 1))
    with pytest.raises(ZeroDivisionError):
        task()
    assert [task(), task(), len(runs)] == [1, 1, 2]


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_junk_value_is_a_counted_miss_and_is_repaired(returning, app, redis_client, runs, size):
    task = returning("x" * size)
    task()
    [key] = redis_client.keys("*:v:*")
    redis_client.set(key, b"\x01" * 20)

    assert [task(), task()] == ["x" * size] * 2

    stats = app.task_cache.stats("acme")
    assert (len(runs), stats.misses, stats.hits, stats.entries) == (2, 2, 1, 1)
    assert stats.uncached_reasons == {"corrupt": 1}


@pytest.mark.parametrize("harm", ["string", "list", "fields", "delete"])
def test_junk_in_any_key_never_gives_a_wrong_answer(returning, redis_client, runs, harm):
    task = returning(lambda: "right", Exact(version=1, tags=["t"]))
    task()
    task()
    for index in range(len(redis_client.keys())):
        keys = sorted(redis_client.keys())
        key = keys[index % len(keys)]
        if harm != "fields":
            redis_client.delete(key)
        if harm == "string":
            redis_client.set(key, "junk")
        elif harm == "list":
            redis_client.rpush(key, "junk")
        elif harm == "fields" and redis_client.type(key) == b"hash":
            redis_client.hset(key, mapping=dict.fromkeys(redis_client.hkeys(key), "junk"))

        assert task() == "right"
        before = len(runs)
        assert task() == "right"
        assert len(runs) == before, key


def test_cache_if_refuses_an_answer(returning, runs):
    task = returning(lambda: ["", "full"][len(runs) - 1], Exact(version=1, cache_if=bool))
    assert [task(), task(), task()] == ["", "full", "full"]


def test_a_cache_if_that_raises_does_not_fail_the_task(returning, app):
    task = returning(None, Exact(version=1, cache_if=len))
    assert task() is None
    assert app.task_cache.stats("acme").uncached_reasons == {"bad_option": 1}


def test_single_flight_alone_stores_nothing(returning, app, runs):
    task = returning(lambda: len(runs), SingleFlight())
    assert [task(), task()] == [1, 2]
    assert app.task_cache.stats("acme").bytes == 0


def test_hits_do_not_extend_the_lifetime(returning, runs):
    task = returning(lambda: len(runs), Exact(ttl=0.3, version=1))
    task()
    wait_until(lambda: task() == 2, timeout=10)


def test_refresh_stores_and_bypass_does_not(returning, runs):
    task = returning(lambda: len(runs))
    assert task() == 1
    with bypass():
        assert task() == 2
    assert task() == 1
    with refresh():
        assert task.apply().get() == 3
    assert task() == 3


def test_vary_joins_the_key_and_a_change_during_the_run_stores_nothing(app, acme):
    state = {"stamp": 1, "content": "old", "changes": False}

    @app.task(cache=Exact(vary=lambda path: state["stamp"]))
    def read(path, encoding="utf-8"):
        if state["changes"]:
            state.update(stamp=3, content="newest")
        return state["content"]

    assert read("a") == "old"
    state.update(stamp=2, content="new", changes=True)
    assert read("a") == "newest"
    state.update(stamp=2, content="new", changes=False)
    assert read("a") == "new"
    assert read.invalidate("a") == 2


def test_no_tenant_means_no_caching_unless_there_is_a_default(make_app, runs, caplog):
    def body():
        runs.append(1)

    plain = make_app().task(cache=Exact(), shared=False)(body)
    plain()
    plain()
    assert len(runs) == 2
    assert plain.app.task_cache.stats().uncached_reasons == {"no_tenant": 2}
    assert "task_cache_default_tenant" in caplog.text
    with pytest.raises(NoTenantError):
        plain.invalidate()

    single = make_app(task_cache_default_tenant="us").task(cache=Exact(), shared=False)(body)
    single()
    single()
    assert len(runs) == 3


def test_any_string_is_a_tenant_with_its_own_keys(app, redis_client, runs):
    names = [
        "",
        "a",
        "A",
        "a}",
        "{a}",
        "a:b",
        "*",
        "none",
        "fleet",
        "é",
        "\ud800",
        "\0",
        "x" * 9999,
    ]

    @app.task(cache=Exact(tags=["{prompt}"]))
    def whose(prompt):
        runs.append(1)
        return app.task_cache.tenant()

    for name in names * 2:
        with tenant(name):
            assert whose("private words") == name
    assert len(runs) == len(names)
    assert [app.task_cache.purge(name) for name in names[1:]] == [1] * (len(names) - 1)
    assert app.task_cache.stats().entries == 1
    assert not redis_client.keys("*private*")


def test_two_apps_on_one_server_share_nothing(make_app, runs, acme):
    def body():
        runs.append(1)

    for name in ("one", "two"):
        make_app(name).task(cache=Exact(), name="same", shared=False)(body)()
    assert len(runs) == 2


def test_an_error_that_cannot_be_written_to_reaches_its_caller(returning):
    @dataclass(frozen=True)
    class RefusedError(Exception):
        code: int

    def fail():
        raise RefusedError(7)

    with pytest.raises(RefusedError):
        returning(fail)()
