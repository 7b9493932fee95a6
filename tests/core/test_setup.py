"""`TaskCache(app)` is the whole set-up, and a mistake in it stops a worker from starting."""

import subprocess
import sys
from datetime import timedelta

import pytest
from celery import Celery, Task, shared_task

from cache_middleware import (
    CachedTask,
    ConfigurationError,
    Exact,
    Semantic,
    SingleFlight,
    TaskCache,
)
from cache_middleware.celery.startup import checked_pipelines
from worker.local import Process, celery_command, free_port, wait_until


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Exact(ttl=0), "ttl"),
        (lambda: Exact(ttl="5m"), "ttl"),
        (lambda: Exact(ttl=float("nan")), "ttl"),
        (lambda: Exact(ttl=timedelta(seconds=-1)), "ttl"),
        (lambda: Exact(tags=[1]), "tags"),
        (lambda: Exact(cache_if=True), "cache_if"),
        (lambda: SingleFlight(vary="mtime"), "vary"),
        (lambda: SingleFlight(sort_keys="yes"), "sort_keys"),
        (lambda: SingleFlight(version=object()), "version"),
        (lambda: Semantic("q", threshold=95), "threshold"),
        (lambda: Semantic("q", ignore=["q"]), "ignore"),
        (lambda: Exact(tll=5), "tll"),
    ],
)
def test_a_wrong_option_is_refused_by_name(make, named):
    with pytest.raises((ConfigurationError, TypeError), match=named):
        make()


def plain(question, limit=1): ...
async def coroutine(question): ...
def generator(question):
    yield


