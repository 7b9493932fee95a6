"""Functions, clients, stale answers, global entries, users and learning, as operators see them."""

import re
from contextlib import suppress

import pytest
from click import unstyle
from openai import OpenAI
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from cache_middleware import Cache, Exact, SemanticCache, ToolResultCache, tenant, user
from cache_middleware.store.keyspace import GLOBAL_ID
from tests.encryption.keys import OLD, keys_holding
from tests.operations.flower import WITH_LOGIN
from tests.operations.traffic import TIMEOUT, finish, start_flight
from tests.semantic.topics import questions
from tests.semantic.words import WORDS
from worker.local import wait_until

pytestmark = pytest.mark.deployment("tests.apps.features", shared=True)

ANN = "ann@example.org"
SHOUT = "tests.apps.features.shout"


def table(output):
    """The first table of a command, by its first column and its headings."""
    lines = unstyle(output).split("\n\n")[0].splitlines()
    head, *rows = (re.split(r"\s{2,}", line) for line in lines)
    return {row[0]: dict(zip(head, row, strict=False)) for row in rows}


def by_task(report):
    return {row["task"]: row for row in report["tasks"]}


@pytest.fixture
def count(tasks):
    """A cached function that no other process can import. It returns how often it has run."""
    runs = []

    def count():
        runs.append(None)
        return len(runs)

    count.__module__, count.__qualname__ = "elsewhere", "count"
    with tenant("acme"):
        yield tasks.cache.cached(Exact(version=1))(count)


def test_nothing_is_shown_that_has_nothing_to_say(tasks, page, command):
    with tenant("acme"):
        tasks.read("a")
    page.open()
    page.shows("#cache-tasks", "read")
    extras = "#cache-learning, #cache-waiting, #cache-global, #cache-open-forget, .cache-facts"
    assert page.run("return document.querySelectorAll(arguments[0]).length", extras) == 0
    assert not re.search("Kind|Stale|Renewals|errors|global", command("stats"))


def test_a_function_that_flower_lacks_is_listed_switched_and_invalidated(count, page, flower):
    row = "#cache-tasks [data-key='elsewhere.count']"
    assert count() == count() == 1
    page.open()
    page.shows(f"{row} .cache-facts", "Function")
    page.click(f"{row} [data-action=disable]")
    page.confirm("Caching of elsewhere.count is off")
    assert count() == 2
    page.click(f"{row} [data-action=enable]")
    page.confirm("Caching of elsewhere.count is on")
    assert count() == 1
    page.click(f"{row} [data-action=invalidate]")
    page.confirm("Invalidated 1 entry in all tenants.")
    assert count() == 3

    refused = flower.act("invalidate", tenant="acme", task="elsewhere.count", args=[])
    assert (refused.status_code, "takes its code" in refused.text) == (400, True)
    assert "Is it elsewhere.count?" in flower.act("disable", task="count").text
    assert count() == 3


def test_commands_tell_functions_and_clients_from_tasks(tasks, command, provider):
    with tenant("acme"), OpenAI(base_url=provider.openai_url, api_key="none") as plain:
        client = tasks.cache.wrap(plain, Exact())

        def reply():
            return client.responses.create(model="gpt-5", input="Hello").id

        first, _ = reply(), tasks.shout("a")
        rows = table(command("stats"))
        kinds = [rows[name]["Kind"] for name in ("openai.responses", SHOUT, "read")]
        assert kinds == ["client", "function", "task"]
        command("disable", "openai.responses")
        assert reply() != first
        command("enable", "openai.responses")
        assert reply() == first
        assert "1 entry" in command("invalidate", "-t", "acme", "--task", "openai.responses")
        assert reply() != first
        assert "USD" in table(command("stats"))["openai.responses"]

    call = "-t", "acme", "-a", '["a"]', "--json"
    assert command("explain", SHOUT, *call)["outcome"] == "hit"
    assert command("invalidate", "--task", SHOUT, *call)["entries"] == 1


def test_standalone_layers_with_the_apps_prefix_are_switched_by_name(deployment, tasks, command):
    place = {"url": deployment.server.database_url(1), "prefix": tasks.cache.settings.prefix}
    tools, texts = ToolResultCache(**place), SemanticCache(embedder=WORDS, **place)
    with tenant("acme"):
        key = tools.hash_key("acme", "search", {"q": 1})
        tools.set(key, "found")
        texts.store("Who am I?", "found")
        readers = {
            "ToolResultCache": lambda: tools.get(key),
            "SemanticCache": lambda: texts.find("Who am I?"),
        }
        for name, read in readers.items():
            assert read()
            assert by_task(command("stats", "--json"))[name]["kind"] == "layer"
            command("disable", name)
            assert not read()
            command("enable", name)
            assert read()
            assert "name a key" in command("invalidate", "-t", "acme", "--task", name, code=2)


