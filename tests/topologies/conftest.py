import uuid

import pytest

from cache_middleware import tenant
from tests.topologies.layouts import LAYOUTS


@pytest.fixture(scope="module", params=LAYOUTS)
def topology(request):
    with LAYOUTS[request.param]() as deployment:
        yield deployment


@pytest.fixture
def name():
    """Tests share a topology, so each has a name of its own for its tenant, runs and gate."""
    name = uuid.uuid4().hex
    with tenant(name):
        yield name


@pytest.fixture
def deployment(topology):
    with topology.activate():
        yield topology
