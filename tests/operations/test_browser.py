import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from cache_middleware import tenant
from tests.operations.traffic import APP, ORDER, ask_around, finish, read_thrice, start_flight

pytestmark = pytest.mark.deployment(APP, shared=True)

MARKUP = """"'></a></script><img src=x onerror="document.title='run'">{{ 7 * 7 }}"""


def test_the_empty_tab_says_what_to_do_and_fills_by_itself(deployment, tasks, page):
    page.open("/workers")
    page.click(".app-nav a[href='/cache']")
    assert "cache=Exact(ttl=300)" in page.text("#cache-empty")
    assert page.text(".app-nav .active") == "Cache"

    read_thrice(tasks, "acme")
    tasks.read("nobody's")
    results = start_flight(deployment, "acme", followers=2)
    try:
        page.shows("#cache-flights tbody", "held\nacme\n2")
    finally:
        finish(deployment, results)
    page.shows("#cache-hit-rate", "57.1%")
    assert "The call has no tenant" in page.text("#cache-uncached")
    assert "at the caller" in page.text("#cache-recent")
    assert page.text("#cache-sweep") == "No sweep yet: is beat running?"
    heights = page.browser.execute_script(
        "return ['hit', 'miss', 'shared', 'uncached'].map(outcome =>"
        "  [...document.querySelectorAll(`.cache-bars .cache-${outcome}`)]"
        "  .reduce((sum, bar) => sum + bar.getBoundingClientRect().height, 0))"
    )
    assert [height / heights[-1] for height in heights] == pytest.approx([2, 2, 2, 1], abs=0.1)


def test_a_wrong_answer_is_found_and_removed(tasks, page):
    question, reworded = "Where is my refund?", "Where  is my refund?"
    with tenant("acme"):
        wrong = tasks.ask(question)
        assert tasks.ask(reworded) == wrong
        ask_around(tasks)
        page.open()
        page.type("#cache-matches input[type=search]", "refund" + Keys.ENTER)
        page.until(lambda: "parcel" not in page.text("#cache-matches"))
        assert page.text("#cache-matches tbody").count("is my refund?") == 2
        page.click("#cache-matches [data-action]")
        page.confirm("Invalidated 1 entry.")
        assert tasks.ask(reworded) != wrong
        assert tasks.ask.explain(ORDER.format(123)).outcome == "hit"


def test_the_form_invalidates_a_tag_or_a_call_and_shows_mistakes(tasks, page):
    for doc in ("a", 1, 1.0):
        read_thrice(tasks, "acme", doc)
    page.open()
    page.click("#cache-open-form")
    page.type("#cache-tag", "doc:a")
    page.confirm("Invalidated 1 entry in all tenants.")

    page.click("#cache-open-form")
    Select(page.find("#cache-what")).select_by_value("call")
    Select(page.find("#cache-task")).select_by_visible_text("read")
    page.type("#cache-args", "[1.0]")
    page.click("dialog[open] [type=submit]")
    page.shows("dialog[open] [role=alert]", "Name a tenant")
    page.type("#cache-call-tenant", "acme")
    page.confirm("Invalidated 1 entry.")
    with tenant("acme"):
        assert [tasks.read.explain(doc).outcome for doc in ("a", 1, 1.0)] == ["miss", "hit", "miss"]


def test_a_task_is_switched_off_and_on(tasks, page):
    read_thrice(tasks, "acme")
    page.open()
    page.click("#cache-tasks [data-action=disable]")
    page.confirm("Caching of read is off")
    assert read_thrice(tasks, "acme") == [2, 3, 4]
    page.click("#cache-tasks [data-action=enable]")
    page.confirm("Caching of read is on")
    assert read_thrice(tasks, "acme") == [1, 1, 1]


def test_markup_stays_text_up_to_the_purge_of_its_tenant(tasks, page):
    with tenant(MARKUP):
        ask_around(tasks, suffix=MARKUP)
    page.open()
    page.type("#cache-tenants input[type=search]", MARKUP + Keys.ENTER)
    page.until(lambda: "search=" in page.browser.current_url)
    assert page.text("#cache-matches").count(MARKUP) >= 6
    assert "<i>answer</i> 2" in page.text("#cache-matches")
    page.click("#cache-tenants .cache-name")
    page.shows("h1", f"All tenants / {MARKUP}")
    page.click("[data-action=purge]")
    assert MARKUP in page.text("#cache-question")
    assert page.browser.find_elements(By.CSS_SELECTOR, "main img, main i") == []
    page.click("dialog[open] [data-close]")
    assert tasks.cache.stats(MARKUP).entries == 3

    page.click("[data-action=purge]")
    page.confirm("Purged the tenant and 3 entries.")
    page.shows("#cache-empty", "Nothing is stored for this tenant")
    assert page.browser.title == "Cache · Flower"
