"""Headless Chromium, which talks to nothing but the pages that it is sent to."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from cache_middleware.store.store import flush_all_hits
from tests.operations.flower import USER

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
]


@contextmanager
def chromium():
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (browser and driver):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The browser tests need chromium and chromedriver on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


class Page:
    """Rows come and go as the page refreshes, so every step finds its element anew."""

    def __init__(self, browser, url, user=USER):
        self.browser = browser
        self._root = url.replace("//", f"//{':'.join(user)}@") if user else url

    def open(self, path="/cache"):
        flush_all_hits()  # or the page may lack the test's latest
        self.browser.get(self._root + path)

    def until(self, condition):
        passing = NoSuchElementException, StaleElementReferenceException
        return WebDriverWait(self.browser, 30, 0.05, passing).until(lambda _: condition())

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.until(lambda: self.find(selector).text)

    def shows(self, selector, text):
        return self.until(lambda: text in self.find(selector).text)

    def type(self, selector, text):
        self.until(lambda: self.find(selector).send_keys(text) or True)

    def click(self, selector):
        def click():
            element = self.find(selector)
            centre = "arguments[0].scrollIntoView({block: 'center', behavior: 'instant'})"
            self.browser.execute_script(centre, element)
            return element.click() or True

        self.until(click)

    def confirm(self, message):
        self.click("dialog[open] [type=submit]")
        self.shows("#toast-container", message)

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    def cells(self, card):
        """The first row of a card's table, by its headings."""
        return self.run(
            "const texts = (cells) => [...document.querySelectorAll(`${arguments[0]} ${cells}`)]"
            "  .map((cell) => cell.textContent.trim());"
            "return Object.fromEntries(texts('th').map((name, at) => [name, texts('td')[at]]))",
            card,
        )
