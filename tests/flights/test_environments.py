"""Callers and workers that differ in their environment, or in their app's name."""

from contextlib import nullcontext
from functools import partial

import pytest
from celery import Celery

from cache_middleware import ConfigurationError, Exact, TaskCache, tenant
from cache_middleware.admin.commands.checkups import examine
from cache_middleware.keys.versions import Version
from cache_middleware.store.fleet import View
from cache_middleware.store.reports import Report
from tests.support.deployment import Deployment
from worker.local import wait_until


@pytest.fixture(scope="module")
def fleet():
    """The caller has no model. Its usual queue has one, `eu` another, and `mixed` both."""
    with Deployment("tests.apps.environments", workers=0, pool="threads") as deployment:
        for model, queues in [("small", "celery,mixed"), ("large", "eu,mixed")]:
            deployment.add_worker(env={"ASK_MODEL": model}, arguments=["-Q", queues], wait=False)
        for worker in deployment.workers:
            worker.wait_until_ready()
        with deployment.activate(), tenant("acme"):
            yield deployment


def is_answered_at_the_caller(result):
    return getattr(result, "cache_outcome", None) == "hit"


def test_a_caller_with_another_environment_gets_the_hits_of_each_queue(fleet):
    ask = fleet.tasks.ask
    assert ask("q") is None
    for options, model in [({}, "small"), ({"queue": "eu"}, "large")]:
        assert ask.apply_async(["q"], **options).get(timeout=60) == model
        again = ask.apply_async(["q"], **options)
        assert is_answered_at_the_caller(again)
        assert again.get() == model
    assert len(fleet.runs("q")) == 3
    assert ask.invalidate("q") == 3


def test_explain_speaks_of_the_workers_version(fleet):
    fleet.tasks.ask.delay("explained").get(timeout=60)
    assert fleet.tasks.ask.explain("explained").outcome == "hit"


def test_where_a_queues_workers_disagree_the_call_goes_to_one(fleet):
    for _ in range(4):
        result = fleet.tasks.ask.apply_async(["m"], queue="mixed")
        assert not is_answered_at_the_caller(result)
        assert result.get(timeout=60) in ("small", "large")


def test_a_warning_and_doctor_name_the_variable(fleet):
    wait_until(lambda: "since they differ in ASK_MODEL: give" in fleet.logs(), 60)
    [finding] = [each for each in examine(fleet.tasks.cache, 3) if each.check == "workers"]
    assert finding.detail.endswith("differ in ASK_MODEL: worker1@localhost, worker2@localhost")
    assert "task_cache_ignore_env" in finding.fix


def other_app(fleet, task_name=None, **settings):
    app = Celery("web", set_as_current=False)
    app.conf.update(fleet.settings | settings)
    TaskCache(app)
    app.tasks.clear()  # Celery gives it the tasks of every app that other tests have imported
    if task_name:
        app.task(fleet.tasks.ask.run, name=task_name, cache=Exact(), shared=False, lazy=False)
    return app


def test_an_invalidation_from_an_app_of_another_name_raises(fleet):
    name = fleet.tasks.ask.name
    app, bare = other_app(fleet, name), other_app(fleet)
    for invalidate in [
        partial(app.tasks[name].invalidate, "q"),
        *(partial(each.task_cache.invalidate_tag, "answers") for each in (app, bare)),
        *(partial(each.task_cache.invalidate_task, name) for each in (app, bare)),
        partial(app.task_cache.forget_user, "ann"),
        partial(app.task_cache.purge, "acme"),
    ]:
        with pytest.raises(ConfigurationError, match=r"under tests:cache:v1:\*.*task_cache_prefix"):
            invalidate()


@pytest.mark.parametrize(("queue", "raises"), [("celery", True), ("staging", False)])
def test_so_it_does_for_any_queue_unless_the_app_has_its_own(redis_url, queue, raises):
    theirs, ours = (Celery(name, broker=redis_url, set_as_current=False) for name in ("a", "b"))
    ours.conf.task_default_queue = queue
    TaskCache(theirs).apps.register(Report("a:cache:v1:", ["llm"], {"ask": None}))
    TaskCache(ours)

    @ours.task(name="ask", cache=Exact(), shared=False)
    def ask(): ...

    with tenant("acme"), pytest.raises(ConfigurationError) if raises else nullcontext():
        assert ask.invalidate() == 0


def test_a_write_from_an_app_of_another_name_raises_before_it_writes(fleet):
    app, written = other_app(fleet), []

    def write():
        written.append(1)

    task = app.task(write, invalidates=["answers"], shared=False)
    for call in (task, app.task_cache.invalidates("answers")(write)):
        with pytest.raises(ConfigurationError, match="task_cache_prefix"):
            call()
    assert not written


def test_it_works_with_the_workers_prefix_and_unrelated_apps_are_left_alone(fleet):
    fleet.tasks.ask.delay("dropped").get(timeout=60)
    assert other_app(fleet, "its.own").task_cache.invalidate_tag("answers") == 0
    assert other_app(fleet, task_cache_prefix="tests:cache").task_cache.invalidate_tag("answers")


def test_a_user_who_may_only_use_the_apps_prefix_can_invalidate(start_redis):
    server = start_redis("--user", "default", "on", "nopass", "~web:cache:*", "&*", "+@all")
    app = Celery("web", broker="memory://", set_as_current=False)
    app.conf.task_cache_url = server.url
    with tenant("acme"):
        assert TaskCache(app).invalidate_tag("answers") == 0


OURS = Version("ours", "code", {})


@pytest.mark.parametrize(
    ("reported", "last", "expected"),
    [
        ([Version("theirs", "other code", {})], "theirs", None),
        ([None], "", None),
        ([], "theirs", None),
        ([], "ours", "ours"),
    ],
    ids=["other code", "no longer cached", "gone, on another version", "gone, on ours"],
)
def test_a_caller_relies_only_on_workers_with_its_own_code(reported, last, expected):
    reports = [Report("", ["q"], {"task": each}) for each in reported]
    assert View(frozenset(), {"task": last}, reports, 0).version_for("task", "q", OURS) == expected
