import pytest

from cache_middleware import tenant

SETTINGS = {"task_cache_default_tenant": "default"}


@pytest.mark.deployment("tests.apps.neighbours", settings=SETTINGS)
def test_tenants_stay_apart_when_headers_are_nested(deployment):
    answers = []
    for name in ("acme", "globex"):
        with tenant(name):
            result = deployment.tasks.whose.apply_async(["a"], headers={"headers": {"baggage": ""}})
            answers.append(result.get(timeout=60))
    assert answers == [["acme", 1], ["globex", 2]]
