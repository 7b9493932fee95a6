"""The cache connects wherever Celery does, with the same credentials."""

from types import SimpleNamespace

import pytest
from celery import Celery
from redis import CredentialProvider

from cache_middleware import ConfigurationError, Exact, TaskCache, tenant
from cache_middleware.celery.addresses import broker_address
from cache_middleware.celery.startup import check_at_start, checked_pipelines
from cache_middleware.store.server import Server
from tests.support.celery_versions import needs_celery
from tests.topologies import servers
from worker.local import LOOPBACK, wait_until

PROVIDER = f"{__name__}.Login"


class Login(CredentialProvider):
    def get_credentials(self):
        return "agents", "p@ss"


@pytest.fixture(scope="module")
def redis():
    """Only the user `agents` may do anything but list its clients."""
    with servers.tls_server(["on", ">p@ss", "~*", "&*", "+@all"]) as redis:
        redis.client().execute_command("ACL SETUSER default -@all +client")
        yield redis


def one():
    return 1


def make_app(settings, redis):
    place = {"host": LOOPBACK, "at": f"{LOOPBACK}:{redis.port}", "tls": redis.tls_port}
    app = Celery("addresses", broker="memory://", set_as_current=False)
    for name, value in settings.items():
        app.conf[name] = value.format(**place) if isinstance(value, str) else value
    app.conf.broker_port = app.conf.redis_port = redis.port
    TaskCache(app)
    return app


LOGIN = {"broker_user": "agents", "broker_password": "p@ss"}
BACKEND_LOGIN = {"redis_username": "agents", "redis_password": "p@ss"}
SETTINGS = {
    "provider in the cache's URL": {
        "task_cache_url": f"redis://wrong:wrong@{{at}}/3?credential_provider={PROVIDER}"
    },
    "provider in the backend's URL": {
        "result_backend": f"redis://{{at}}/3?credential_provider={PROVIDER}"
    },
    "provider in the broker's URL": {
        "broker_url": f"redis://{{at}}/3?credential_provider={PROVIDER}"
    },
    "provider in a setting": {
        "result_backend": "redis://:wrong@{at}/3",
        "redis_backend_credential_provider": PROVIDER,
    },
    "broker settings": {"broker_url": "redis://{host}", "broker_vhost": "3", **LOGIN},
    "broker transport": {
        "broker_url": "{host}",
        "broker_transport": "redis",
        "broker_vhost": "/3",
        **LOGIN,
    },
    "URL before settings": {
        "broker_url": "redis://agents:p%40ss@{at}/3",
        "broker_password": "wrong",
    },
    "kombu's own query": {"broker_url": "redis://{at}/3?heartbeat=5", **LOGIN},
    "bare rediss broker": {"broker_url": "rediss://{host}:{tls}/3", **LOGIN},
    "backend settings": {
        "result_backend": "redis",
        "redis_host": "{host}",
        "redis_db": 3,
        **BACKEND_LOGIN,
    },
}


NEWER = dict.fromkeys(
    ["provider in the broker's URL", "provider in a setting"],
    needs_celery(5, 6, reason="credential providers"),
)


@pytest.mark.parametrize(
    "settings",
    [pytest.param(each, id=name, marks=NEWER.get(name, ())) for name, each in SETTINGS.items()],
)
def test_calls_are_cached_in_celerys_database(settings, redis, request):
    app, runs = make_app(settings, redis), []

    @app.task(cache=Exact(), shared=False)
    def count():
        runs.append(1)

    with tenant(request.node.name):
        count()
        count()
    assert runs == [1]
    assert b" db=3 " in app.task_cache.store.server.call("CLIENT", "INFO")
    if "broker_url" in settings:
        with app.connection_for_write() as celerys:
            celerys.default_channel.client.set("written by", request.node.name)
        assert Server(broker_address(app)).call("GET", "written by").decode() == request.node.name


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("credential_provider=no.such.Class", "credential_provider no.such.Class cannot be made"),
        ("credential_provider=builtins.dict", "must be a redis.CredentialProvider"),
        ("max_connections=-1", "max_connections must be"),
        ("max_connections=many", "wrong port or query value"),
        ("socket_timeout=0", "socket_timeout must be"),
        ("ssl_cert_reqs=always", "ssl_cert_reqs must be"),
        ("max_conections=4", "no option named max_conections"),
    ],
)
def test_start_up_names_what_is_wrong_with_a_url(query, message, redis):
    app = make_app({"task_cache_url": f"redis://:hunter2@{{at}}?{query}"}, redis)
    with pytest.raises(ConfigurationError, match=message) as raised:
        checked_pipelines(app)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rediss://agents:p%40ss@{host}:{tls}", "CERTIFICATE_VERIFY_FAILED"),
        ("redis://agents:wrong@{at}", "AuthenticationError"),
        ("redis://{at}", "NoPermissionError"),
    ],
)
def test_start_up_says_why_the_server_cannot_be_used(url, cause, redis, caplog):
    app = make_app({"task_cache_url": url}, redis)
    app.task(cache=Exact(), shared=False, name="cached")(one)
    check_at_start(SimpleNamespace(app=app))
    assert cause in caplog.text
    app.task_cache.close()


def test_a_provider_that_fails_is_an_outage_and_fails_no_call(redis):
    class Unreliable(Login):
        is_down = True

        def get_credentials(self):
            if self.is_down:
                raise RuntimeError("no token")
            return super().get_credentials()

    provider = Unreliable()
    options = {"credential_provider": provider}
    app = make_app({"task_cache_url": "redis://{at}", "task_cache_redis_options": options}, redis)
    with tenant("acme"):
        assert app.task(cache=Exact(), shared=False, name="one")(one)() == 1
    breaker = app.task_cache.store.server.breaker
    assert "RuntimeError" in breaker.cause
    provider.is_down = False
    wait_until(lambda: breaker.cause is None)
