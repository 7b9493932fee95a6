"""Ordinary ways of writing a task are cached rightly, or say why they are not."""

import asyncio
import functools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from celery import Celery, Task, signals

from cache_middleware import CachedTask, ConfigurationError, Exact, TaskCache
from cache_middleware.celery.startup import checked_pipelines


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def with_session_after_self(function):
    @functools.wraps(function)
    def wrapper(self, *args, **kwargs):
        return function(self, "session", *args, **kwargs)

    return wrapper


class ContextTask(Task):
    """As Flask's manual has it."""

    def __call__(self, *args, **kwargs):
        return self.run(*args, **kwargs)


@pytest.fixture
def app_with(redis_url):
    def make(task_cls, **settings):
        app = Celery("styles", broker="memory://", task_cls=task_cls, set_as_current=False)
        app.conf.update(task_cache_url=redis_url, **settings)
        TaskCache(app)
        return app

    return make


@pytest.mark.parametrize("options", [{}, {"autoretry_for": (OSError,)}])
def test_an_argument_that_a_decorator_supplies_shifts_no_other(app, acme, runs, options):
    policy = Exact(tags=["doc:{doc_id}"], skip_decorators=True)

    @app.task(cache=policy, shared=False, **options)
    @with_session
    def summarize(session, doc_id, words=50):
        runs.append(doc_id)

    @app.task(cache=policy, shared=False, bind=True, **options)
    @with_session_after_self
    def bound(self, session, doc_id, words=50):
        runs.append(doc_id)

    for task in (summarize, bound):
        task(7, 20), task(doc_id=7, words=20), task(8), task(8)
    assert runs == [7, 8, 7, 8]
    assert app.task_cache.invalidate_tag("doc:7") == 2


def test_ignoring_a_supplied_argument_never_ignores_the_next(app):
    @app.task(cache=Exact(ignore=["session"]), shared=False)
    @with_session
    def orders(session, user, limit=10): ...

    with pytest.raises(ConfigurationError, match=r"'session'.*only \['user', 'limit'\]"):
        checked_pipelines(app)


def test_a_decorators_own_parameters_and_defaults_count(app, acme):
    def search(pattern, limit=20):
        return limit

    @app.task(cache=Exact(skip_decorators=True), shared=False)
    @functools.wraps(search)
    def brief(pattern, limit=5):
        return search(pattern, limit)

    assert (brief("x"), brief("x", limit=20)) == (5, 20)


def test_a_call_that_works_against_its_signature_is_reported(app, acme, caplog):
    def lookup(user, session):
        return user

    @app.task(cache=Exact(), shared=False)
    @functools.wraps(lookup)
    def supplied(*args, **kwargs):
        return lookup(*args, **kwargs, session="session")

    with pytest.raises(TypeError):
        supplied()
    assert supplied(1) == 1
    assert app.task_cache.stats("acme").uncached_reasons == {"bad_signature": 1}
    assert "ran uncached" in caplog.text


def test_a_coroutine_behind_a_decorator_that_runs_it_is_cached(app, acme, runs):
    async def fetch(url):
        runs.append(url)
        return url

    @app.task(cache=Exact(skip_decorators=True), shared=False, autoretry_for=(OSError,))
    @functools.wraps(fetch)
    def blocking(*args, **kwargs):
        return asyncio.run(fetch(*args, **kwargs))

    assert [blocking("a"), blocking(url="a"), runs] == ["a", "a", ["a"]]


def test_a_base_whose_call_goes_around_the_cache_is_refused(app):
    class Base(ContextTask, CachedTask):
        pass

    @app.task(cache=Exact(), base=Base, shared=False)
    def skipped(): ...

    with pytest.raises(ConfigurationError, match=r"ContextTask.*super\(\).__call__"):
        checked_pipelines(app)


def test_the_apps_own_class_runs_behind_the_cache_and_keeps_its_policy(app_with, acme, runs):
    class Base(ContextTask):
        cache = Exact()

    @app_with(Base).task(shared=False)
    def task(x):
        runs.append(x)

    task(1), task.apply([1])
    assert runs == [1]


