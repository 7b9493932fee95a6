import pytest

from tests.chaos.history import History
from tests.chaos.planting import POLICIES, add_call, add_run, found, invalidate


@pytest.fixture
def empty():
    return History(lease=2, max_wait=5, policies=POLICIES)


@pytest.fixture
def history(empty):
    """A run, an invalidation at 10, a second run, and a third when that has expired."""
    history = empty
    history.keys = {"app:v1:{ab}:stats": 900, "app:v1:{fleet}:sweep": 900}
    for id, began in [("first", 1), ("second", 11), ("third", 28)]:
        add_run(history, id, began)
        add_call(history, began - 0.5, id)
    add_run(history, "other tenant's", 1, tenant="globex")
    add_run(history, "other user's", 1, user="ann")
    add_run(history, "other doc's", 1, doc=2, tags=[])
    add_run(history, "other task's", 1, "quick", tags=[])
    add_run(history, "failed", 1, "missing", error="LookupError", tags=[])
    invalidate(history, 10, task="slow", doc=1)
    add_call(history, 10.1, "first")  # made before the invalidation returned
    add_call(history, 12, "other tenant's")
    add_call(history, 0.5, "failed")
    return history


@pytest.fixture
def nested(empty):
    """A report, made from a summary, made from a plain call."""
    add_run(empty, "inner", 1)
    add_run(empty, "middle", 3, "summary", reads=["inner"], tags=["topic"])
    add_run(empty, "outer", 5, "report", reads=["middle"])
    add_call(empty, 9, "outer")
    return empty


@pytest.fixture
def stale_answer(empty):
    """An entry that is stale from 4 to 14, and has answered a call at 5."""
    add_run(empty, "old", 1, "news")
    add_call(empty, 5, "old")
    add_run(empty, "renewal", 5.1, "news", error="LookupError")
    assert found(empty) == {}
    return empty
