"""Fixtures: real servers and real workers, as local processes on loopback."""

import os
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from pytest_celery import CeleryBackendCluster, CeleryBrokerCluster, CeleryWorkerCluster

from cache_middleware.store.store import flush_all_hits
from tests.support.deployment import Deployment, forget_shared_tasks
from tests.support.nodes import BackendNode, BrokerNode, LocalSetup, WorkerNode
from worker.local import RedisServer

SITE_FOLDER = Path(__file__).parent / "support" / "site"
# These would point Celery, the reference app or an SDK at a developer's real services.
FOREIGN_VARIABLES = ("CELERY_", "FLOWER_", "TASK_CACHE_", "LLM_", "OPENAI_", "ANTHROPIC_")
FOREIGN_VARIABLES += ("SENTRY_", "DD_", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_")
NO_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "deployment(app, shared=False, **options): what `celery_setup` starts"
    )
    for name in [name for name in os.environ if name.startswith(FOREIGN_VARIABLES)]:
        del os.environ[name]
    os.environ.update(NO_TELEMETRY)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads spin while other tests need the cores
    # Container images often set this, and then each worker spends a second compiling Celery.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ["PYTHONPATH"] = str(SITE_FOLDER)
    runpy.run_path(str(SITE_FOLDER / "sitecustomize.py"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (deployment := getattr(item, "funcargs", {}).get("deployment")):
        for worker in deployment.workers if report.when == "call" else ():
            report.sections.append((worker.hostname, worker.log()[-6000:]))
    return report


@pytest.fixture(autouse=True)
def _tasks_stay_in_their_test(request):
    yield
    forget_shared_tasks(request.module.__name__)


@pytest.fixture(scope="session")
def _session_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(_session_server):
    """A server that is empty at the start of each test. To harm one, use `start_redis`."""
    flush_all_hits()  # or the last test's would be counted in this one
    _session_server.flush()
    return _session_server.url


@pytest.fixture
def redis_client(redis_url, _session_server):
    with _session_server.client() as client:
        yield client


@pytest.fixture
def start_redis():
    """Start private servers, given `RedisServer`'s arguments."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(RedisServer(*arguments, **options))


@pytest.fixture
def deployment_options(request):
    """The `deployment` marks of module, class and test, merged. Override it to compute them."""
    options = {}
    for mark in reversed(list(request.node.iter_markers("deployment"))):
        options.update(zip(["app"], mark.args, strict=False), **mark.kwargs)
    return options


@pytest.fixture(scope="module")
def _shared_deployment():
    started = {}
    with ExitStack() as stack:

        def get(options):
            key = repr(sorted(options.items()))
            if key not in started:
                started[key] = stack.enter_context(Deployment(**options))
            started[key].reset()
            return started[key]

        yield get


@pytest.fixture
def deployment(deployment_options, _shared_deployment):
    options = dict(deployment_options)
    with ExitStack() as stack:
        if options.pop("shared", False):
            deployment = _shared_deployment(options)
        else:
            deployment = stack.enter_context(Deployment(**options))
        stack.enter_context(deployment.activate())
        yield deployment


@pytest.fixture
def celery_broker_cluster(deployment):
    return CeleryBrokerCluster(BrokerNode(deployment.server))


@pytest.fixture
def celery_backend_cluster(deployment):
    return CeleryBackendCluster(BackendNode(deployment.server))


@pytest.fixture
def celery_worker_cluster(deployment):
    nodes = [WorkerNode(worker, deployment.app) for worker in deployment.workers]
    return CeleryWorkerCluster(*nodes) if nodes else None


@pytest.fixture
def celery_setup_app(deployment):
    return deployment.app


@pytest.fixture
def celery_setup_cls(deployment):
    return type("Setup", (LocalSetup,), {"deployment": deployment})
