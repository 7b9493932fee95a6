"""The recipes of docs/frameworks.md, as printed."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from cache_middleware import Cache, Exact, tenant, user
from cache_middleware.core import errors
from tests.support.pages import python_blocks
from worker.local.binaries import PROJECT_ROOT

KEYS = {"key-1": "acme", "key-2": "globex"}

DJANGO_SITE = """
import asyncio, json, django
from django.conf import settings
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client
from django.urls import path

async def reports():
    for _ in range(2):
        yield await asyncio.to_thread(whose_report)

urlpatterns = [
    path("plain", lambda request: HttpResponse(whose_report())),
    path("sync", lambda request: StreamingHttpResponse(whose_report() for _ in range(2))),
    path("async", lambda request: StreamingHttpResponse(reports())),
]
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=[f"{__name__}.tenant_middleware"],
    USE_X_FORWARDED_HOST=True,
)
django.setup()

async def under_asgi(route, headers):
    response = await AsyncClient().get(route, headers=headers)
    return [chunk async for chunk in response] if response.streaming else [response.content]

found = {}
for name in ("acme", "globex"):
    headers, found[name] = {"x-forwarded-host": f"{name}.example"}, []
    for route in ("/plain", "/sync", "/async"):
        chunks = [*Client().get(route, headers=headers), *asyncio.run(under_asgi(route, headers))]
        found[name] += [chunk.decode() for chunk in chunks]
print(json.dumps([found, cache.tenant(), cache.stats().misses, cache.stats().uncached]))
"""
IN_LOCALES = """
import contextlib, sys, django
from django.conf import settings
from django.utils import timezone, translation
from cache_middleware import Cache, Exact

settings.configure(TIME_ZONE="UTC")
django.setup()
cache = Cache(sys.argv[1], default_tenant="acme")

@cache.cached(Exact(version=1))
def today():
    return translation.gettext("Monday"), timezone.get_current_timezone_name()

for block in contextlib.nullcontext(), translation.override("de"), timezone.override("Asia/Tokyo"):
    with block:
        today()
        print(*today())
print(cache.stats().misses, cache.stats().hits)
"""


@pytest.fixture
def recipes(redis_url):
    source = "\n".join(python_blocks(PROJECT_ROOT / "docs" / "frameworks.md"))
    return source.replace("redis://localhost/1", redis_url)


@pytest.fixture
def page(recipes):
    names = {"__name__": __name__}
    exec(recipes, names)
    return names


def test_fastapi_keeps_each_request_in_its_tenant(page):
    api, whose_report = page["api"], page["whose_report"]

    @api.get("/async")
    async def awaited():
        return whose_report()

    @api.get("/stream")
    def streamed():
        return StreamingResponse(json.dumps(whose_report()) for _ in range(1))

    requests = [(route, key) for route in ("/report", "/async", "/stream") for key in KEYS] * 5
    with TestClient(api) as client, ThreadPoolExecutor(8) as pool:
        answers = pool.map(
            lambda request: client.get(request[0], headers={"x-api-key": request[1]}).json(),
            requests,
        )
        assert list(answers) == [f"the report of {KEYS[key]}" for _, key in requests]
    assert page["cache"].stats().misses == 2


def test_a_block_in_a_sync_dependency_is_reported_and_fails_nothing(page, caplog):
    errors._warned_at.clear()

    def in_tenant():
        with tenant("acme"):
            yield page["whose_report"]()

    api = FastAPI()

    @api.get("/")
    def endpoint(own=Depends(in_tenant)):  # noqa: B008
        return own

    assert TestClient(api).get("/").json() == "the report of acme"
    assert "docs/frameworks.md" in caplog.text


@pytest.mark.parametrize("block", [tenant, user])
def test_the_calls_that_miss_such_a_block_share_nothing(redis_url, block):
    cache, asking, api = Cache(redis_url, default_tenant="shop"), [], FastAPI()

    @cache.cached(Exact(version=1))
    def inbox():
        return asking[-1]

    def signed_in(name: str):
        asking.append(name)
        with block(name):
            yield

    api.get("/", dependencies=[Depends(signed_in)])(inbox)
    assert [TestClient(api).get(f"/?name={name}").json() for name in "ab"] == ["a", "b"]
    assert (inbox(), inbox.explain().outcome) == ("b", "hit")


def test_a_block_that_spans_no_yield_and_writes_are_left_alone(redis_url):
    cache, api = Cache(redis_url, default_tenant="shop"), FastAPI()
    price = cache.cached(Exact(version=1, tags=["price"]))(lambda: 1)
    seen = []

    def elsewhere():
        return Context().run(lambda: price.explain().outcome)

    def dependency():
        with tenant("acme"):
            seen.append(elsewhere())
        with tenant("acme"):
            yield

    @api.get("/", dependencies=[Depends(dependency)])
    def endpoint():
        seen.extend([elsewhere(), cache.invalidate_tag("price")])

    price()
    TestClient(api).get("/")
    assert seen == ["hit", "uncached", 1]


def test_djangos_language_and_time_zone_are_in_the_key(redis_url):
    printed = subprocess.check_output([sys.executable, "-c", IN_LOCALES, redis_url], text=True)
    assert printed.split() == ["Monday", "UTC", "Montag", "UTC", "Monday", "Asia/Tokyo", "3", "3"]


def test_django_keeps_streamed_responses_in_their_tenant(recipes, tmp_path):
    (tmp_path / "site_under_test.py").write_text(recipes + DJANGO_SITE)
    printed = subprocess.check_output([sys.executable, "site_under_test.py"], cwd=tmp_path)
    found = {name: [f"the report of {name}"] * 10 for name in KEYS.values()}
    assert json.loads(printed) == [found, None, 2, 0]
