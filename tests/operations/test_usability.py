"""The Cache tab as an operator meets it: by keyboard, on a laptop, and during an outage."""

from contextlib import contextmanager
from uuid import UUID

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from cache_middleware import refresh, tenant
from tests.operations.browser import Page
from tests.operations.flower import WITH_LOGIN
from tests.operations.traffic import APP, ORDER, ask_around, read_thrice

pytestmark = pytest.mark.deployment(APP, shared=True, workers=0, cache_server=True)

QUESTION = "Where is my refund?"
SUBMIT = "dialog[open] [type=submit]"
MISTAKE = "dialog[open] [aria-invalid=true] + [role=alert]"
# The lowest contrast of any text or placeholder in the open dialog, as WCAG 2 defines it.
CONTRAST = """
const channels = (color) => color.match(/[\\d.]+/g).map(Number);
function luminance(color) {
  const [r, g, b] = channels(color).map((c) => c / 255)
    .map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b;
}
function background(element) {
  const color = getComputedStyle(element).backgroundColor;
  return channels(color)[3] === 0 ? background(element.parentElement) : color;
}
document.getAnimations().forEach((animation) => animation.finish());
return Math.min(...[...document.querySelectorAll("dialog[open] *")].flatMap((element) =>
  [null, "::placeholder"].map((part) => {
    const colors = [getComputedStyle(element, part).color, background(element)];
    const [dark, light] = colors.map(luminance).sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05);
  })));
"""


def reworded(text, gap=2):
    return text.replace(" ", " " * gap, 1)


def count_hits(tasks, names, task="read", hits=1):
    store = tasks.cache.store
    for name in names:
        store.counter.count(store.keyspace.of(name), task, "hit", hits)


@contextmanager
def outage(deployment):
    deployment.cache_server.kill()
    try:
        yield
    finally:
        deployment.cache_server.start()


def test_read_only_mode_says_why_there_are_no_actions(tasks, browser, start_flower):
    read_thrice(tasks, "acme")
    page = Page(browser, start_flower(WITH_LOGIN, "--read-only").url)
    page.open()
    assert page.text("#cache-read-only") == "No actions: Flower runs with --read-only"
    assert page.run("return document.querySelectorAll('#cache button').length") == 0


def test_text_is_shown_as_typed_but_for_controls_and_overrides(tasks, page):
    typed = "👩\u200d💻 🩷 می\u200cخواهم a\u00a0b\u3000c"  # noqa: RUF001
    with tenant(f"{typed} \u202e\x1b"):
        ask_around(tasks, suffix=f" {typed} \u2066\x07")
    page.open()
    assert page.cells("#cache-tenants")["Tenant"] == typed + r" \u202e\x1b"
    assert page.cells("#cache-matches")["Stored"].startswith(
        rf"{ORDER.format(123)} {typed} \u2066\x07"
    )


def test_long_names_leave_the_buttons_in_view_and_can_be_told_apart(tasks, page):
    names = [str(UUID(int=0x3F2A1C9E_88B0_4D7A_9C11_5E0F4B7D2A10 + n)) for n in range(2)]
    for name in names:
        with tenant(name):
            ask_around(tasks)
    count_hits(tasks, names, "support_agent.tasks.conversations.summarize_conversation", 10**8)
    page.open()
    assert page.run("return innerWidth") == 1280
    cut_off = page.run(
        "return [...document.querySelectorAll('.table-responsive, .cache-name')].filter((box) =>"
        "  box.scrollWidth > box.clientWidth"
        "  || box.matches('.cache-name') && box.scrollHeight > box.clientHeight"
        ").map((box) => box.closest('section').id)"
    )
    assert cut_off == []
    assert page.find("#cache-recent .cache-name").get_attribute("title") in names
    lines_of_words = page.run(
        "return [...document.querySelectorAll('.cache-task')].flatMap((name) =>"
        "  [...name.childNodes].filter((node) => node.data).map((word) => {"
        "    const range = new Range(); range.selectNode(word);"
        "    return range.getClientRects().length }))"
    )
    assert set(lines_of_words) == {1}


