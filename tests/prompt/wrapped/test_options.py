import asyncio

import anthropic
import openai
import pytest

from cache_middleware import (
    Exact,
    Price,
    PromptCache,
    Semantic,
    bypass,
    refresh,
    tenant,
    user,
)
from cache_middleware.engine.clients import _on_replies
from cache_middleware.prompt.apis import BY_PATH, Reply
from tests.prompt.wrapped.calls import (
    APIS,
    QUESTION,
    chat,
    messages,
    read,
    responses,
)
from worker.local import wait_until


def test_clients_with_other_policies_share_no_entries(cache, make, gpt, provider):
    loose = cache.wrap(make(), Exact(ignore=["temperature"]))
    for temperature in (1, 2):
        loose.chat.completions.create(**chat(temperature=temperature))
    gpt.chat.completions.create(**chat())
    assert len(provider.calls) == 2


def test_tenants_users_modes_and_tags(cache, make, provider):
    client = cache.wrap(make(), Exact(tags=["model:{model}"]))

    def ask():
        return client.responses.create(**responses()).id

    first = ask()
    for block in (tenant("other"), user("ann"), bypass()):
        with block:
            assert ask() != first
    assert ask() == first
    with refresh():
        second = ask()
    assert ask() == second != first
    assert cache.invalidate_tag("model:gpt-4o") == 2
    assert ask() != second


@pytest.mark.parametrize("stream", [False, True])
def test_the_options_get_the_sdks_objects(cache, make, provider, stream):
    def is_about_france(reply):
        response = reply[-1].response if stream else reply
        return "France" in response.output_text

    client = cache.wrap(make(), Exact(cache_if=is_about_france, version=1))
    for text in ("France", "Spain") * 2:
        asyncio.run(read(client.responses.create(**responses(text, stream=stream))))
    assert [call.request["input"] for call in provider.calls] == ["France", "Spain", "Spain"]


@pytest.mark.parametrize("stream", [False, True])
def test_stale_replies(cache, make, provider, stream):
    def ask(client):
        reply = client.responses.create(**responses(stream=stream))
        return list(reply)[-1].response.id if stream else reply.id

    renewing = cache.wrap(make(), Exact(ttl=0.01, stale_while_refresh=60))
    first = ask(renewing)
    wait_until(lambda: ask(renewing) != first, 30)
    assert cache.stats("acme").stale

    lasting = cache.wrap(make(), Exact(ttl=0.01, stale_if_error=60))
    first = ask(lasting)
    provider.failure = lambda request: 500
    wait_until(lambda: ask(lasting) == first and provider.failed, 30)


def test_cache_errors(cache, make, provider):
    client = cache.wrap(make(), Exact(cache_errors={openai.RateLimitError: 60}))
    provider.failure = lambda request: 429
    for _ in range(2):
        with pytest.raises(openai.RateLimitError) as caught:
            client.chat.completions.create(**chat())
        assert caught.value.response.headers["retry-after"] == "1"
    assert len(provider.failed) == 1


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_semantic_matches_the_last_message_by_meaning(cache, make, provider, api):
    sdk, resource, build, _ = APIS[api]
    policy = Semantic("messages")
    policy.embedder.prepare()
    client = resource(cache.wrap(make(sdk), policy))
    for text in (QUESTION, "what's the capital of France", "What is the capital of Spain?"):
        client.create(**build(text))
    client.create(**build("what's the capital of France", limit=98))
    assert (len(provider.calls), cache.stats("acme").semantic_hits) == (3, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_hits_save_tokens_and_money_outside_a_task(cache, gpt, provider, stream):
    for _ in range(3):
        reply = asyncio.run(read(gpt.chat.completions.create(**chat(stream=stream))))
    assert not stream or all(chunk.choices for chunk in reply), "no chunk that was not asked for"

    [bill], [usage] = [call.bill for call in provider.calls], cache.usage("acme")
    assert (usage.task, usage.calls, usage.input_tokens) == ("openai.chat", 1, bill.input)
    assert (usage.avoided_input_tokens, usage.avoided_output_tokens) == (
        2 * bill.input,
        2 * bill.output,
    )
    assert usage.money_saved_by_hits == pytest.approx(
        2 * (2.5 * bill.input + 10 * bill.output) / 1e6
    )


@pytest.mark.parametrize("is_outside", [False, True])
def test_it_composes_with_a_prompt_cache_in_either_order(cache, make, provider, is_outside):
    price = Price(input=1e6, output=0, cache_read=0, cache_write=1e6)
    prompts, plain = PromptCache(prices={"*": price}), make(anthropic)
    if is_outside:
        client = cache.wrap(prompts.wrap(plain), Exact())
    else:
        client = prompts.wrap(cache.wrap(plain, Exact()))

    for text in ("one", "one", "two"):
        client.with_options(timeout=30).messages.create(**messages(text, system="rule " * 2000))

    first, second = (call.bill for call in provider.calls)
    assert second.read > 2000
    [usage] = cache.usage("acme")
    assert (usage.calls, usage.money_saved_by_hits) == (2, first.input)


@pytest.mark.parametrize("stream", [False, True])
def test_a_cached_function_depends_on_its_wrapped_calls(cache, gpt, provider, stream):
    @cache.cached(Exact(version=1))
    def job():
        return len(list(gpt.chat.completions.create(**chat(stream=stream))))

    job()
    assert job.explain().outcome == "hit"
    cache.invalidate_task("openai.chat")
    assert job.explain().outcome == "miss"


@pytest.mark.parametrize("way", ["plain", "stream", "record"])
@pytest.mark.parametrize(("limit", "requests"), [(99, 1), (3, 2)])
def test_a_cut_off_reply_keeps_the_text_made_from_it_from_being_stored(
    cache, make, provider, way, limit, requests
):
    prompts = PromptCache()
    client = make() if way == "record" else prompts.wrap(make())

    @cache.cached(Exact(version=1))
    def job():
        reply = client.chat.completions.create(**chat(limit=limit, stream=way == "stream"))
        if way == "record":
            prompts.record(reply, model="gpt-4o")
        return str(list(reply))

    assert job() == job()
    assert len(provider.calls) == requests


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_learning_compares_what_replies_say(cache, make, api, stream):
    sdk, resource, build, _ = APIS[api]
    raw = resource(make(sdk)).with_raw_response
    responses = (raw.create(**build(text, stream=stream)) for text in ("one", "one", "other"))
    first, again, other = (Reply(each.http_response.read(), {}, stream) for each in responses)

    policy = Semantic("messages", max_error=0.02)
    same_answer = _on_replies(BY_PATH["/responses"], policy).same_answer
    assert (same_answer(first, again), same_answer(first, other)) == (True, False)
