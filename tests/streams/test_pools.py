import pytest

from tests.streams.conftest import APP


@pytest.mark.parametrize(
    "deployment_options",
    [{"app": APP, "pool": pool, "cache_server": True} for pool in ("threads", "gevent")],
    ids=lambda options: options["pool"],
)
def test_other_pools_stream_live_through_a_server_of_the_caches_own(stage, reading):
    call = "x", "a progress:1 hold:gate b"
    calls = [stage.lead(stage.stored, *call), *stage.follow(stage.stored, *call, count=1)]
    readings = [reading(each) for each in calls]
    assert all(each.reaches("a") for each in readings)
    stage.await_state(calls[1], "PROGRESS")
    stage.release()
    assert [each.all() for each in readings] == [["a", "b"]] * 2
