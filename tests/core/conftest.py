import pytest
from celery import Celery

from cache_middleware import TaskCache, tenant
from cache_middleware.core import errors
from tests.support.releases import Releases


@pytest.fixture
def make_app(redis_url):
    """Apps for direct and eager calls, which need no worker."""

    def make(name="core", **settings):
        app = Celery(name, broker="memory://", set_as_current=False)
        app.conf.update({"task_cache_url": redis_url} | settings)
        TaskCache(app)
        return app

    return make


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def acme():
    with tenant("acme"):
        yield


@pytest.fixture(autouse=True)
def _warnings_are_new():
    errors._warned_at.clear()


@pytest.fixture
def runs():
    return []


@pytest.fixture
def releases(tmp_path):
    return Releases(tmp_path)
