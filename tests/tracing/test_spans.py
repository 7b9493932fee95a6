"""The spans of cached functions and wrapped clients, in this process."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cache_middleware import Cache, Exact, Semantic, bypass, tenant, user
from tests.prompt.sdks import WAYS
from tests.semantic.words import WORDS
from tests.support.followers import await_followers
from worker.local import wait_until
from worker.provider import StandInProvider


@pytest.fixture
def tracer_provider(monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the setter works once a process
    return provider


@pytest.fixture
def spans(tracer_provider):
    exporter = InMemorySpanExporter()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter.get_finished_spans


@pytest.fixture
def cache(redis_url):
    with Cache(redis_url) as cache, tenant("zebra-tenant"), user("zebra-user"):
        yield cache


def outcomes(spans):
    return [span.attributes.get("cache.outcome") for span in spans]


def links(span):
    return [(link.context.trace_id, link.context.span_id) for link in span.links]


def ids(span):
    return span.context.trace_id, span.context.span_id


def define(cache, policy=None, body=str):
    @cache.cached(policy or Exact())
    def echo(text):
        return body(text)

    return echo


@pytest.mark.parametrize("is_async", [False, True])
def test_a_span_lies_between_the_callers_and_the_bodys(is_async, cache, spans):
    tracer = trace.get_tracer("user")

    def body(text):
        tracer.start_span("body").end()

    @cache.cached(Exact())
    async def awaited(text):
        body(text)

    call = (lambda text: asyncio.run(awaited(text))) if is_async else define(cache, body=body)
    for _ in range(2):
        with tracer.start_as_current_span("request") as request:
            call("a")
            assert trace.get_current_span() is request

    inner, miss, first, hit, second = spans()
    assert [span.parent for span in (inner, miss, hit)] == [
        s.context for s in (miss, first, second)
    ]
    assert (links(miss), links(hit)) == ([], [ids(miss)])
    name = hit.attributes["cache.task"]
    assert (hit.name, name.endswith("awaited" if is_async else "echo")) == (f"cache {name}", True)
    assert hit.attributes == {"cache.task": name, "cache.place": "direct", "cache.outcome": "hit"}


def test_a_follower_links_to_its_leader_and_shares_its_failure(cache, spans):
    has_started, may_end = threading.Event(), threading.Event()

    def fail(text):
        has_started.set()
        may_end.wait(60)
        raise KeyError(text)

    echo = define(cache, body=fail)
    with ThreadPoolExecutor() as pool:
        pool.submit(copy_context().run, echo, "zebra-prompt")
        has_started.wait(60)
        pool.submit(copy_context().run, echo, "zebra-prompt")
        await_followers(cache.store, 1)
        may_end.set()

    leader, follower = sorted(spans(), key=lambda span: span.start_time)
    assert (outcomes([leader, follower]), links(follower)) == (["miss", "shared"], [ids(leader)])
    for span in spans():
        assert (span.attributes["error.type"], span.status.is_ok) == ("KeyError", False)
        assert "zebra" not in span.to_json()


def test_a_semantic_hit_links_to_the_run_of_the_other_wording(cache, spans):
    echo = define(cache, Semantic("text", embedder=WORDS, threshold=0.8))
    echo("Where is my zebra?"), echo("Hello, where is my zebra?")
    miss, match = spans()
    assert (outcomes(spans()), links(match)) == (["miss", "semantic_hit"], [ids(miss)])
    assert "zebra" not in miss.to_json() + match.to_json()


def test_a_stale_answer_links_to_its_run_and_the_renewal_has_a_span(cache, spans):
    echo = define(cache, Exact(ttl=0.001, stale_while_refresh=60))
    wait_until(lambda: echo("a") and "stale" in outcomes(spans()))
    [renewal] = wait_until(lambda: [s for s in spans() if "cache.mode" in s.attributes])
    stale = next(span for span in spans() if outcomes([span]) == ["stale"])
    assert links(stale) == [ids(spans()[0])]
    assert (renewal.attributes["cache.mode"], renewal.parent) == ("renew", stale.context)


def test_a_batch_links_to_the_run_of_each_item(cache, spans):
    echo = define(cache, Exact(each="text"), body=list)
    echo(["a", "b"]), echo(["c"]), echo(["a", "b", "c"])
    first, second, hit = spans()
    assert (outcomes([hit]), links(hit)) == (["hit"], [ids(first), ids(second)])


def test_an_uncached_call_names_its_reason_but_not_the_detail(cache, spans):
    class Zebra:
        pass

    echo = define(cache, body=lambda text: None)
    with bypass():
        echo("a")
    echo(Zebra())
    assert outcomes(spans()) == ["uncached"] * 2
    assert [span.attributes["cache.reason"] for span in spans()] == ["bypass", "bad_argument"]
    assert "Zebra" not in spans()[1].to_json()


@pytest.mark.parametrize("way", ["chat-plain", "chat-async-stream", "anthropic-helper"])
def test_a_wrapped_clients_calls_have_spans(way, cache, spans):
    with StandInProvider() as provider:
        for _ in range(2):
            WAYS[way].ask(
                lambda client: cache.wrap(client, Exact()), provider.url, "zebra", "zebra"
            )
    miss, hit = [span for span in spans() if span.instrumentation_scope.name == "cache_middleware"]
    assert (outcomes([miss, hit]), links(hit)) == (["miss", "hit"], [ids(miss)])
    assert "zebra" not in miss.to_json() + hit.to_json()


def test_nothing_links_to_a_run_that_was_not_sampled(cache, spans):
    dropped = trace.SpanContext(1, 1, is_remote=True, trace_flags=trace.TraceFlags(0))
    assert trace.get_tracer_provider().sampler is sampling.DEFAULT_ON
    echo = define(cache)
    with trace.use_span(trace.NonRecordingSpan(dropped)):
        echo("a")
    echo("a")
    [hit] = spans()
    assert (outcomes([hit]), links(hit)) == (["hit"], [])


@pytest.mark.parametrize("method", ["on_start", "on_end"])
def test_a_span_processor_that_raises_fails_no_call(method, cache, tracer_provider):
    broken = type("Broken", (SpanProcessor,), {method: lambda *_, **__: 1 / 0})
    tracer_provider.add_span_processor(broken())
    echo = define(cache)
    assert (echo("a"), echo("a"), cache.stats().hits) == ("a", "a", 1)
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_process_that_does_not_trace_imports_and_starts_nothing(redis_url):
    program = f"""
import sys
from cache_middleware import Cache, Exact
from cache_middleware.engine import tracing
import redis  # it may import OpenTelemetry by itself
for name in [name for name in sys.modules if name.startswith("opentelemetry")]:
    del sys.modules[name]

@Cache({redis_url!r}, default_tenant="acme").cached(Exact(version=1))
def echo(text):
    return text

assert echo("a") == echo("a") == "a"
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
import opentelemetry.trace
assert tracing.observe("echo", None) is None
"""
    subprocess.run([sys.executable, "-c", program], check=True)
