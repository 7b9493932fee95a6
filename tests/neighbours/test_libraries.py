"""Real libraries in both caller and worker, with a default tenant for a lost one to fall to."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from uv import find_uv_bin

from tests.neighbours.libraries import LIBRARIES
from tests.support.app import SETTINGS_VARIABLE
from tests.support.deployment import Deployment
from worker.local import LOOPBACK, Process, celery_command, wait_until

APP = "tests.apps.neighbours"
TENANTS = ["acme", "globex"]
SCENES = ["headers_sent", "tenants", "users", "hits_at_the_caller", "followers", "modes"]
SCENES += ["canvases", "own_headers", "threads"]
DJANGO = "django-celery-results"
DJANGOS_SETTINGS = {"result_backend": "django-db", "result_extended": True}
ITS_HEADER = {
    "sentry 2": "sentry-trace",
    "sentry 3": "sentry-trace",
    "datadog": "x-datadog-trace-id",
    "opentelemetry": "traceparent",
    DJANGO: "task",
}


class Sink(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST = do_PUT  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sink():
    with ThreadingHTTPServer((LOOPBACK, 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


def run(env, module, *arguments):
    with Process([sys.executable, "-m", module, *arguments], env=env) as program:
        assert program.wait(300) == 0, program.log()
        return program.log()


def deploy():
    """The test's own process stays free of the library, and so never imports the app."""
    settings = {"task_cache_default_tenant": "default"}
    return Deployment("tests.apps.plain", workers=0, concurrency=3, settings=settings)


def with_settings(deployment, settings):
    return deployment.env | {SETTINGS_VARIABLE: json.dumps(deployment.settings | settings)}


def migrated(env):
    run(env, "django", "migrate", "--settings=tests.neighbours.django_settings")


@pytest.fixture(scope="module")
def seen_under(sink, tmp_path_factory):
    reports = {}

    def play(library):
        env, scenes = {"TEST_NEIGHBOUR": library, "TEST_SINK": sink}, SCENES
        if library == "sentry 2":
            folder = tmp_path_factory.mktemp("sentry")
            install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable]
            subprocess.run([*install, "--no-deps", "--target", folder, "sentry-sdk<3"], check=True)
            env["PYTHONPATH"] = f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"
        with deploy() as deployment:
            if library == DJANGO:
                migrated(deployment.env)
                env = with_settings(deployment, DJANGOS_SETTINGS) | env
                scenes = [*SCENES, "django_results"]
            deployment.add_worker(app=APP, env=env)
            try:
                printed = run(deployment.env | env, "tests.neighbours.caller", *scenes)
            finally:
                print(deployment.logs()[-6000:])
        [report] = [line for line in printed.splitlines() if line.startswith('{"headers_sent"')]
        return json.loads(report)

    def seen_under(library):
        if library not in reports:
            reports[library] = None
            reports[library] = play(library)
        return reports[library] or pytest.fail("the caller failed in an earlier test")

    return seen_under


@pytest.mark.parametrize("library", LIBRARIES)
def test_tenants_users_and_modes_hold_under_the_library(seen_under, library):
    seen, everyone = seen_under(library), ["default", *TENANTS]

    assert ITS_HEADER[library] in seen["headers_sent"]
    assert seen["tenants"] == [
        [[[name, None, 1], "miss"], [[name, None, 1], "hit"]] for name in everyone
    ]
    assert seen["users"] == [["acme", name, 1] for name in ("ada", "bob", "ada")]
    assert seen["own_headers"] == [["free", 1], ["paid", 2], ["free", 1]]
    assert seen["threads"] == [["thread", None], ["pool", None]]  # not the default tenant
    assert seen["followers"] == [[[name, None, 1]] * 3 for name in TENANTS]
    # A miss; bypass, which stores nothing; refresh, which does; a miss after an invalidation.
    assert seen["modes"] == [[[name, None, run] for run in (1, 2, 1, 3, 3, 4)] for name in TENANTS]
    steps = ["first", "a", "b", "c", "last"] * 2 + ["errback", "child", "child, queued"]
    assert seen["canvases"] == sorted([step, name, None] for step in steps for name in TENANTS)
    assert seen["hits_at_the_caller"] == [[[name, None, 1], "hit"] for name in everyone]


def test_a_hit_leaves_the_row_that_a_worker_would_in_djangos_database(seen_under):
    seen = seen_under(DJANGO)["django_results"]

    assert seen["rows"] == [["{redacted}", None], ["{'label': 'secret'}", None]]
    assert seen["later"] == [[["acme", None, 1], "hit"]] * 2  # the second was rolled back


def test_sweeps_expire_under_django_celery_beat():
    with deploy() as deployment, deployment.server.client(0) as broker:
        migrated(deployment.env)
        env = with_settings(deployment, {"task_cache_sweep_interval": 0.5})
        env["TEST_NEIGHBOUR"] = DJANGO
        scheduler = "--scheduler=django_celery_beat.schedulers:DatabaseScheduler"
        with Process(celery_command(APP, "beat", scheduler), env=env):
            message = json.loads(wait_until(lambda: broker.lindex("celery", 0), 120))

    assert message["headers"]["task"] == "cache_middleware.sweep"
    assert 0 < int(message["properties"]["expiration"]) <= 1000
    assert message["headers"]["expires"]
