"""The compose file, read by Docker Compose and then run as local processes: no engine is used."""

import base64
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from worker.local import (
    LOOPBACK,
    Process,
    fetch_program,
    free_port,
    server_binary,
    wait_until,
)
from worker.local.binaries import PROJECT_ROOT

PASSWORDS = {"VALKEY_PASSWORD": "3c1e5a7f", "FLOWER_PASSWORD": "9b8d6f42"}
CALLER = """
from cache_middleware import tenant
from tasks.files import read_file
from worker.app import cache

with tenant("acme"):
    assert len({read_file.delay("LICENSE").get(timeout=60) for _ in range(3)}) == 1
stats = cache.stats("acme")
assert (stats.misses, stats.hits) == (1, 2), stats
"""


def compose_config(variables):
    program = fetch_program("docker-compose", "docker-compose")
    file = PROJECT_ROOT / "docker" / "compose.yaml"
    return subprocess.run(
        [program, "--env-file", os.devnull, "--file", file, "config", "--format", "json"],
        env=variables,
        capture_output=True,
        text=True,
    )


def services(**variables):
    config = compose_config(PASSWORDS | variables)
    assert config.returncode == 0, config.stderr
    return json.loads(config.stdout.replace("$$", "$"))["services"]


class Container(Process):
    """A service's command, ready when its own health check passes."""

    def __init__(self, service, hostname):
        folders = [Path(sys.executable).parent, server_binary("valkey").parent, os.environ["PATH"]]
        env = {name: value for name, value in service["environment"].items() if value is not None}
        env |= {
            "HOSTNAME": hostname,
            "PATH": os.pathsep.join(map(str, folders)),
            "PYTHONPATH": os.pathsep.join([str(PROJECT_ROOT), os.environ["PYTHONPATH"]]),
        }
        super().__init__(service["command"], env=env)
        self.cwd = self.folder
        kind, *check = service["healthcheck"]["test"]
        self.check = ["sh", "-c", *check] if kind == "CMD-SHELL" else check

    def run(self, *command):
        env = os.environ | self.env
        return subprocess.run(command, cwd=self.cwd, env=env, capture_output=True, text=True)

    def is_ready(self):
        return self.run(*self.check).returncode == 0


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    config = compose_config({name: value for name, value in PASSWORDS.items() if name != missing})
    assert config.returncode != 0
    assert missing in config.stderr


def test_only_flower_is_published_and_only_on_loopback():
    published = [
        (name, port["host_ip"])
        for name, service in services().items()
        for port in service.get("ports", [])
    ]
    assert published == [("flower", LOOPBACK)]


def test_the_image_copies_what_its_context_holds_and_does_not_run_as_root():
    lines = [line.split() for line in (PROJECT_ROOT / "docker/Dockerfile").read_text().splitlines()]
    copied = {source for words in lines if words[:1] == ["COPY"] for source in words[1:-1]}
    ignore = (PROJECT_ROOT / "docker/Dockerfile.dockerignore").read_text().splitlines()
    assert copied == {line[1:] for line in ignore if line.startswith("!")}
    assert all((PROJECT_ROOT / source).exists() for source in copied)
    assert int([words[1] for words in lines if words[:1] == ["USER"]][-1]) > 0


def test_the_services_commands_become_healthy_and_cache_a_task():
    flower_port = free_port()
    config = services(
        LISTEN_ADDRESS=LOOPBACK,
        VALKEY_HOST=LOOPBACK,
        VALKEY_PORT=str(free_port()),
        FLOWER_PORT=str(flower_port),
        WORKER_CONCURRENCY="1",
    )
    with ExitStack() as stack:

        def up(name, hostname):
            container = Container(config[name], hostname)
            stack.callback(container.close)
            assert not container.is_ready(), f"{name} is healthy before it runs"
            return container.start()

        up("valkey", "valkey")
        first, _ = up("worker", "one"), up("worker", "two")
        up("beat", "beat")
        up("flower", "flower")

        caller = first.run("python", "-c", CALLER)
        assert caller.returncode == 0, caller.stderr

        url = f"http://{LOOPBACK}:{flower_port}/cache"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(url)
        login = base64.b64encode(f"admin:{PASSWORDS['FLOWER_PASSWORD']}".encode()).decode()
        request = urllib.request.Request(url, headers={"Authorization": f"Basic {login}"})
        with urllib.request.urlopen(request) as page:
            assert page.status == 200

        first.stop()
        assert first.wait() == 0
        wait_until(lambda: not first.is_ready())
