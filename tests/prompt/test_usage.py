"""Tokens and money by tenant, task and model."""

from types import SimpleNamespace

import pytest
from celery import Celery
from langchain_openai import ChatOpenAI
from pydantic_ai import ModelResponse, RequestUsage

from cache_middleware import Exact, Price, PromptCache, TaskCache, Usage, session, tenant
from cache_middleware.prompt.tokens import Inference, Tally, Tokens
from tests.prompt.sdks import WAYS, anthropic_client
from tests.prompt.shapes import CLAUDE, LONG_TEXT, anthropic_request

PRICE = Price(input=2, output=10, cache_read=0.2, cache_write=2.5)


def define_ask(cache, provider, **options):
    client = PromptCache(**options).wrap(anthropic_client(provider.url))

    @cache.app.task(name="ask", shared=False, cache=Exact())
    def ask(messages, model=CLAUDE):
        request = anthropic_request(LONG_TEXT, messages=messages, model=model)
        return client.messages.create(**request).content[0].text

    return ask


def tokens_of(response):
    [inference] = Tally().read(response)
    return inference.tokens


def said(words):
    return [{"role": "user", "content": words}]


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 10, "output_tokens": 7, "cache_read_input_tokens": 60,
         "cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 20}},
        {"inputTokens": 10, "outputTokens": 7, "cacheReadInputTokens": 60,
         "cacheWriteInputTokens": 30,
         "cacheDetails": [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]},
        {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {
            "cached_tokens": 60, "cache_write_tokens": 30,
            "cache_write_tokens_details": {"ttl_12h_tokens": 20}}},
        {"prompt_tokens": 100, "completion_tokens": 7, "cache_read_input_tokens": 60,
         "prompt_tokens_details": {
            "cached_tokens": 60, "cache_write_tokens": None, "cache_creation_tokens": 30,
            "cache_creation_token_details": {"ephemeral_1h_input_tokens": 20}}},
    ],
    ids=["anthropic", "converse", "responses", "litellm"],
)  # fmt: skip
def test_every_providers_usage_reads_the_same(usage):
    assert tokens_of({"usage": usage}) == Tokens(100, 7, read=60, written=30, written_long=20)


@pytest.mark.parametrize("tier", [None, "priority", "flex"])
def test_langchains_usage_is_read(tier):
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": details}
    reply = {"choices": [{"message": {"role": "assistant", "content": "Hi"}}], "usage": usage}
    model = ChatOpenAI(api_key="dummy", base_url="http://127.0.0.1:9")  # it is never called
    [generation] = model._create_chat_result(reply | {"service_tier": tier}).generations
    assert tokens_of(generation.message) == Tokens(100, 7, read=60, written=30)


def test_langchains_writes_by_lifetime_are_read():
    details = {
        "cache_creation": 0,
        "ephemeral_5m_input_tokens": 10,
        "ephemeral_1h_input_tokens": 20,
    }
    usage = {"input_tokens": 100, "output_tokens": 7, "input_token_details": details}
    assert tokens_of({"usage_metadata": usage}) == Tokens(100, 7, written=30, written_long=20)


def test_pydantic_ais_usage_is_read():
    usage = RequestUsage(
        input_tokens=99, output_tokens=7, cache_read_tokens=6, cache_write_tokens=3
    )
    assert tokens_of(ModelResponse([], usage=usage)) == Tokens(99, 7, read=6, written=3)


