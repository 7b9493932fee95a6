import pytest

from cache_middleware.semantic.learning import online, shared
from tests.engine.conftest import cache  # noqa: F401
from tests.semantic.learning.desk import Desk


@pytest.fixture(autouse=True)
def audits(monkeypatch):
    """Sets the draws that pick audits. At first there are none."""
    shared.local_examples.start_anew()

    def set_draws(draw):
        monkeypatch.setattr(online, "draw", draw)

    set_draws(lambda: 0.99)
    return set_draws


@pytest.fixture
def make_desk(cache):  # noqa: F811
    return lambda cache=cache, **options: Desk(cache, **options)