def test_stale_answers_and_remembered_errors_are_counted_and_add_up(tasks, page, flower, command):
    before = flower.metrics()
    with tenant("acme"):
        tasks.news("rain")
        wait_until(lambda: tasks.news.explain("rain").outcome == "stale")
        assert tasks.news.delay("rain").get(TIMEOUT) == 1
        wait_until(lambda: tasks.cache.stats("acme").renewals == 1)
        for _ in range(2):
            with suppress(FileNotFoundError):
                tasks.page("gone")
        assert tasks.page.delay("gone").get(TIMEOUT, propagate=False).args == ("gone",)

    rows = by_task(flower.overview())
    assert [rows["news"][name] for name in ("calls", "misses", "stale", "renewals")] == [2, 1, 1, 1]
    assert [rows["page"][name] for name in ("calls", "hits", "remembered_errors")] == [3, 2, 2]
    printed = table(command("stats", "--task", "news"))["news"]
    assert [printed[name] for name in ("Calls", "Misses", "Stale", "Renewals")] == [*"2111"]
    assert table(command("stats"))["page"]["Remembered errors"] == "2"

    grown = {name: value - before.get(name, 0) for name, value in flower.metrics().items()}
    assert sum(calls for name, calls in grown.items() if name[0] == "calls_total") == 5
    assert grown["calls_total", "stale", "news"] == grown["renewals_total", "news"] == 1
    assert grown["remembered_errors_total", "page"] == 2

    page.open()
    assert page.text("[data-key=news] .cache-facts") == "1 stale answer 1 renewal"
    assert page.text("[data-key=page] .cache-facts") == "2 remembered errors"
    assert "Hit or stale 3" in page.text(".cache-legend")
    assert "Hit remembered error" in page.text("#cache-recent")
    page.click("#cache-recent tr:has(.cache-stale) [data-action]")
    page.confirm("Invalidated 1 entry.")


def test_global_entries_are_no_tenant_and_have_a_quota(tasks, page, flower):
    for name in "abc":
        tasks.release(name)
    with tenant("(global)"):
        tasks.read("a")
    overview, metrics = flower.overview(), flower.metrics()
    assert [row["entries"] for row in overview["tenants"]["rows"]] == [1]
    assert (overview["global"]["entries"], overview["total"]["entries"]) == (3, 4)
    assert (metrics["tenants",], metrics["global_entries",]) == (1, 3)

    page.open()
    page.shows("#cache-global", "3 global entries")
    page.click("#cache-global a")
    page.shows("h1", "All tenants / Global entries")
    assert [*by_task(flower.overview(tenant_id=GLOBAL_ID))] == ["release"]
    page.click("#cache-open-quota")
    page.type("#cache-max-bytes", "a lot")
    page.click("dialog[open] [type=submit]")
    page.shows("dialog[open] [role=alert]", "Write a size as")
    page.find("#cache-max-bytes").clear()
    page.type("#cache-max-entries", "2")
    page.confirm("Set the quota, which evicted 1 entry.")
    page.shows("#cache-storage", "2 entries of 2")
    page.click("#cache-open-quota")
    page.type("#cache-max-bytes", "1MB")
    page.confirm("Set the quota.")
    page.shows("#cache-storage", "of 1 MB")
    assert flower.overview()["global"]["max_entries"] == 2
    for wrong in -1, True, 1.5, 2**60:
        assert flower.act("quota", tenant_id=GLOBAL_ID, max_entries=wrong).status_code == 400


def test_commands_reach_global_entries(tasks, command):
    for name in "abcd":
        tasks.release(name)
    report = command("stats", "--json")
    assert (report["tenant_count"], report["global"]["entries"]) == (0, 4)
    assert re.search(r"\nglobal +4 ", command("stats"))
    assert command("explain", "release", "-a", '["a"]', "--json")["outcome"] == "hit"
    assert "1 entry" in command("invalidate", "--task", "release", "-a", '["a"]')
    assert "1 entry" in command("invalidate", "-t", "acme", "--tag", "pypi:b")  # as in code
    assert command("quota", "--global", "--max-entries", "1", "--json")["dropped"] == 1
    assert re.match(r"Scope +global\n.*\nEntries +1 of 1", command("quota", "--global"))
    assert "not both" in command("quota", "acme", "--global", code=2)
    assert "not global" in command("explain", "read", "--global", "-a", '["a"]', code=2)
    assert "and 1 entry" in command("purge", "--global", "--yes")
    assert command("stats", "--json")["global"] is None


def test_waiting_calls_show_while_they_wait(deployment, page, flower, command):
    results = start_flight(deployment, "acme", followers=2)
    try:
        page.open()
        page.shows("#cache-waiting", "2 calls wait outside the queues (celery: 2).")
        assert flower.overview()["waiting"] == {"celery": 2}
        assert "2 calls wait" in command("flights")
    finally:
        finish(deployment, results)
    wait_until(lambda: flower.overview()["waiting"] == {})


