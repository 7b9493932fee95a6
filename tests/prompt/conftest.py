import logging

import pytest

from cache_middleware import errors
from worker.provider import StandInProvider


def pytest_collection_modifyitems(items):
    about_litellms_own_types = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")
    for item in items:
        item.add_marker(about_litellms_own_types)


@pytest.fixture
def provider():
    with StandInProvider() as stand_in:
        yield stand_in


@pytest.fixture
def warnings(caplog, monkeypatch):
    """A function that returns the warnings logged so far in this test."""
    monkeypatch.setattr(errors, "_warned_at", {})
    caplog.set_level(logging.WARNING, "cache_middleware")
    return lambda: [each.message for each in caplog.records if each.name == "cache_middleware"]
