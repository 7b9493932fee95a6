"""Tenant, session, `refresh` and `bypass` on their way through one worker process."""

from contextlib import ExitStack

import pytest
from celery import chain, chord, group

from cache_middleware import bypass, refresh, session, tenant
from tests.flights.stage import PATIENCE, value
from worker.local import wait_until

pytestmark = pytest.mark.deployment("tests.apps.tenancy", concurrency=1, shared=True)


def nested(t):
    inner = chord([t.cached.si("a") | t.plain.si("b"), t.cached.si("c")], t.cached.si("d"))
    return t.plain.si("e") | group(inner, t.cached.si("f")) | t.cached.si("g")


# Each makes a signature, and lists the steps that it runs.
CANVASES = {
    "chain": (lambda t: t.cached.si("a") | t.plain.si("b") | t.cached.si("c"), "abc"),
    "group": (lambda t: group(t.cached.si("a"), t.plain.si("b")), "ab"),
    "chord": (lambda t: chord([t.cached.si("a"), t.plain.si("b")], t.cached.si("c")), "abc"),
    "nested": (nested, "abcdefg"),
    "link": (lambda t: t.plain.si("a").set(link=[t.cached.si("b"), t.plain.si("c")]), "abc"),
    "chunks": (lambda t: t.cached.chunks([["a"], ["b"], ["c"]], 2), "abc"),
    "replace": (lambda t: t.replaced.si("a") | t.cached.si("b"), "ab"),
    "retry": (lambda t: t.retrying.si("a") | t.cached.si("b"), ["a, first try", "a", "b"]),
    "uncached retry": (
        lambda t: t.plain_retrying.si("a") | t.cached.si("b"),
        ["a, first try", "a", "b"],
    ),
}
CHILDREN = ["direct child", "eager child", "after children", "queued child"]
FAILURES = {
    "an error": lambda t, errback: t.failing.si("a").on_error(errback),
    "a hard time limit": lambda t, errback: t.too_slow.si("a").on_error(errback),
    "a chain": lambda t, errback: chain(t.failing.si("a"), t.plain.si("never")).on_error(errback),
    "a chord": lambda t, errback: chord(
        [t.failing.si("a"), t.failing.si("a")], t.plain.si("never").on_error(errback)
    ),
}


def within(name):
    stack = ExitStack()
    if name:
        stack.enter_context(tenant(name))
        stack.enter_context(session(f"{name}'s"))
    return stack


def run_and_see(setup, send, count):
    """The steps that ran, as a sorted list of (step, tenant, session)."""
    before = len(setup.runs())
    send()
    wait_until(lambda: len(setup.runs()) >= before + count, PATIENCE, f"{count} steps")
    value(setup.tasks.own_id.delay())  # the one process has finished the last of them
    return sorted(tuple(run.label) for run in setup.runs()[before:])


def expected(steps, name):
    return sorted((step, name, name and f"{name}'s") for step in steps)


@pytest.mark.parametrize("kind", CANVASES)
def test_each_step_sees_its_own_tenant_as_tenants_alternate(celery_setup, kind):
    make, steps = CANVASES[kind]
    for name in ["acme", None, "globex"]:
        with within(name):
            seen = run_and_see(celery_setup, make(celery_setup.tasks).delay, len(steps))
        assert seen == expected(steps, name)


@pytest.mark.parametrize("kind", ["chain", "group", "link", "retry"])
def test_a_signature_can_be_sent_again_for_another_tenant(celery_setup, kind):
    make, steps = CANVASES[kind]
    signature = make(celery_setup.tasks)
    for name in ["acme", "globex", None]:
        with within(name):
            assert run_and_see(celery_setup, signature.delay, len(steps)) == expected(steps, name)


def test_a_chords_steps_can_be_used_again_for_another_tenant(celery_setup):
    header, body = [celery_setup.tasks.cached.si("a")] * 2, celery_setup.tasks.cached.si("b")
    for name in ["acme", "globex"]:
        with within(name):
            seen = run_and_see(celery_setup, chord(header, body.clone()).delay, 2)
        assert seen == expected("ab", name)


