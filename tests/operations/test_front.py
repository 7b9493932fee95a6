"""The Cache tab behind nginx, under a prefix, with Flower's OAuth login."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from tornado.web import create_signed_value

from tests.operations.browser import Page
from tests.operations.flower import Flower
from tests.operations.front import CLIENT, Nginx, oauth_provider
from tests.operations.traffic import APP, read_thrice
from worker.local import free_port

pytestmark = pytest.mark.deployment(APP, shared=True, workers=0)

ANN, COOKIE_SECRET = "ann@example.com", "dummy"
INVALIDATE = "#cache-tasks [data-key=read] [data-action=invalidate]"
SUBMIT, PROBLEM = "dialog[open] [type=submit]", "dialog[open] [role=alert]"


@pytest.fixture(scope="module")
def _shared_site():
    with ExitStack() as stack:
        yield stack, SimpleNamespace(flower=None)


@pytest.fixture
def site(deployment, _shared_site):
    stack, site = _shared_site
    if not site.flower:
        port = free_port()
        site.provider = stack.enter_context(oauth_provider())
        site.url = stack.enter_context(Nginx(port)).url
        flower = Flower(
            deployment.module_name,
            "--url-prefix=ops",
            "--auth=.*@example.com",
            "--auth-provider=flower.views.auth.OktaLoginHandler",
            f"--oauth2-key={CLIENT['client_id']}",
            f"--oauth2-secret={CLIENT['client_secret']}",
            f"--oauth2-redirect-uri={site.url}/ops/login",
            f"--cookie-secret={COOKIE_SECRET}",
            env=deployment.env | {"FLOWER_OAUTH2_OKTA_BASE_URL": site.provider.url},
            port=port,
        )
        site.flower = stack.enter_context(flower)
    site.provider.email = ANN
    read_thrice(deployment.tasks, "acme")
    return site


@pytest.fixture
def page(browser, site):
    return Page(browser, site.url, user=None)


def log_in(page):
    page.open("/ops/cache")
    page.click(".app-nav a[href='/ops/cache']")  # Flower ends a login on its first page
    page.shows("#cache-tenants", "acme")


def test_an_operator_logs_in_watches_and_acts(tasks, page):
    log_in(page)
    read_thrice(tasks, "globex")
    page.shows("#cache-tenants", "globex")
    page.click(INVALIDATE)
    page.confirm("Invalidated 2 entries in all tenants.")
    page.click("#cache-tenants .cache-name")
    page.shows("h1", "All tenants / ")


def test_an_account_that_is_not_allowed_sees_nothing(site, page):
    site.provider.email = "bob@example.org"
    page.open("/ops/cache")
    page.shows("main", "Access denied")
    assert "acme" not in page.browser.page_source


def test_an_action_needs_the_xsrf_token_and_the_proxys_own_origin(tasks, site):
    with httpx.Client(base_url=site.url, follow_redirects=True, trust_env=False) as client:

        def status(origin, token):
            headers = {"Origin": origin, "X-XSRFToken": token}
            body = {"tenant": "acme", "task": "read"}
            return client.post("/ops/api/cache/invalidate", json=body, headers=headers).status_code

        client.get("/ops/cache").raise_for_status()
        token = client.cookies["_xsrf"]
        assert status(site.url, "") == status(site.provider.url, token) == 403
        assert read_thrice(tasks, "acme") == [1, 1, 1]
        assert status(site.url, token) == 200
        assert read_thrice(tasks, "acme") == [2, 2, 2]


def test_an_expired_session_is_named_and_does_nothing_until_the_next_login(tasks, page):
    log_in(page)
    long_ago = time.time() - 32 * 86_400
    expired = create_signed_value(COOKIE_SECRET, "user", ANN, clock=lambda: long_ago)
    page.browser.delete_cookie("user")
    page.browser.add_cookie({"name": "user", "value": expired.decode()})
    page.shows("#cache-warning", "Your session has ended")
    assert not page.find("#cache-status").is_displayed()
    page.click(INVALIDATE)
    page.click(SUBMIT)
    page.shows(PROBLEM, "Your session has ended, and nothing was done.")
    assert read_thrice(tasks, "acme") == [1, 1, 1]

    log_in(page)
    page.click(INVALIDATE)
    page.confirm("Invalidated 1 entry")


def test_the_proxys_error_page_is_put_in_words_until_flower_is_back(site, page):
    log_in(page)
    site.flower.kill()
    try:
        page.shows("#cache-warning", "Flower is not answering")
        page.click(INVALIDATE)
        page.click(SUBMIT)
        assert page.text(PROBLEM) == "Flower did not confirm this. It is safe to repeat."
    finally:
        site.flower.start()
    page.confirm("Invalidated 1 entry")
    page.until(lambda: page.find("#cache-warning").text == "")