def test_a_tenant_that_the_apps_class_adds_never_gets_the_default_tenants_entry(app_with):
    class TenantTask(Task):
        def apply_async(self, *args, **options):
            return super().apply_async(*args, **options, headers={"tenant": "acme"})

    app = app_with(TenantTask, task_cache_default_tenant="public", result_backend="cache+memory://")

    @app.task(cache=Exact(), shared=False)
    def whose():
        return app.task_cache.tenant()

    assert whose() == "public"
    assert whose.delay().state == "PENDING"


def test_without_a_backend_a_queued_call_has_no_outcome(app, acme):
    @app.task(cache=Exact(), shared=False)
    def task(): ...

    assert app.task_cache.outcome(task.delay()) is None


def test_a_tenant_that_a_signal_adds_never_gets_the_default_tenants_entry(make_app):
    app = make_app(task_cache_default_tenant="public", result_backend="cache+memory://")

    @app.task(cache=Exact(), shared=False)
    def whose():
        return app.task_cache.tenant()

    def add_tenant(headers, **_):
        headers["tenant"] = "acme"

    assert whose() == whose.delay().result == "public"
    signals.before_task_publish.connect(add_tenant)
    try:
        assert whose.delay().state == "PENDING"
    finally:
        signals.before_task_publish.disconnect(add_tenant)


TO_ACME = {"queue": "celery", "headers": {"tenant": "acme"}}


@pytest.mark.parametrize("routes", [{"*": TO_ACME}, [lambda *_, **__: dict(TO_ACME)]])
def test_a_tenant_that_a_route_adds_never_gets_the_default_tenants_entry(make_app, routes):
    app = make_app(
        task_cache_default_tenant="public", result_backend="cache+memory://", task_routes=routes
    )

    @app.task(cache=Exact(), shared=False)
    def whose():
        return app.task_cache.tenant()

    assert whose() == "public"
    assert whose.delay().state == "PENDING"


@pytest.mark.parametrize("way", ["option", "annotation"])
def test_a_body_that_calls_a_cached_tasks_run_gets_its_tags(make_app, acme, runs, way):
    policy = {"cache": Exact(tags=["ticket"])}
    app = make_app(task_annotations={"ticket": policy} if way == "annotation" else {})

    @app.task(name="ticket", shared=False, **(policy if way == "option" else {}))
    def ticket():
        runs.append(1)
        return len(runs)

    @app.task(cache=Exact(), shared=False)
    def summary():
        return ticket.run()

    assert [ticket(), summary(), summary(), ticket.run(), ticket()] == [1, 2, 2, 3, 1]
    app.task_cache.invalidate_tag("ticket")
    assert summary() == 4
    app.task_cache.invalidate_task(ticket)
    assert summary() == 5


def test_a_class_that_calls_its_bases_run_is_cached(app, acme, runs):
    class Base(app.Task):
        name, cache = "base", Exact()

        def run(self, x):
            runs.append(x)

    class Derived(Base):
        name = "derived"

        def run(self, x):
            return super().run(x)

    _, derived = map(app.register_task, (Base(), Derived()))
    derived(1), derived(1)
    assert runs == [1]


class InFlask(Task):
    def __call__(self, *args, **kwargs):
        with self.flask.app_context():
            return super().__call__(*args, **kwargs)


class Guarded(Task):
    def __call__(self, *args, **kwargs):
        self.check()
        return self.run(*args, **kwargs)


class PushesContext(Task):
    def __call__(self, *args, **kwargs):
        with self.new_flask().app_context():
            return self.run(*args, **kwargs)


class Declining(Task):
    def __call__(self, *args, **kwargs):
        if not self.flask:
            return "denied"
        return self.run(*args, **kwargs)


@pytest.mark.parametrize(
    ("task_cls", "may_skip", "count"),
    [
        (InFlask, False, 1),
        (PushesContext, False, 1),
        (Declining, False, 2),
        (Guarded, False, 2),
        (Guarded, True, 1),
    ],
)
def test_a_hit_never_skips_a_check_in_the_apps_class(
    app_with, acme, runs, task_cls, may_skip, count
):
    own = {"flask": SimpleNamespace(app_context=nullcontext), "check": dict}
    own["new_flask"] = lambda self: self.flask

    @app_with(task_cls).task(cache=Exact(skip_decorators=may_skip), shared=False, **own)
    def task():
        runs.append(1)

    task(), task()
    assert len(runs) == count
