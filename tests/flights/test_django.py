"""Django's settings are process-wide, so its caller is a process of its own."""

import json
import sys

import pytest

from worker.local import Process

PROJECT = "tests.apps.django_project"


@pytest.mark.deployment("tests.apps.plain", workers=0, settings={"task_cache_lease": 7})
def test_shared_tasks_are_cached_and_on_commit_keeps_the_tenant_of_the_call(deployment):
    deployment.add_worker(app=PROJECT, concurrency=1)
    with Process([sys.executable, "-m", PROJECT], env=deployment.env) as view:
        assert view.wait() == 0, view.log()
        seen = json.loads(view.log().splitlines()[-1])

    assert seen == {"outcomes": ["miss", "hit"], "is_django_task": True, "lease": 7}
    assert {tuple(run.label) for run in deployment.runs()} == {
        ("ada", "acme"),
        ("committed", "acme"),
        ("committed", "globex"),
        ("nobody's", None),
        ("last", None),
    }
