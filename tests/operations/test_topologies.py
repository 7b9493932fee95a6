import pytest

from cache_middleware import tenant
from tests.operations.flower import WITH_LOGIN
from tests.operations.traffic import APP, ask_around, finish, read_thrice, start_flight
from tests.topologies.servers import cluster


@pytest.fixture
def deployment_options():
    with cluster() as nodes:
        yield {"app": APP, "settings": {"task_cache_url": nodes[0].url}}


def test_the_page_and_the_commands_read_every_shard(deployment, tasks, command, start_flower):
    for n in range(12):
        read_thrice(tasks, str(n))
    with tenant("0"):
        ask_around(tasks)
    flower = start_flower(WITH_LOGIN)
    results = start_flight(deployment, "1", followers=1)
    view = flower.overview()
    assert command("flights", "--json")["flights"] == view["flights"] != []
    finish(deployment, results)
    assert view["total"]["hits"] == sum(minute["hit"] for minute in view["minutes"]) == 24
    assert (len(view["matches"]), len(view["recent"])) == (3, 25)

    command("sweep")
    findings = command("doctor", "--timeout=3", "--json")
    assert [each["status"] for each in findings if each["check"] == "server"] == ["ok"] * 3
    assert flower.act("invalidate", all_tenants=True, task="read").json()["entries"] == 12
    command("purge", "0", "--yes")
    assert command("stats", "--json")["tenant_count"] == flower.metrics()["tenants",] == 11