@pytest.mark.parametrize(
    ("policy", "function", "options", "message"),
    [
        (Exact(ignore=["trace"]), plain, {}, "ignore names the argument 'trace'"),
        (Exact(tags=["doc:{doc_id}"]), plain, {}, "tags names the argument 'doc_id'"),
        (Exact(tags=["doc:{"]), plain, {}, "not a format string"),
        (Exact(tags=["{limit}"], ignore=["limit"]), plain, {}, "take it out of ignore"),
        (Exact(vary=lambda path: 1), plain, {}, r"vary\(path\) must take"),
        (Semantic("prompt"), plain, {}, "Semantic names the argument 'prompt'"),
        (Exact, plain, {}, r"cache= takes SingleFlight\(\)"),
        (True, plain, {}, r"cache= takes SingleFlight\(\)"),
        (Exact(), coroutine, {}, "async def"),
        (Exact(), generator, {"autoretry_for": (OSError,)}, "generator"),
        (Exact(), plain, {"base": Task}, "inherit cache_middleware.CachedTask"),
    ],
)
def test_a_task_that_cannot_be_cached_is_refused(app, policy, function, options, message):
    app.task(cache=policy, shared=False, **options)(function)
    with pytest.raises(ConfigurationError, match=f"task .*{function.__name__}.*{message}"):
        checked_pipelines(app)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("task_cache_lease", "10", "task_cache_lease must be"),
        ("task_cache_max_bytes", -1, "task_cache_max_bytes must be"),
        ("task_cache_keep_after_restart", "no", "task_cache_keep_after_restart must be"),
        ("task_cache_default_tenant", 7, "task_cache_default_tenant must be"),
        ("task_cache_url", "amqp://localhost", "task_cache_url: .*redis://"),
        ("task_cache_url", "redis://localhost:port", "task_cache_url: .*port"),
        ("task_cache_url", "redis://localhost?colour=red", "task_cache_url: .*colour"),
        ("task_cache_url", "sentinel://localhost", "task_cache_url: .*master_name"),
        ("task_cache_url", None, "set task_cache_url"),
        ("task_cache_leese", 5, "Did you mean task_cache_lease"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(make_app, setting, value, message):
    with pytest.raises(ConfigurationError, match=message):
        checked_pipelines(make_app(**{setting: value}))


@pytest.mark.parametrize(
    ("program", "set_up", "message"),
    [
        ("worker", "", "add TaskCache(app)"),
        ("worker", "TaskCache(app); app.conf.task_cache_lease = 0", "task_cache_lease"),
        ("beat", "TaskCache(app); app.conf.task_cache_sweep_interval = []", "sweep_interval"),
    ],
)
def test_a_mistake_stops_the_process_with_its_message(
    tmp_path, redis_url, program, set_up, message
):
    (tmp_path / "mistaken.py").write_text(
        "from celery import Celery\nfrom cache_middleware import Exact, TaskCache\n"
        f"app = Celery(broker={redis_url!r})\n{set_up}\n"
        "@app.task(cache=Exact())\ndef one(): return 1\n"
    )
    command = [sys.executable, "-m", "celery", "-A", "mistaken", program]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0
    assert message in ended.stderr


def test_the_option_works_on_every_kind_of_task(make_app, runs, acme):
    app = make_app(task_annotations={"annotated": {"cache": Exact()}})

    class ClassBased(app.Task):
        name, cache = "class_based", Exact()

        def run(self, x):
            runs.append(self.name)

    class Base(CachedTask):
        pass

    @shared_task(cache=Exact(), name="shared")
    def shared(x):
        runs.append("shared")

    @app.task(name="annotated")
    def annotated(x):
        runs.append("annotated")

    @app.task(cache=Exact(), base=Base, bind=True, name="based", autoretry_for=(OSError,))
    def based(self, x):
        runs.append(self.name)

    @app.task(name="uncached")
    def uncached(x):
        runs.append("uncached")

    app.register_task(ClassBased())
    names = ["class_based", "shared", "annotated", "based", "uncached"]
    for name in names * 2:
        app.tasks[name](1)
    assert runs == [*names, "uncached"]


def test_a_star_annotation_spares_celerys_own_tasks_and_the_sweep(make_app):
    app = make_app(task_annotations={"*": {"cache": Exact()}})
    app.task(name="mine", shared=False)(plain)
    cached = {pipeline.plan.task for pipeline in checked_pipelines(app)}
    assert "mine" in cached
    assert not [name for name in cached if name.startswith(("celery.", "cache_middleware."))]


def test_a_second_app_without_a_cache_still_starts(app):
    @app.task(cache=Exact())
    def copied(): ...

    other = Celery("other", broker="memory://", set_as_current=False)
    other.finalize()
    assert "copied" in "".join(other.tasks)
    for name in [name for name in other.tasks if "copied" not in name]:
        del other.tasks[name]  # what other tests' modules have shared
    assert checked_pipelines(other) == []


def test_set_up_neither_reads_settings_nor_connects(start_redis):
    server = start_redis()
    client = server.client()
    connections = client.info("stats")["total_connections_received"]
    app = Celery("late", set_as_current=False)
    cache = TaskCache(app)
    assert not app.configured

    namespaced = {"CELERY_BROKER_URL": server.url, "CELERY_TASK_CACHE_LEASE": 3}
    app.config_from_object(namespaced, namespace="CELERY")
    checked_pipelines(app)

    assert (cache.settings.lease, cache.settings.address.url) == (3, server.url)
    assert client.info("stats")["total_connections_received"] == connections


def test_the_cache_prefers_the_result_backends_server():
    broker, backend = (f"redis://127.0.0.1:{free_port()}/1" for _ in range(2))
    app = Celery("both", broker=broker, backend=backend, set_as_current=False)
    assert TaskCache(app).settings.address.url == backend


@pytest.mark.deployment("tests.apps.basics", settings={"task_cache_sweep_interval": 0.3})
def test_beat_sweeps_by_itself_beside_the_users_schedule(celery_setup):
    schedule = f"--schedule={celery_setup.folder / 'schedule'}"
    with Process(celery_command("tests.apps.basics", "beat", schedule), env=celery_setup.env):
        for task in ("cache_middleware.sweep", "basics.unrelated"):
            wait_until(lambda task=task: f"{task}[" in celery_setup.logs())
        wait_until(lambda: celery_setup.server.client(1).keys("*{fleet}:sweep"))
