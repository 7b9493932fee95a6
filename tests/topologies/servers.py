"""Sentinel, Cluster, TLS and RabbitMQ on loopback. Each is a context manager."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from worker.local import LOOPBACK, Process, RedisServer, free_port, is_listening, wait_until

SLOTS = 16384


class Sentinels:
    """A primary, a replica and three Sentinels."""

    master_name = "cache"

    def __init__(self, stack):
        self.servers = [
            stack.enter_context(RedisServer("--repl-diskless-sync-delay", "0")) for _ in range(2)
        ]
        primary, replica = self.servers
        replica.client().replicaof(LOOPBACK, primary.port)
        wait_until(lambda: replica.client().info()["master_link_status"] == "up")
        self.sentinels = [stack.enter_context(RedisServer("--sentinel")) for _ in range(3)]
        for sentinel in self.sentinels:
            client = sentinel.client()
            client.execute_command("SENTINEL MONITOR", self.master_name, LOOPBACK, primary.port, 2)
            for option in [("down-after-milliseconds", 1500), ("failover-timeout", 3000)]:
                client.execute_command("SENTINEL SET", self.master_name, *option)
        wait_until(self._all_know_each_other)

    def url(self, database=0):
        return ";".join(f"sentinel://{LOOPBACK}:{s.port}/{database}" for s in self.sentinels)

    def primary(self):
        return next(server for server in self.servers if server.port == self._states()[0]["port"])

    def replica(self):
        return next(server for server in self.servers if server is not self.primary())

    def wait_for_replica(self):
        offset = self.primary().client().info()["master_repl_offset"]
        wait_until(lambda: self.replica().client().info()["slave_repl_offset"] >= offset)

    @contextmanager
    def replication_cut(self):
        """Writes in the block stay on the primary."""
        replica = self.replica().client()
        replica.config_set("masterauth", "wrong")
        replica.config_set("masteruser", "nobody")
        replica.client_kill_filter(_type="master")
        yield
        replica.config_set("masteruser", "")
        replica.config_set("masterauth", "")

    def fail_over(self):
        """Kill the primary and wait until every Sentinel names the replica."""
        primary, replica = self.primary(), self.replica()
        primary.kill()
        self._wait_until_primary_is(replica)

    def hand_over(self):
        """Promote the replica as an operator would, while the primary still answers."""
        replica = self.replica()
        self.sentinels[0].client().execute_command("SENTINEL FAILOVER", self.master_name)
        self._wait_until_primary_is(replica)

    def _wait_until_primary_is(self, server):
        wait_until(lambda: all(state["port"] == server.port for state in self._states()), 60)

    def _states(self):
        return [
            sentinel.client(protocol=2).execute_command("SENTINEL MASTER", self.master_name)
            for sentinel in self.sentinels
        ]

    def _all_know_each_other(self):
        return all(s["num-other-sentinels"] == 2 and s["num-slaves"] == 1 for s in self._states())


@contextmanager
def sentinels():
    with ExitStack() as stack:
        yield Sentinels(stack)


@contextmanager
def cluster(*arguments):
    """Yield three primaries that share the slots."""
    with ExitStack() as stack:
        bus_ports = [free_port() for _ in range(3)]
        arguments = [*arguments, "--cluster-enabled", "yes", "--cluster-port"]
        nodes = [stack.enter_context(RedisServer(*arguments, str(port))) for port in bus_ports]
        for index, node in enumerate(nodes):
            first, last = SLOTS * index // 3, SLOTS * (index + 1) // 3 - 1
            client = node.client()
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for node in nodes[1:]:
            node.client().execute_command("CLUSTER", "MEET", LOOPBACK, nodes[0].port, bus_ports[0])
        wait_until(
            lambda: all(node.client().cluster("INFO")["cluster_state"] == "ok" for node in nodes)
        )
        yield nodes


@contextmanager
def moving_slot(key, source, nodes):
    """Move a key's slot to another node, as `--cluster reshard --cluster-replace` does.

    The block runs when the move has been announced and no key has moved yet.
    """
    target = next(node for node in nodes if node is not source)

    def cluster_command(node, *arguments):
        return node.client().execute_command("CLUSTER", *arguments)

    slot = cluster_command(source, "KEYSLOT", key)
    source_id, target_id = cluster_command(source, "MYID"), cluster_command(target, "MYID")
    cluster_command(target, "SETSLOT", slot, "IMPORTING", source_id)
    cluster_command(source, "SETSLOT", slot, "MIGRATING", target_id)
    yield
    keys = cluster_command(source, "GETKEYSINSLOT", slot, 1000)
    source.client().migrate(LOOPBACK, target.port, keys, 0, 10_000, replace=True)
    for node in [target, *nodes]:
        cluster_command(node, "SETSLOT", slot, "NODE", target_id)


@contextmanager
def tls_server(acl_rule):
    """Yield a server whose `tls_port` has a self-signed `certificate`, and the user `agents`."""
    server = RedisServer()
    server.tls_port = free_port()
    server.certificate, key = server.folder / "server.crt", server.folder / "server.key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -addext"
    names = f"subjectAltName=IP:{LOOPBACK}"
    subprocess.run(
        [*request.split(), names, "-keyout", key, "-out", server.certificate],
        check=True,
        capture_output=True,
    )
    server.command += ["--tls-port", str(server.tls_port), "--tls-auth-clients", "no"]
    server.command += ["--tls-cert-file", server.certificate, "--tls-key-file", key]
    with server:
        server.client().execute_command("ACL", "SETUSER", "agents", *acl_rule)
        yield server


class RabbitMQ(Process):
    def __init__(self, epmd_port):
        # Debian's rabbitmq-server on PATH is a wrapper that switches to the system's own node.
        program = shutil.which("rabbitmq-server", path="/usr/lib/rabbitmq/bin")
        program = program or shutil.which("rabbitmq-server")
        super().__init__([program])
        self.port = free_port()
        self.url = f"amqp://guest:guest@{LOOPBACK}:{self.port}//"
        (self.folder / "plugins").write_text("[].")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.default = {LOOPBACK}:{self.port}\n"
        )
        self.env = {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_LOGS": "-",
            **{
                f"RABBITMQ_{name}": str(Path(self.folder, file))
                for name, file in [
                    ("CONF_ENV_FILE", "rabbitmq-env.conf"),
                    ("CONFIG_FILE", "rabbitmq.conf"),
                    ("ADVANCED_CONFIG_FILE", "advanced.config"),
                    ("ENABLED_PLUGINS_FILE", "plugins"),
                    ("MNESIA_BASE", "data"),
                    ("LOG_BASE", "log"),
                ]
            },
        }

    def is_ready(self):
        return "Server startup complete" in self.latest_log()


@contextmanager
def rabbitmq():
    if not shutil.which("epmd"):
        pytest.skip("RabbitMQ is not installed; .ci/run shows how to install it.")
    port = free_port()
    with Process(["epmd", "-address", LOOPBACK, "-port", str(port)]) as epmd:
        wait_until(lambda: is_listening(port))
        with RabbitMQ(port) as server:
            server.epmd = epmd
            yield server
