"""One call writes a cold prefix; the others wait for it, briefly, and read it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from celery import Celery

from cache_middleware import PromptCache, TaskCache, tenant
from cache_middleware.store.exchange import Exchange
from tests.prompt import shapes
from tests.prompt.sdks import WAYS, anthropic_client
from tests.prompt.shapes import LONG_TEXT, anthropic_request
from worker.local import wait_until

PATIENT = PromptCache(warm_up=60)


def cold_calls(provider):
    return sum(call.bill.read == 0 for call in provider.calls)


@pytest.fixture
def start(provider, in_task):
    """Start a call in a thread. The stand-in holds every response until `provider.gate` opens."""
    provider.gate.clear()
    client = anthropic_client(provider.url)
    with ThreadPoolExecutor(20) as pool:

        def start(request, prompt_cache=PATIENT, **options):
            create = prompt_cache.wrap(client).messages.create
            return pool.submit(in_task, lambda: create(**request), **options)

        yield start
        provider.gate.set()


def wait_for_calls(provider, count):
    wait_until(lambda: len(provider.calls) == count, timeout=20)


@pytest.mark.parametrize(
    "way",
    [
        "anthropic-helper",
        "converse-plain",
        "chat-stream",
        "responses-plain",
        "litellm-openai-plain",
    ],
)
def test_a_herd_on_one_cold_prefix_writes_it_once(way, provider, in_task):
    provider.latency = 0.3
    client, together = PATIENT.wrap(WAYS[way].client(provider.url)), threading.Barrier(8)

    def ask(number):
        together.wait()
        request = WAYS[way].request(LONG_TEXT, f"question {number}", provider.url)
        return in_task(WAYS[way].call, client, request)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    assert [answer[-1] for answer in answers] == list("01234567")
    assert cold_calls(provider) == 1


def test_coroutines_wait_without_blocking_their_leader(provider, in_task):
    provider.latency = 0.2

    async def fan_out():
        async with PATIENT.wrap(anthropic_client(provider.url, anthropic.AsyncAnthropic)) as client:
            requests = [anthropic_request(LONG_TEXT, f"question {n}") for n in range(20)]
            await asyncio.gather(*(client.messages.create(**request) for request in requests))

    in_task(asyncio.run, fan_out())
    assert (len(provider.calls), cold_calls(provider)) == (20, 1)


def test_an_async_client_never_calls_redis_from_its_event_loop(
    cache, provider, in_task, monkeypatch
):
    threads, send = set(), Exchange.send

    def noted_send(*arguments):
        threads.add(threading.current_thread())
        return send(*arguments)

    async def ask():
        with monkeypatch.context() as patch:
            patch.setattr(Exchange, "send", noted_send)
            for way in ("anthropic-async-helper", "chat-async", "chat-async-stream"):
                client = PATIENT.wrap(WAYS[way].client(provider.url))
                await WAYS[way].call(client, WAYS[way].request(LONG_TEXT, "hello", provider.url))
            PATIENT.record({"usage": {"input_tokens": 1}}, model="own")

    in_task(asyncio.run, ask())
    assert threads
    assert threading.current_thread() not in threads
    assert sum(usage.calls for usage in cache.usage()) == 4


@pytest.mark.parametrize("turns_of_the_loop", [1, 2, 5, None])
def test_a_cancelled_async_call_holds_nobody_up(turns_of_the_loop, provider, in_task, start):
    async def cancel():
        async with PATIENT.wrap(anthropic_client(provider.url, anthropic.AsyncAnthropic)) as client:
            call = asyncio.create_task(client.messages.create(**anthropic_request(LONG_TEXT)))
            for _ in range(turns_of_the_loop or 0):
                await asyncio.sleep(0)
            if turns_of_the_loop is None:
                await asyncio.to_thread(wait_for_calls, provider, 1)
            call.cancel()
            await asyncio.wait([call])

    in_task(asyncio.run, cancel())
    provider.gate.set()
    start(anthropic_request(LONG_TEXT)).result(timeout=20)


def test_each_of_two_documents_behind_one_system_prompt_is_written_once(provider, start):
    provider.latency = 0.3
    provider.gate.set()
    documents = [shapes.text(letter * 20_000, **shapes.control()) for letter in "ab"]
    requests = [
        anthropic_request(LONG_TEXT, [documents[n % 2], shapes.text(f"{n}?")]) for n in range(10)
    ]
    for call in list(map(start, requests)):
        call.result()
    assert sum(call.bill.written > 4000 for call in provider.calls) == 2


def test_a_warm_prefix_waits_for_nothing(provider, start):
    provider.gate.set()
    start(anthropic_request(LONG_TEXT)).result()
    provider.gate.clear()
    for number in range(5):
        start(anthropic_request(LONG_TEXT, f"question {number}"))
    wait_for_calls(provider, 6)


def test_a_prefix_too_short_to_be_cached_waits_for_nothing(provider, start, redis_client):
    for _ in range(5):
        start(anthropic_request(LONG_TEXT[:10_000], model="claude-haiku-4-5"))
    wait_for_calls(provider, 5)
    assert redis_client.keys() == []


def test_other_tenants_models_and_prefixes_do_not_wait_for_each_other(provider, start):
    start(anthropic_request(LONG_TEXT))
    start(anthropic_request(LONG_TEXT), tenant_name="globex")
    start(anthropic_request(LONG_TEXT, model="claude-opus-5"))
    start(anthropic_request("Another. " + LONG_TEXT))
    wait_for_calls(provider, 4)


@pytest.mark.parametrize("seconds", [0, 0.3])
def test_the_wait_for_a_slow_leader_is_bounded(seconds, provider, start):
    for _ in range(4):
        start(anthropic_request(LONG_TEXT), PromptCache(warm_up=seconds))
    wait_for_calls(provider, 4)


def test_after_a_leaders_failure_one_follower_goes_next(provider, start):
    provider.latency = 0.3
    leader = start(anthropic_request(LONG_TEXT, timeout=1))
    wait_for_calls(provider, 1)
    followers = [start(anthropic_request(LONG_TEXT, f"question {n}")) for n in range(5)]
    assert isinstance(leader.exception(), anthropic.APITimeoutError)
    wait_until(lambda: len(provider.calls) > 1)
    provider.gate.set()
    assert all(follower.result().content for follower in followers)
    assert cold_calls(provider) == 2


def test_warm_up_is_no_entry_and_no_outcome_and_a_purge_removes_it(
    provider, start, cache, redis_client
):
    provider.gate.set()
    start(anthropic_request(LONG_TEXT)).result()
    assert not any(cache.stats().values())
    [warm] = redis_client.keys("*:warm")
    assert 290 < redis_client.ttl(warm) <= 300
    cache.purge("acme")
    assert [key for key in redis_client.scan_iter() if b"{fleet}" not in key] == []


def test_a_server_too_full_to_record_what_is_warm_holds_up_no_call(provider, start_redis):
    server = start_redis()
    with server.client() as redis:
        redis.setrange("ballast", 40_000_000, "x")
        redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] / 0.85))
    with Celery("full", broker=server.url, set_as_current=False) as app:
        app.conf.task_cache_default_tenant = "acme"
        TaskCache(app)
        client = PATIENT.wrap(anthropic_client(provider.url))

        @app.task(shared=False, lazy=False)
        def ask():
            client.messages.create(**anthropic_request(LONG_TEXT))

        ask()
        provider.gate.clear()
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(ask) for _ in range(3)]
            try:
                wait_for_calls(provider, 4)
            finally:
                provider.gate.set()
        assert not any(call.exception() for call in calls)


def test_a_dead_cache_server_costs_no_answer(provider, start_redis):
    server = start_redis()
    with Celery("dead", broker=server.url, set_as_current=False) as app, tenant("acme"):
        TaskCache(app)
        client = PATIENT.wrap(anthropic_client(provider.url))

        @app.task(shared=False)
        def ask():
            return client.messages.create(**anthropic_request(LONG_TEXT)).content[0].text

        server.kill()
        assert "stand-in" in ask()
