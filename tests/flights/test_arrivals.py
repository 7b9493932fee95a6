"""A call's own headers and an unusual queue are in its key, wherever it is answered."""

from uuid import uuid4

import pytest
from celery import Celery, signals
from kombu import Exchange, Queue

from cache_middleware import Exact, TaskCache
from tests.flights.stage import PATIENCE, value
from worker.local import wait_until

pytestmark = pytest.mark.deployment(
    "tests.apps.neighbours",
    arguments=["--queues=celery,eu,us"],
    settings={"task_cache_ignore_headers": ["X-Sent-At"]},
    shared=True,
)


def run_of(stage, how="apply_async", **options):
    return value(getattr(stage.whose, how)(["x"], **options))[-1]


@pytest.mark.parametrize("how", ["apply_async", "apply"])
@pytest.mark.parametrize(
    "options",
    [
        lambda name: {"headers": {"user": name}},
        lambda name: {"headers": {"headers": {"user": name}}},
        lambda name: {"headers": {"lang": name}},
        lambda name: {"stamped_headers": ["batch"], "batch": name},
    ],
    ids=["plain", "nested", "named as one of Celery's", "a stamp"],
)
def test_each_value_of_a_header_has_its_own_entry(stage, how, options):
    runs = [run_of(stage, how, **options(name)) for name in ("ada", "bob", "ada")]

    assert [*runs, run_of(stage, how)] == [1, 2, 1, 3]
    assert stage.whose.invalidate("x") == 3


@pytest.mark.parametrize("how", ["apply_async", "apply"])
def test_headers_of_tools_and_ignored_ones_are_left_out(stage, how):
    names = ["traceparent", "sentry-trace", "X-Request-ID", "CORRELATION_ID", "x-sent-at"]
    assert stage.whose("x")[-1] == 1
    assert run_of(stage, how, headers={name: str(uuid4()) for name in names}) == 1


@pytest.mark.parametrize("how", ["apply_async", "apply"])
@pytest.mark.parametrize(
    "others", [{}, {"headers": {"sentry-trace": "1"}}], ids=["alone", "hidden"]
)
def test_a_function_inside_a_task_is_keyed_on_that_tasks_headers(stage, how, others):
    def answer(plan):
        headers = {"plan": plan, "x-sent-at": str(uuid4()), **others}
        return value(getattr(stage.through_a_function, how)(headers=headers))

    assert [*map(answer, ["free", "pro", "free"])] == [["free", 1], ["pro", 2], ["free", 1]]


def test_and_on_its_queue(stage):
    queues = ["eu", "us", "celery", "eu"]
    runs = [value(stage.through_a_function.apply_async(queue=queue))[-1] for queue in queues]
    assert runs == [1, 2, 3, 1]


@pytest.mark.parametrize("how", ["apply_async", "apply"])
def test_a_task_with_no_headers_of_its_own_shares_its_direct_calls(stage, how):
    assert stage.whose("x")[-1] == 1
    assert value(getattr(stage.parent, how)(["x"], countdown=0, priority=3, expires=60))[0][-1] == 1


def test_each_queue_has_its_own_entry_in_a_worker_and_at_the_caller(stage):
    queues = ["eu", "us", "celery"]
    assert [run_of(stage, queue=queue) for queue in queues] == [1, 2, 3]
    hits = [stage.whose.apply_async(["x"], queue=queue) for queue in queues]
    assert [hit.result[-1] for hit in hits] == [1, 2, 3]
    assert not any(hit.id in stage.logs() for hit in hits)

    assert [run_of(stage, queue=queue, countdown=0) for queue in queues] == [1, 2, 3]
    assert [run_of(stage, exchange=queue, routing_key=queue) for queue in queues] == [1, 2, 3]
    assert stage.whose("x")[-1] == run_of(stage, "apply", queue="eu") == 3


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, ["eu", None, {}]),
        ({"headers": {"plan": "free", "headers": {}}}, ["eu", "free", {}]),
        ({"stamped_headers": ["batch"], "batch": 7}, ["eu", None, {"batch": 7}]),
    ],
)
def test_a_renewal_arrives_as_the_call_that_met_the_stale_entry(stage, options, seen):
    wait_until(lambda: value(stage.brief.apply_async(queue="eu", **options)) > 1, PATIENCE)

    assert all(run.label == seen for run in stage.runs())
    assert stage.cache.stats("acme").misses == 1


def test_explain_names_what_differs(stage):
    run_of(stage, queue="eu", headers={"user": "ada"})

    reason = stage.whose.explain("x").reason
    assert "header user" in reason
    assert "queue" in reason


def test_the_caller_steps_aside_for_a_receiver_that_may_add_a_header(stage):
    def add_user(headers, **_):
        headers["user"] = "ada"

    assert run_of(stage) == 1
    signals.before_task_publish.connect(add_user)
    try:
        assert run_of(stage) == 2
    finally:
        signals.before_task_publish.disconnect(add_user)
    assert stage.whose.delay("x").result[-1] == 1


TOPIC = Exchange("jobs", type="topic")
QUEUES = [Queue("celery"), Queue("llm", TOPIC, "llm.#"), Queue("eu", TOPIC, "eu")]


@pytest.mark.parametrize(
    ("routes", "own", "options", "expected"),
    [
        (None, {}, {}, {}),
        (None, {"queue": "llm"}, {}, {}),
        (None, {"queue": "llm"}, {"queue": "celery"}, {"queue": "celery"}),
        ({"ask": "eu"}, {}, {}, {}),
        ({"a*": {"queue": "llm", "routing_key": "llm.ask"}}, {}, {}, {}),
        ({"ask": "llm"}, {}, {"queue": "eu"}, {"queue": "eu"}),
        ([lambda *_, **__: {"queue": "eu"}], {}, {}, {"queue": "eu"}),
    ],
)
def test_a_worker_knows_the_usual_queue_however_it_is_set(
    redis_url, routes, own, options, expected
):
    app = Celery(broker=redis_url, set_as_current=False)
    app.conf.update(task_queues=QUEUES, task_routes=routes)
    TaskCache(app)

    @app.task(name="ask", cache=Exact(), shared=False, **own)
    def task(): ...

    with app.connection() as connection:
        queues = [each(connection.default_channel) for each in QUEUES]
        for queue in queues:
            queue.declare()
        task.apply_async(**options)
        [message] = filter(None, (queue.get() for queue in queues))
    task.push_request(delivery_info=message.delivery_info)

    arrivals = task.cache_arrivals
    assert arrivals.of_request(task.request) == expected
    assert arrivals.can_predict(options) != isinstance(routes, list)
    assert isinstance(routes, list) or arrivals.of_options(options) == expected