@pytest.mark.parametrize("errback", ["called_errback", "queued_errback"])
@pytest.mark.parametrize("failure", FAILURES)
def test_an_errback_sees_the_tenant_of_the_call_that_failed(celery_setup, failure, errback):
    tasks = celery_setup.tasks
    for name in ["acme", None, "globex"]:
        signature = FAILURES[failure](tasks, getattr(tasks, errback).s())
        steps = ["a"] * (2 if failure == "a chord" else 1) + ["errback"]
        with within(name):
            seen = run_and_see(celery_setup, signature.delay, len(steps))
        assert set(seen) == set(expected(steps, name))  # Celery reports a hard limit twice


@pytest.mark.parametrize("parent", ["parent", "plain_parent"])
def test_child_tasks_inherit_tenant_and_session(celery_setup, parent):
    signature = getattr(celery_setup.tasks, parent).s("a")
    for name in ["acme", None, "globex"]:
        with within(name):
            assert run_and_see(celery_setup, signature.delay, 5) == expected(["a", *CHILDREN], name)


def test_a_body_can_work_for_another_tenant_and_return_to_its_own(celery_setup):
    with tenant("acme"):
        seen = run_and_see(celery_setup, celery_setup.tasks.work_for.s("globex").delay, 3)

    assert [step[:2] for step in seen] == [
        ("after children", "acme"),
        ("eager child", "globex"),
        ("queued child", "globex"),
    ]


def test_a_tenant_header_is_never_overwritten_and_passes_down_its_canvas(celery_setup):
    tasks = celery_setup.tasks

    def send():
        options = {"headers": {"tenant": "globex"}, "link": tasks.cached.si("b")}
        celery_setup.app.send_task(tasks.cached.name, ["a"], **options)

    with tenant("acme"):
        assert run_and_see(celery_setup, send, 2) == [(step, "globex", None) for step in "ab"]


@pytest.mark.parametrize("mode", [refresh, bypass])
@pytest.mark.parametrize("kind", CANVASES)
def test_refresh_and_bypass_cover_canvas_steps_and_retries(celery_setup, kind, mode):
    make, steps = CANVASES[kind]
    with within("acme"):
        run_and_see(celery_setup, make(celery_setup.tasks).delay, len(steps))
        with mode():
            seen = run_and_see(celery_setup, make(celery_setup.tasks).delay, len(steps))

    assert seen == expected(steps, "acme")


@pytest.mark.parametrize("mode", [refresh, bypass])
@pytest.mark.parametrize("parent", ["parent", "plain_parent"])
@pytest.mark.parametrize("way", ["delay", "apply", "__call__"])
def test_refresh_and_bypass_do_not_cover_children(celery_setup, mode, parent, way):
    task = getattr(celery_setup.tasks, parent)

    def call():
        child = task("a") if way == "__call__" else value(getattr(task.s("a"), way)())
        value(celery_setup.app.AsyncResult(child))

    with within("acme"):
        call()
        with mode():
            assert run_and_see(celery_setup, call, 2) == expected(["a", "after children"], "acme")


def test_a_mode_does_not_outlast_its_call_in_the_worker(celery_setup):
    cached = celery_setup.tasks.cached
    with tenant("acme"):
        with refresh():
            value(cached.delay("a"))
        value(cached.apply_async(["a"], countdown=0))

    assert len(celery_setup.runs()) == 1


@pytest.mark.parametrize("name", ["own_id", "cached_own_id"])
def test_an_eager_call_sees_its_own_request(celery_setup, name):
    with tenant("acme"):
        assert getattr(celery_setup.tasks, name).apply(task_id="mine").get() == "mine"


@pytest.mark.deployment(shared=False)
class TestWithABackendThatPollsForChords:
    @pytest.fixture
    def deployment_options(self, deployment_options, tmp_path):
        return deployment_options | {"settings": {"result_backend": f"file://{tmp_path}"}}

    def test_the_callback_keeps_tenant_and_mode(self, celery_setup):
        make, steps = CANVASES["chord"]
        for name in ["acme", "globex", "acme"]:
            with within(name), refresh():
                seen = run_and_see(celery_setup, make(celery_setup.tasks).delay, 3)
            assert seen == expected(steps, name)