def test_geminis_rest_usage_is_read():
    usage = {"promptTokenCount": 90, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 60}
    usage |= {"candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    assert tokens_of({"usageMetadata": usage}) == Tokens(100, 7, read=60)


def test_missing_and_null_counts_are_zero():
    usage = {"prompt_tokens": 5, "completion_tokens": None, "prompt_tokens_details": None}
    assert tokens_of({"usage": usage}) == Tokens(input=5)
    assert Tally().read({"usage": None}) is None


def test_a_compaction_is_added_to_the_counts_that_leave_it_out():
    counts = {"input_tokens": 10, "output_tokens": 7}
    compaction = {"input_tokens": 900, "output_tokens": 50, "cache_read_input_tokens": 90}
    iterations = [{"type": "compaction", **compaction}, {"type": "message", **counts}]
    tally, parts = Tally(), [Inference(Tokens(990, 50, read=90)), Inference(Tokens(10, 7))]
    for event in (counts | {"iterations": iterations},) * 2 + (counts,):
        assert tally.read({"usage": event}) == parts
    litellms = {"prompt_tokens": 1000, "completion_tokens": 57, "iterations": iterations}
    assert Tally().read({"usage": litellms}) == parts  # its totals do include the compaction


def iteration(kind, model, input, output):
    return {"type": kind, "model": model, "input_tokens": input, "output_tokens": output}


@pytest.mark.parametrize(
    ("iterations", "expected"),
    [
        (
            [
                ("message", "own-1", 10, 1),
                ("advisor_message", "big", 500, 50),
                ("message", "own-1", 70, 6),
            ],
            {"own": (1, 80, 7), "big": (1, 500, 50)},
        ),
        (
            [
                ("message", "own-1", 10, 3),
                ("message", "big", 20, 1),
                ("fallback_message", "big", 30, 4),
            ],
            {"own": (1, 10, 3), "big": (1, 50, 5)},
        ),
        (
            [("message", "own-1", 10, 0), ("fallback_message", "big", 30, 4)],
            {"big": (1, 30, 4)},
        ),
    ],
    ids=["advisor", "fallback", "unbilled refusal"],
)
def test_other_models_within_a_call_are_counted_as_themselves(iterations, expected, cache, in_task):
    usage = {"input_tokens": 1, "iterations": [iteration(*each) for each in iterations]}
    in_task(lambda: PromptCache().record({"usage": usage}, model="own"))
    assert {u.model: (u.calls, u.input_tokens, u.output_tokens) for u in cache.usage()} == expected


@pytest.mark.parametrize("response", ["text", {"usage": {"words": 3}}])
def test_a_response_without_usage_that_we_can_read_is_warned_of(response, cache, in_task, warnings):
    in_task(lambda: PromptCache().record(response, model="own"))
    assert cache.usage() == []
    assert "found no usage" in warnings()[0]


def test_a_response_from_an_unwrapped_client_can_be_recorded(cache, in_task):
    counts = {"prompt_token_count": 90, "candidates_token_count": 4, "thoughts_token_count": 3}
    gemini = SimpleNamespace(
        usage_metadata=SimpleNamespace(**counts, cached_content_token_count=80)
    )
    in_task(lambda: PromptCache().record(gemini, model="gemini-next"))
    assert cache.usage() == [Usage("acme", "llm", "gemini-next", 1, 90, 7, 80)]


def test_usage_is_kept_apart_by_tenant_task_and_model(cache, provider, in_task):
    ask = define_ask(cache, provider)
    with tenant("acme"):
        ask(said("a")), ask(said("b")), ask(said("a"), model="claude:with:colons")
    in_task(WAYS["anthropic-plain"].ask, PromptCache().wrap, provider.url, "rules", "a")
    with tenant("globex"):
        ask(said("a"))
    assert {(u.tenant, u.task, u.model): u.calls for u in cache.usage()} == {
        ("acme", "ask", CLAUDE): 2,
        ("acme", "ask", "claude:with:colons"): 1,
        ("acme", "llm", CLAUDE): 1,
        ("globex", "ask", CLAUDE): 1,
    }
    assert [usage.task for usage in cache.usage("acme", task="llm")] == ["llm"]


def test_each_hit_avoids_the_tokens_of_the_run_that_it_repeats(cache, provider):
    ask = define_ask(cache, provider)
    with tenant("acme"):
        for _ in range(4):
            ask(said("a"))
    [usage], [call] = cache.usage(), provider.calls
    assert (usage.calls, usage.input_tokens) == (1, call.bill.input)
    assert usage.avoided_input_tokens == 3 * call.bill.input
    assert usage.avoided_output_tokens == 3 * call.bill.output


def test_money_follows_the_users_prices(cache, provider):
    ask = define_ask(cache, provider, prices={"claude-sonnet-*": PRICE})
    with tenant("acme"):
        ask(said("a"))
        assert cache.usage()[0].money_saved < 0  # so far there is only the write to pay for
        ask(said("b")), ask(said("b")), ask(said("a"), model="claude-of-our-own")

    first, second, _ = (call.bill for call in provider.calls)
    unpriced, priced = cache.usage()
    by_provider = (second.read * 1.8 - (first.written + second.written) * 0.5) / 1e6
    by_hit = (second.read * 0.2 + second.written * 2.5 + second.output * 10) / 1e6
    assert priced.money_saved_by_provider == pytest.approx(by_provider)
    assert priced.money_saved_by_hits == pytest.approx(by_hit)
    assert priced.money_saved == pytest.approx(by_provider + by_hit)
    assert unpriced.money_saved is None


def test_a_long_write_is_priced_only_at_its_own_price(cache, provider, warnings):
    with tenant("acme"):
        ask = define_ask(cache, provider, ttl="1h", messages_ttl=False, prices={CLAUDE: PRICE})
        ask(said("a")), ask(said("b"))
    assert cache.usage()[0].money_saved is None  # the reads alone would overstate it
    assert "cache_write_long" in warnings()[0]
    price = Price(input=2, output=10, cache_read=0.2, cache_write=2.5, cache_write_long=4)
    assert price.cost(Tokens(input=3_000_000, written=2_000_000, written_long=1_000_000)) == 8.5


@pytest.mark.parametrize("value", [-1, "3", None, float("nan")])
def test_a_wrong_price_is_refused_by_name(value):
    with pytest.raises(ValueError, match="cache_read"):
        Price(input=1, output=1, cache_read=value, cache_write=1)


def test_neither_marking_nor_the_session_changes_our_own_keys(cache, provider):
    ask, messages = define_ask(cache, provider, ttl="1h"), said("a")
    with tenant("acme"):
        for name in ("one", "two"):
            with session(name):
                ask(messages)
    assert (messages, len(provider.calls)) == (said("a"), 1)


def test_a_task_of_an_app_without_redis_still_gets_its_answer(provider):
    with Celery("plain", broker="memory://", set_as_current=False) as app, tenant("acme"):
        assert "stand-in" in define_ask(TaskCache(app), provider)(said("a"))
