import openai
import pytest

from cache_middleware import (
    Cache,
    Exact,
)
from tests.prompt.wrapped.calls import (
    APIS,
    STYLES,
    Answer,
    parse_stream,
    read,
)


@pytest.fixture
def cache(redis_url):
    with Cache(redis_url, default_tenant="acme") as cache:
        yield cache


@pytest.fixture
def make(provider):
    def make(sdk=openai, is_async=False, **options):
        name = "Async" * is_async + ("OpenAI" if sdk is openai else "Anthropic")
        url = provider.openai_url if sdk is openai else provider.url
        return getattr(sdk, name)(
            **{"base_url": url, "api_key": "dummy", "max_retries": 0} | options
        )

    return make


@pytest.fixture
def gpt(cache, make):
    return cache.wrap(make(), Exact())


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=APIS)
def ask(request, cache, make, is_async):
    """A coroutine function that calls one endpoint through a wrapped client."""
    sdk, resource, build, schema_argument = APIS[request.param]
    plain = make(sdk, is_async)
    client = cache.wrap(plain, Exact())
    assert type(client) is type(plain)

    async def ask(style="create", *arguments, schema=Answer, **more):
        style = parse_stream if style == "parsed stream" else STYLES[style]
        call = style(resource(client), build(*arguments, **more), {schema_argument: schema})
        return await read(call)

    return ask
