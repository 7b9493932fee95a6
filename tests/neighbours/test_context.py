"""Messages from other senders: a tenant that cannot be read never becomes the default one."""

from uuid import UUID

import pytest

from cache_middleware import tenant
from tests.flights.stage import value

SETTINGS = {"task_cache_default_tenant": "default", "accept_content": ["json"]}
pytestmark = pytest.mark.deployment("tests.apps.neighbours", settings=SETTINGS, shared=True)

ID = "8f14e45f-ceea-467f-a0e6-1c5f7f1a2b3c"


def test_tenants_stay_apart_when_headers_are_nested(deployment):
    answers = []
    for name in ("acme", "globex"):
        with tenant(name):
            result = deployment.tasks.whose.apply_async(["a"], headers={"headers": {"baggage": ""}})
            answers.append(value(result))
    assert answers == [["acme", None, 1], ["globex", None, 1]]


@pytest.mark.parametrize(
    ("headers", "name"),
    [
        ({"tenant": 7}, "7"),
        ({"tenant": ""}, ""),
        ({"tenant": b"acme"}, "acme"),
        ({"tenant": UUID(ID)}, ID),
        ({"tenant": None}, "default"),
        ({"headers": {"headers": {"tenant": "acme"}}}, "acme"),
        ({"headers": "text", "cache_mode": [1], "cache_ancestors": 5}, "default"),
    ],
)
def test_a_tenant_is_read_in_the_forms_that_senders_use(deployment, headers, name):
    assert value(deployment.tasks.whose.apply_async(["a"], headers=headers)) == [name, None, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"tenant": {"id": 7}}},
        {"headers": {"tenant": ["acme"]}},
        {"headers": {"tenant": True}},
        {"headers": {"tenant": 7.5}},
        {"headers": {"Tenant": "acme"}},
        {"headers": {"meta": {"context": [{"tenant": "acme"}]}}},
        {"headers": {"tenant": "acme", "cache_user": {"id": 7}}},
        {"stamped_headers": ["tenant"], "tenant": "acme"},
        {"tenant": "acme"},  # Celery makes an unknown option a property of the message
    ],
    ids=str,
)
def test_an_unreadable_tenant_runs_uncached_with_all_that_it_starts(deployment, options):
    tasks = deployment.tasks
    for label in ("a", "a, queued", "linked"):
        assert value(tasks.whose.delay(label))[0] == "default"

    for run in (1, 2):
        result = tasks.parent.apply_async(["a"], link=tasks.whose.si("linked"), **options)
        direct, _ = value(result)
        assert [direct, *map(value, result.children)] == [[None, None, run]] * 3
    assert value(tasks.retrying.apply_async(["b"], **options)) == [None, None, 1]


def test_an_argument_named_tenant_is_no_header(deployment):
    assert value(deployment.tasks.whose.delay({"tenant": "acme"}))[0] == "default"
