from contextlib import ExitStack

import pytest

from cache_middleware import Cache, tenant
from tests.encryption.keys import OLD


@pytest.fixture
def new_cache(redis_url):
    """Each stands for another process on one server."""
    with ExitStack() as stack, tenant("acme"):
        yield lambda keys=(OLD,): stack.enter_context(Cache(redis_url, encryption_keys=keys))