def test_a_search_a_filter_and_the_next_page_end_with_the_result_in_view(tasks, page):
    count_hits(tasks, [f"Shop {n}" for n in range(25)])
    with tenant("acme"):
        ask_around(tasks)

    def arrives(card, query):
        page.until(lambda: query in page.browser.current_url)
        top = "return document.querySelector(arguments[0]).getBoundingClientRect().top"
        page.until(lambda: 60 < page.run(top, card) < 300)

    page.open()
    page.click(".cache-pages a")
    arrives("#cache-tenants", "page=2")
    page.type("#cache-tenants input[type=search]", "Shop" + Keys.ENTER)
    arrives("#cache-tenants", "search=Shop")
    page.click(".cache-filters a[href*=refusal]")
    arrives("#cache-matches", "kind=refusal")


def test_a_page_loaded_during_an_outage_recovers_with_its_tenant_and_form(deployment, tasks, page):
    with outage(deployment):
        page.open("/cache?tenant=acme")
        assert "tenant=acme" in page.find("#cache-problem a").get_attribute("href")
    page.until(lambda: read_thrice(tasks, "acme") and tasks.cache.stats("acme").hits)
    page.shows("h1", "All tenants / acme")
    page.click("#cache-open-form")
    Select(page.find("#cache-what")).select_by_value("call")
    Select(page.find("#cache-task")).select_by_visible_text("read")
    page.type("#cache-args", '["a"]')
    page.confirm("Invalidated 1 entry.")


def test_an_outage_is_shown_after_a_dialog_was_closed_by_keyboard(deployment, tasks, page):
    read_thrice(tasks, "acme")
    page.open()
    page.type("#cache-open-form", Keys.ENTER)
    page.press(Keys.ESCAPE)
    assert page.has_focus("#cache-open-form")
    with outage(deployment):
        page.shows("#cache-problem", "The cache cannot be shown")
    page.until(lambda: read_thrice(tasks, "acme") and tasks.cache.stats("acme").hits)
    page.shows("#cache-tasks", "read")


def test_focus_scrolling_and_typed_text_outlast_actions_and_refreshes(tasks, page):
    long = QUESTION + " It was a blue kettle." * 40
    with tenant("acme"):
        tasks.ask(long), tasks.ask(reworded(long))
    for doc in "abcde":
        read_thrice(tasks, "acme", doc)
    page.open()
    page.run(
        "window.boxes = ['.cache-prompt bdi', '#cache-recent .cache-scroll']"
        "  .map((selector) => document.querySelector(selector));"
        "boxes.forEach((box) => box.scrollTop = 40)"
    )
    page.type("#cache-matches input[type=search]", "half a wor")
    switch = "#cache-tasks [data-key=read] .cache-action:first-child"
    page.type(switch, Keys.ENTER)
    page.press(Keys.TAB, Keys.ENTER)
    page.shows(switch, "Switch on")
    assert page.has_focus(switch)

    with tenant("acme"):
        ask_around(tasks)  # puts new rows above the scrolled ones
    count_hits(tasks, ["acme"], "work", 20)  # ... and another task above the focused one
    page.until(lambda: page.cells("#cache-tasks")["Task"] == "work")
    assert page.has_focus(switch)
    assert page.run("return boxes.map((box) => box.scrollTop >= 40)") == [True, True]
    assert page.find("#cache-matches input[type=search]").get_property("value") == "half a wor"
    tasks.cache.enable("read")


def test_a_cause_says_when_it_last_happened(tasks, page):
    tasks.cache.disable("read")
    read_thrice(tasks, "acme")
    tasks.cache.enable("read")  # takes a second
    page.open()
    assert page.cells("#cache-tasks")["Caching"] == "On"
    cause = page.text("#cache-uncached li")
    assert "3 calls of read, last " in cause
    assert " s ago\nIts caching is switched off" in cause


