import pytest

from cache_middleware.store.address import Address
from cache_middleware.store.server import Server
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(redis_url, _session_server):
    with Proxy(_session_server.port) as proxy:
        yield proxy


@pytest.fixture
def connect(proxy):
    """Makes a `Server` behind the proxy, given its URL's query."""
    servers = []

    def connect(query=""):
        servers.append(Server(Address(f"{proxy.url}?{query}")))
        return servers[-1]

    yield connect
    for server in servers:
        server.close()


@pytest.fixture
def server(connect):
    return connect()