def test_explain_names_what_a_users_entry_was_made_from(tasks, page, command):
    with tenant("acme"), user(ANN):
        tasks.report("a")
    call = "explain", "report", "-t", "acme", "-a", '["a"]'
    assert command(*call, "--json")["outcome"] == "miss"
    assert command(*call, "--user", ANN, "--json")["depends_on"] == {"read": 2, SHOUT: 1}
    assert re.search("Made from .*2 calls of read", command(*call, "--user", ANN))

    page.open("/cache?tenant=acme")
    page.click("#cache-open-form")
    Select(page.find("#cache-what")).select_by_value("call")
    Select(page.find("#cache-task")).select_by_visible_text("report")
    page.click("#cache-explain summary")
    page.click("[name=explain]")
    page.shows("dialog[open] [role=alert]", "does not take these arguments")
    page.type("#cache-args", '["a"]')
    page.type("#cache-call-user", ANN + Keys.ENTER)  # which must not invalidate it
    page.shows("#cache-explain output", "2 calls of read")
    page.confirm("Invalidated 1 entry.")


def test_learning_shows_why_it_holds_back_and_then_its_error(tasks, page, flower):
    def learn(asked):
        with tenant("acme"):
            for question in asked:
                tasks.route(question)
        return flower.overview()["learning"]

    asked = questions(500)
    learn(asked[:60])
    page.open()
    page.shows("#cache-learning", "Holds back\nToo few")
    assert page.cells("#cache-learning")["Measured error"] == "-"

    [row] = learn(asked[60:])
    low, high = row["interval"]
    assert row["is_serving"]
    page.open()
    page.shows("#cache-learning", f"{row['error']:.1%}\n{low:.1%} to {high:.1%}")
    cells = page.cells("#cache-learning")
    assert (cells["Hits"], cells["Budget"]) == (str(tasks.cache.stats("acme").learned_hits), "5%")


@pytest.fixture
def holds_anns_data(deployment, tasks):
    """Ann and Bob have an entry each, and Ann a match record. It looks for hers on the server."""
    with tenant("acme"):
        with user(ANN):
            assert tasks.ask("Where is my insulin?") == tasks.ask("Where  is my insulin?")
        with user("bob"):
            tasks.read("a")
    with deployment.server.client(1) as client:
        assert keys_holding(client, "insulin")
        yield lambda: bool(keys_holding(client, "insulin"))


def test_the_dialog_forgets_a_user_and_keeps_the_id_nowhere(tasks, page, flower, holds_anns_data):
    page.open("/cache?tenant=acme")
    page.click("#cache-open-forget")
    page.type("#cache-user", "anne")
    page.confirm("Is the id spelt right?")
    assert holds_anns_data()
    page.click("#cache-open-forget")
    page.type("#cache-user", ANN)
    page.confirm("Forgot the user, with 1 entry.")
    page.until(lambda: "insulin" not in page.text("#cache-matches"))
    assert not holds_anns_data()
    assert tasks.cache.stats("acme").entries == 1

    urls = page.run("return performance.getEntries().map((each) => each.name).join()")
    assert "/forget_user" in urls
    assert "Forgot the user" in flower.log()
    assert "example.org" not in urls + flower.log() + page.browser.page_source
    assert page.find("#cache-user").get_property("value") == ""


def test_forgetting_needs_a_tenant_a_user_and_consent(command, flower, holds_anns_data):
    for body in {"user": ANN}, {"tenant": "acme"}, {"tenant_id": GLOBAL_ID, "user": ANN}:
        refused = flower.act("forget_user", **body)
        assert (refused.status_code, ANN in refused.text + flower.log()) == (400, False)
    assert "name the tenant" in command("forget-user", ANN, "--yes", code=2)
    assert "name the user" in command("forget-user", "", "-t", "acme", "--yes", code=2)
    assert "of acme for good?" in command("forget-user", ANN, "-t", "acme", input="n\n", code=1)
    assert "spelt right" in command("forget-user", ANN, "-t", "acmé", "--yes")
    assert holds_anns_data()
    assert "with 1 entry" in command("forget-user", "-t", "acme", "--yes", input=f"{ANN}\n")
    assert not holds_anns_data()


def test_without_the_key_prompts_are_said_to_be_encrypted(deployment, tasks, flower, command):
    store, url = tasks.cache.store, deployment.server.database_url(1)
    with tenant("acme"):
        tasks.read("a")
    try:
        Cache(url, prefix=tasks.cache.settings.prefix, encryption_keys=[OLD]).close()
        wait_until(lambda: "a key that this Flower lacks" in flower.get("/cache").text)
        wait_until(lambda: not store.fleet.view().has_key)
        assert "is encrypted with a key" in command("matches", code=1)
    finally:
        store.server.call("DEL", store.keyspace.fleet + "encryption_key")
        wait_until(lambda: store.fleet.view().has_key and flower.overview()["has_key"])


def test_a_read_only_flower_still_explains(start_flower):
    flower = start_flower(WITH_LOGIN, "--read-only")
    assert flower.act("explain", tenant="acme", task="read", args=["a"]).json()["outcome"] == "miss"