def test_a_mistake_is_shown_at_its_field_and_the_form_stays_open(tasks, page):
    def is_refused(field, text, message):
        page.find(field).clear()
        page.type(field, text)
        page.click(SUBMIT)
        page.shows(MISTAKE, message)
        return page.has_focus(f"{field}[aria-invalid=true]")

    read_thrice(tasks, "acme")
    page.open()
    page.click("#cache-open-form")
    assert is_refused("#cache-tag", "doc:nothing", "No stored entry has this tag")
    Select(page.find("#cache-what")).select_by_value("call")
    Select(page.find("#cache-task")).select_by_visible_text("read")
    assert is_refused("#cache-args", "['a']", "with double quotes")
    page.find("#cache-args").clear()
    page.type("#cache-args", '["b"]')
    assert is_refused("#cache-call-tenant", "acne", "Is its name spelt right?")
    page.find("#cache-call-tenant").clear()
    page.type("#cache-call-tenant", "acme")
    assert is_refused("#cache-args", '["b"]', "No stored entry answers this call")
    assert page.find("#toast-container").text == ""


def test_invalidating_a_match_names_it_drops_every_wording_and_marks_the_row(tasks, page):
    with tenant("acme"):
        tasks.ask(QUESTION)
        with refresh():
            tasks.ask(reworded(QUESTION))
        tasks.ask(reworded(QUESTION, 3))
        page.open()
        page.click("#cache-matches [data-action]")
        assert f"“{QUESTION}” in ask for acme?" in page.text("#cache-question")
        page.confirm("Invalidated 2 entries.")
        page.shows("#cache-recent tbody", "Dropped")
        assert page.text("#cache-matches tbody .cache-action") == "Dropped"
        assert tasks.ask(reworded(QUESTION, 3)) == "answer 3"


def test_invalidating_a_refusal_spares_the_other_prompt(tasks, page):
    with tenant("acme"):
        ask_around(tasks)
        page.open("/cache?kind=refusal")
        page.click("#cache-matches [data-action]")
        assert f"The entry of “{ORDER.format(123)}” stays." in page.text("#cache-question")
        page.confirm("Invalidated 1 entry.")
        assert [tasks.ask.explain(ORDER.format(n)).outcome for n in (123, 124)] == ["hit", "miss"]


def test_repeats_of_one_match_do_not_hide_another(tasks, page):
    with tenant("acme"):
        for text in [QUESTION, reworded(QUESTION), ORDER, *[reworded(ORDER)] * 30]:
            tasks.ask(text)
    page.open()
    assert "× 30" in page.cells("#cache-matches")["Decision"]  # noqa: RUF001
    page.open("/cache?text=refund")
    assert page.cells("#cache-matches")["Stored"] == QUESTION


def test_saved_calls_and_refusals_are_columns(tasks, page):
    with tenant("acme"):
        ask_around(tasks)
        tasks.ask(ORDER.format(123))
    tasks.cache.store.flush_hits()
    page.open()
    for card in ("#cache-tasks", "#cache-tenants"):
        row = page.cells(card)
        assert (row["Saved calls"], row["Refused matches"]) == ("2", "1")


def test_a_purged_tenant_gets_a_plain_heading(tasks, page):
    read_thrice(tasks, "acme")
    page.open()
    page.click("#cache-tenants .cache-name")
    page.click("[data-action=purge]")
    page.confirm("Purged the tenant")
    page.shows("h1", "All tenants / Purged or idle tenant")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_dialog_can_be_read(tasks, page, theme):
    read_thrice(tasks, "acme")
    page.open()
    page.run("document.documentElement.dataset.bsTheme = arguments[0]", theme)
    page.click("#cache-open-form")
    page.type("#cache-tag", "doc:nothing" + Keys.ENTER)
    page.text(MISTAKE)
    assert page.run(CONTRAST) >= 4.5
