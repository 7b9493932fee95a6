"""Each topology as a running deployment, with the settings that docs/deployment.md gives."""

import re
import shlex
import ssl
from contextlib import contextmanager
from functools import partial

from tests.support.deployment import Deployment
from tests.topologies import servers
from worker.local import LOOPBACK
from worker.local.binaries import PROJECT_ROOT

LEASE = 2
PASSWORD = "p@ss/word"
LOGIN = "agents:p%40ss%2Fword"


@contextmanager
def deploy(settings, cache_servers=None, **options):
    settings = {"task_cache_prefix": "agents:cache", "task_cache_lease": LEASE, **settings}
    with Deployment("tests.apps.topology", workers=2, settings=settings, **options) as deployment:
        deployment.cache_servers = cache_servers or (lambda: [deployment.cache_server])
        yield deployment


def single_server(flavour):
    return deploy({}, flavour=flavour)


@contextmanager
def sentinel(*, is_broker):
    with servers.sentinels() as group:
        master = {"master_name": group.master_name}
        if is_broker:
            settings = {
                "broker_url": group.url(0),
                "broker_transport_options": master,
                "result_backend": group.url(1),
                "result_backend_transport_options": master,
            }
        else:
            settings = {"task_cache_url": f"{group.url()}?master_name={group.master_name}"}
        with deploy(settings, lambda: [group.primary()]) as deployment:
            deployment.sentinels = group
            yield deployment


@contextmanager
def cluster():
    rule = [*documented_acl_rule(), "+cluster|slots", "+command", "+asking"]
    with servers.cluster("--user", "agents", *rule) as nodes:
        url = f"redis://{LOGIN}@{LOOPBACK}:{nodes[0].port}"
        with deploy({"task_cache_url": url}, lambda: nodes) as deployment:
            yield deployment
        assert_nothing_denied(*nodes)


def assert_nothing_denied(*nodes):
    denied = {denial["object"] for node in nodes for denial in node.client().acl_log()}
    denied.discard("client|setinfo")  # redis-py does without it.
    assert not denied, f"The ACL rule in docs/deployment.md lacks {denied}."


def documented_acl_rule():
    page = (PROJECT_ROOT / "docs" / "deployment.md").read_text()
    rule = re.search(r"ACL SETUSER agents (.*?)```", page, re.DOTALL)[1]
    return [word.replace("PASSWORD", PASSWORD) for word in shlex.split(rule.replace("\\\n", ""))]


@contextmanager
def tls(*, is_broker):
    rule = ["on", f">{PASSWORD}", "~*", "&*", "+@all"] if is_broker else documented_acl_rule()
    with servers.tls_server(rule) as server:
        url = f"rediss://{LOGIN}@{LOOPBACK}:{server.tls_port}"
        if is_broker:
            trust = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": str(server.certificate)}
            settings = {
                "broker_url": f"{url}/0",
                "broker_use_ssl": trust,
                "result_backend": f"{url}/1",
                "redis_backend_use_ssl": trust,
            }
        else:
            settings = {"task_cache_url": f"{url}/0?ssl_ca_certs={server.certificate}"}
        with deploy(settings, lambda: [server]) as deployment:
            yield deployment
        assert_nothing_denied(server)


@contextmanager
def rabbitmq():
    with servers.rabbitmq() as broker, deploy({"broker_url": broker.url}) as deployment:
        yield deployment


LAYOUTS = {
    "redis7": partial(single_server, "redis7"),
    "redis8": partial(single_server, "redis8"),
    "valkey": partial(single_server, "valkey"),
    "sentinel-cache": partial(sentinel, is_broker=False),
    "sentinel-broker": partial(sentinel, is_broker=True),
    "cluster": cluster,
    "tls-acl-cache": partial(tls, is_broker=False),
    "tls-acl-broker": partial(tls, is_broker=True),
    "rabbitmq": rabbitmq,
}
