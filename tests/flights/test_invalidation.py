"""Invalidations and refreshes, also while a body runs."""

import pytest

from cache_middleware import NoTenantError, bypass, refresh, tenant
from cache_middleware.core import context
from tests.flights.stage import APP, value, values

pytestmark = pytest.mark.deployment(APP, workers=2, shared=True)

SCOPES = {
    "call": lambda stage, *call: stage.stored.invalidate(*call),
    "tag": lambda stage, *call: stage.cache.invalidate_tag(f"doc:{call[0]}"),
    "task": lambda stage, *call: stage.cache.invalidate_task(stage.stored),
    "tenant": lambda stage, *call: stage.cache.purge("acme"),
}


@pytest.fixture(params=SCOPES)
def scope(request):
    return request.param


def test_an_invalidation_drops_what_it_covers_and_nothing_else(stage, scope):
    stage.release()

    def call_all():
        with tenant("globex"):
            stage.stored("z")
        return [value(stage.stored.delay("x")), stage.stored("y"), stage.durable("w")]

    call_all()
    count = SCOPES[scope](stage, "x")

    dropped = {"call": 1, "tag": 1, "task": 2, "tenant": 3}[scope]
    assert count == dropped
    assert call_all() == [f"{label} {1 + (n < dropped)}" for n, label in enumerate("xyw")]
    assert len(stage.runs("z")) == 1


def test_later_calls_neither_join_an_invalidated_flight_nor_see_its_value(stage, scope, way):
    leader = stage.lead(stage.stored, "x")
    followers = stage.follow(stage.stored, "x", way=way)
    SCOPES[scope](stage, "x")

    assert value(stage.stored.delay("x")) == "x 2"
    stage.release()
    assert value(leader) == "x 1"
    assert set(values(followers)) <= {"x 1", "x 2"}
    assert stage.stored("x") == value(stage.stored.delay("x")) == "x 2"


def test_an_invalidated_flight_stores_nothing_even_if_no_other_has_run(stage, scope):
    leader = stage.lead(stage.stored, "x")
    SCOPES[scope](stage, "x")
    stage.release()

    assert value(leader) == "x 1"
    assert stage.stored("x") == "x 2"


def test_an_invalidation_ends_the_hits_that_a_caller_has_been_repeating(stage, scope):
    stage.release()
    assert [value(stage.stored.delay("x")) for _ in range(4)] == ["x 1"] * 4
    SCOPES[scope](stage, "x")

    assert value(stage.stored.delay("x")) == "x 2"


def test_another_tenants_invalidation_fences_nothing(stage):
    leader = stage.lead(stage.stored, "x")
    with tenant("globex"):
        assert [SCOPES[scope](stage, "x") for scope in ("call", "tag", "task")] == [0, 0, 0]
    stage.cache.purge("globex")
    stage.release()

    assert value(leader) == stage.stored("x") == "x 1"


def test_an_invalidation_without_a_tenant_raises(stage):
    with context.changed(tenant=None):
        for scope in ("call", "tag", "task"):
            with pytest.raises(NoTenantError):
                SCOPES[scope](stage, "x")


def test_a_refresh_fences_the_running_flight_and_stores_its_own_value(stage):
    leader = stage.lead(stage.stored, "x")
    with refresh():
        assert value(stage.stored.delay("x")) == "x 2"
    stage.release()

    assert value(leader) == "x 1"
    assert stage.stored("x") == "x 2"


def test_a_refresh_whose_value_is_not_kept_still_drops_the_old_one(stage):
    assert stage.empty_after_first("x") == "first"
    with refresh():
        assert stage.empty_after_first("x") == ""

    assert stage.empty_after_first("x") == ""


def test_a_bypass_neither_joins_nor_fences_nor_stores(stage):
    leader = stage.lead(stage.stored, "x")
    with bypass():
        assert value(stage.stored.delay("x")) == "x 2"
    stage.release()

    assert value(leader) == stage.stored("x") == "x 1"
