"""The page and the commands, with the cache on Cluster and on Sentinel."""

import pytest

from cache_middleware import tenant
from tests.operations.browser import Page
from tests.operations.flower import WITH_LOGIN
from tests.operations.traffic import APP, ORDER, ask_around, finish, read_thrice, start_flight
from tests.topologies.servers import cluster, sentinels
from worker.local import wait_until


def invalidate_the_served_match(page, tasks, name):
    page.open("/cache?kind=hit")
    page.click("#cache-matches [data-action]")
    page.confirm("Invalidated 1 entry.")
    with tenant(name):
        assert tasks.ask.explain(ORDER.format(123)).outcome == "miss"


class TestCluster:
    @pytest.fixture
    def deployment_options(self):
        with cluster() as nodes:
            yield {"app": APP, "settings": {"task_cache_url": nodes[0].url}}

    def test_the_page_and_the_commands_read_every_shard(
        self, deployment, tasks, command, start_flower, browser
    ):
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

        page = Page(browser, flower.url)
        invalidate_the_served_match(page, tasks, "0")
        assert page.text("#cache-tenants .cache-count") == "12"

        command("sweep")
        findings = command("doctor", "--timeout=3", "--json")
        assert [each["status"] for each in findings if each["check"] == "server"] == ["ok"] * 3
        assert flower.act("invalidate", all_tenants=True, task="read").json()["entries"] == 12
        command("purge", "0", "--yes")
        assert command("stats", "--json")["tenant_count"] == flower.metrics()["tenants",] == 11


class TestSentinel:
    @pytest.fixture
    def group(self):
        with sentinels() as group:
            yield group

    @pytest.fixture
    def deployment_options(self, group):
        url = f"{group.url()}?master_name={group.master_name}"
        return {"app": APP, "workers": 0, "settings": {"task_cache_url": url}}

    def test_an_open_page_follows_a_failover(self, group, tasks, start_flower, browser):
        read_thrice(tasks, "before")
        page = Page(browser, start_flower(WITH_LOGIN).url)
        page.open()
        page.shows("#cache-tenants", "before")
        group.wait_for_replica()
        group.fail_over()

        with tenant("after"):
            wait_until(lambda: tasks.read("a") == tasks.read("a"))
            ask_around(tasks)
        page.shows("#cache-tenants", "after")
        assert "before" in page.text("#cache-tenants")
        invalidate_the_served_match(page, tasks, "after")
