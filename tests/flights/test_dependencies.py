"""A cached body depends on the cached calls behind the results that it reads."""

import pytest

from tests.flights.stage import value
from tests.support.celery_versions import needs_celery

pytestmark = pytest.mark.deployment("tests.apps.waiting", concurrency=4, shared=True)

WAYS = ["delay", "with a countdown", "group", "chain", "chord", "a replaced task"]
WAYS += [f"an uncached task that {does}" for does in ("calls", "waits", "names a tag")]
# Older Celery leaves the second chord's members to a worker, so the outer call is not stored.
WAYS += [pytest.param("two chords", marks=needs_celery(5, 7, reason="results for a second chord"))]


@pytest.fixture(params=["queued", "direct"])
def summarize(request, stage):
    if request.param == "direct":
        return stage.summary
    return lambda *call: value(stage.summary.delay(*call))


@pytest.mark.parametrize("way", WAYS)
def test_invalidating_the_inner_call_drops_the_outer_entry(stage, summarize, way):
    assert [summarize(7, way), summarize(7, way)] == [1, 1]
    stage.cache.invalidate_tag("ticket:8")
    assert summarize(7, way) == 1

    stage.cache.invalidate_tag("ticket:7")
    stage.ticket(7)  # this time the inner call is a hit
    assert [summarize(7, way), summarize(7, way)] == [2, 2]
    stage.cache.invalidate_tag("ticket:7")
    assert summarize(7, way) == 3


@pytest.mark.parametrize(
    "way", ["cache_if", "a replaced cached task", "a result from elsewhere", "a user's entry"]
)
def test_what_cannot_be_checked_keeps_the_outer_from_being_stored(stage, summarize, way):
    elsewhere = stage.ticket.delay(7)
    value(elsewhere)

    assert [summarize(elsewhere.id, way) for _ in range(2)] == [1, 2]


def test_a_result_that_is_never_read_is_no_dependency(stage):
    assert stage.fire_and_forget(7) == 1
    stage.await_runs(["ticket", 7])
    stage.cache.invalidate_tag("ticket:7")

    assert stage.fire_and_forget(7) == 1


def test_only_calls_that_a_cached_body_has_started_carry_their_sources(stage):
    result = stage.relay.delay(7, "directly")
    value(result)

    assert "cache_sources" not in stage.app.backend.get_task_meta(result.id)


@pytest.mark.parametrize("how", ["get_result", "get_many"])
def test_a_result_that_is_read_straight_from_the_backend_is_a_dependency(stage, how):
    assert [value(stage.from_the_backend.delay(7, how)) for _ in range(2)] == [1, 1]
    stage.cache.invalidate_tag("ticket:7")
    assert value(stage.from_the_backend.delay(7, how)) == 2


@pytest.mark.parametrize(("way", "renewed"), [("delay", 2), ("group", [0, 2])])
def test_the_retry_of_an_uncached_task_renews_the_call_that_it_sent_last(stage, way, renewed):
    assert value(stage.retrying.delay(way)) == [1, renewed]
