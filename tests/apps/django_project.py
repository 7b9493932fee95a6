"""Celery set up as Django's users do. As a program, it plays a view and prints what it saw."""

import json
import os

from celery import Celery, shared_task

from cache_middleware import Exact, TaskCache, tenant
from tests.support.app import record_run

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.apps.django_settings"
app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")
cache = TaskCache(app)


@shared_task(name="greet", cache=Exact())
def greet(name):
    record_run([name, cache.tenant()])
    return f"hello {name}"


def view():
    from celery.contrib.django.task import DjangoTask
    from django.db import transaction

    with tenant("acme"):
        first = greet.delay("ada")
        first.get(timeout=60)
        second = greet.delay("ada")
    with transaction.atomic():
        with tenant("acme"):
            greet.delay_on_commit("committed")
        with tenant("globex"):
            greet.apply_async_on_commit(["committed"])
        greet.delay_on_commit("nobody's")
    with transaction.atomic(), tenant("acme"):
        greet.delay_on_commit("rolled back")
        transaction.set_rollback(True)
    greet.delay("last").get(timeout=60)
    return {
        "outcomes": [cache.outcome(first), cache.outcome(second)],
        "is_django_task": isinstance(app.tasks["greet"], DjangoTask),
        "lease": cache.settings.lease,
    }


if __name__ == "__main__":
    print(json.dumps(view()))
