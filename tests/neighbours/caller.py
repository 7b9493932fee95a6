"""A caller under a library that patches its whole process. It prints what each scene saw."""

import json
import os
import sys
from pathlib import Path
from uuid import uuid4

from celery import chord, group, signals

from cache_middleware import bypass, refresh, tenant, user
from tests.apps import neighbours as tasks
from tests.support.app import FOLDER_VARIABLE, read_runs
from worker.local import wait_until

TENANTS = ("acme", "globex")
FOLDER = Path(os.environ[FOLDER_VARIABLE])


def value(result):
    return result.get(timeout=60, interval=0.02)


def for_each_tenant(scene):
    seen = []
    for name in TENANTS:
        with tenant(name):
            seen.append(scene())
    return seen


def queued(task, *args, **options):
    """Its own id keeps a call from being answered at the caller."""
    return task.apply_async(args, task_id=str(uuid4()), **options)


def headers_sent():
    sent = {}

    def note(headers, **_):
        sent.update(headers)

    signals.after_task_publish.connect(note)
    value(queued(tasks.whose, "headers"))
    return sorted(sent | sent.get("headers", {}))


def tenants():
    def twice():
        results = [queued(tasks.whose, "tenants")]
        value(results[0])
        results.append(queued(tasks.whose, "tenants"))
        return [[value(result), tasks.cache.outcome(result)] for result in results]

    return [twice(), *for_each_tenant(twice)]


def users():
    seen = []
    for name in ("ada", "bob", "ada"):
        with tenant("acme"), user(name):
            seen.append(value(queued(tasks.retrying, "users")))
    return seen


def hits_at_the_caller():
    def scene():
        tasks.whose.apply(["eager"])  # Sentry wraps a task's class when it first runs
        value(tasks.whose.delay("caller"))
        hit = tasks.whose.delay("caller")
        return [value(hit), vars(hit).get("cache_outcome")]

    return [scene(), *for_each_tenant(scene)]


def followers():
    def start():
        leader = tasks.held.delay("followers")
        wait_until(lambda: tasks.held.explain("followers").outcome == "shared", 60)
        chained = tasks.held.s("followers") | tasks.whose.si("after following")
        return [leader, tasks.held.delay("followers"), chained.delay()]

    calls = for_each_tenant(start)
    wait_until(lambda: sum(tasks.cache.parked_calls.counts().values()) == 4, 60)
    (FOLDER / "followers.open").touch()
    return [[value(result) for result in results] for results in calls]


def modes():
    def scene():
        seen = [value(queued(tasks.retrying, "modes"))]
        for mode in (bypass, refresh):
            with mode():
                seen.append(value(tasks.retrying.delay("modes")))
            seen.append(value(queued(tasks.retrying, "modes")))
        tasks.retrying.invalidate("modes")
        return [*seen, value(tasks.retrying.delay("modes"))]

    return for_each_tenant(scene)


def canvases():
    def scene():
        header = group(tasks.whose.si("a") | tasks.retrying.si("b"), tasks.whose.si("c"))
        canvas = tasks.whose.si("first") | chord(header, tasks.whose.si("last"))
        value(canvas.clone().delay())
        with refresh():
            value(canvas.clone().delay())
        tasks.failing.apply_async(["x"], link_error=tasks.whose.si("errback"))
        value(tasks.app.AsyncResult(value(tasks.parent.delay("child"))[1]))
        wait_until(lambda: read_runs(FOLDER, ["errback", tasks.cache.tenant(), None]), 60)

    before = len(read_runs(FOLDER))
    for_each_tenant(scene)
    return sorted(run.label for run in read_runs(FOLDER)[before:])


def own_headers():
    with tenant("acme"):
        calls = [{"plan": "free"}, {"plan": "paid"}, {"plan": "free"}]
        return [value(tasks.own_header.apply_async(["own"], headers=each)) for each in calls]


def threads():
    with tenant("acme"):
        return value(tasks.in_threads.delay())


def django_results():
    from django.db import transaction
    from django_celery_results.models import TaskResult

    with tenant("acme"):
        value(tasks.whose.delay(label="secret"))
        hit = tasks.whose.apply_async(kwargs={"label": "secret"}, kwargsrepr="{redacted}")
        plain = tasks.whose.delay(label="secret")
        with transaction.atomic():
            undone = tasks.whose.delay(label="secret")
            transaction.set_rollback(True)
    rows = [TaskResult.objects.get(task_id=each.id) for each in (hit, plain)]
    later = [tasks.app.AsyncResult(each.id) for each in (hit, undone)]
    return {
        "rows": [[json.loads(row.task_kwargs), row.worker] for row in rows],
        "later": [[value(result), tasks.cache.outcome(result)] for result in later],
    }


if __name__ == "__main__":
    if os.environ["TEST_NEIGHBOUR"] == "sentry 2":  # it adds its headers only in a transaction
        sys.modules["sentry_sdk"].start_transaction(name="a request").__enter__()
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
