import pytest

from cache_middleware import tenant
from tests.flights.stage import Stage


@pytest.fixture
def stage(celery_setup):
    """The deployment, inside the tenant "acme"."""
    stage = Stage(celery_setup.deployment)
    with tenant("acme"):
        yield stage
    stage.release()


@pytest.fixture(params=["at the caller", "in a worker"])
def way(request):
    """Where a follower joins its flight."""
    return request.param
