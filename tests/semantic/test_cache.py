"""SemanticCache, without Celery."""

import asyncio

import pytest

from cache_middleware import (
    CacheUnavailableError,
    ConfigurationError,
    Embedder,
    NoTenantError,
    SemanticCache,
    tenant,
)
from tests.semantic.words import WORDS
from worker.local import wait_until

QUESTION, REWORDING = "Where is parcel 12 right now?", "Where is  parcel 12 right now?"


@pytest.fixture
def cache(redis_url):
    return SemanticCache(redis_url, embedder=WORDS)


def test_the_default_model_serves_a_rewording_and_refuses_a_near_miss(redis_url):
    cache = SemanticCache(redis_url)
    assert cache.store(QUESTION, {"at": ("Lyon", 2)}, tenant="acme")

    match = cache.find("Please, where is parcel 12 right now?", tenant="acme")

    assert (match.result, match.text) == ({"at": ("Lyon", 2)}, QUESTION)
    assert match.similarity == 1, "it is found by its normal form"
    assert cache.find("Where is parcel 13 right now?", tenant="acme") is None


def test_tenants_share_nothing_and_no_tenant_gets_nothing(cache):
    with tenant("acme"):
        cache.store(QUESTION, None)
        assert cache.find(REWORDING).result is None
        assert cache.find(REWORDING, tenant="globex") is None
    assert (cache.store(QUESTION, 1), cache.find(QUESTION)) == (False, None)
    with pytest.raises(NoTenantError):
        cache.invalidate(QUESTION)


def test_each_find_counts_once(cache, acme):
    cache.store(QUESTION, 1)
    for text in QUESTION, REWORDING, REWORDING, "Who are you?", QUESTION.replace("12", "13"):
        cache.find(text)
    stats = cache.stats("acme")
    assert (stats.hits, stats.semantic_hits, stats.misses, stats.refused) == (1, 2, 2, 1)


def test_storing_again_replaces_even_with_what_cannot_be_stored(cache, acme):
    cache.store(QUESTION, 1), cache.store(QUESTION, 2)
    assert (cache.find(REWORDING).result, cache.stats("acme").entries) == (2, 1)
    assert not cache.store(QUESTION, object())
    assert cache.find(REWORDING) is None


def test_when_the_nearest_has_expired_the_second_answers(redis_url, acme):
    cache = SemanticCache(redis_url)
    cache.store("Where is parcel 12 right now", "second")
    cache.store(QUESTION, "nearest", ttl=1)
    assert cache.find(REWORDING).result == "nearest"
    wait_until(lambda: cache.find(REWORDING).result == "second")


def test_a_sweep_drops_what_expiry_has_left(cache, acme, redis_client):
    cache.store(QUESTION, 1), cache.store("Who are you?", 2, ttl=0.05)
    wait_until(lambda: len(redis_client.keys("*}:e:*")) == 1)
    assert cache.sweep() == 1
    assert redis_client.zcard(*redis_client.keys("*}:m:*")) == 1


def test_invalidate_drops_whatever_find_would_give(cache, acme):
    cache.store(QUESTION, 1), cache.store(REWORDING, 2), cache.store("Who are you?", 3)
    assert cache.invalidate(REWORDING) == 2
    assert (cache.find(QUESTION), cache.find("Who  are you?").result) == (None, 3)


def test_the_least_recently_used_entry_goes_first(redis_url, acme):
    cache = SemanticCache(redis_url, embedder=WORDS, max_entries=2)
    cache.store(QUESTION, 1), cache.store("Who are you?", 2), cache.find(REWORDING)
    cache.store("What time is it?", 3)
    assert (cache.find(REWORDING).result, cache.find("Who  are you?")) == (1, None)


@pytest.mark.parametrize(
    "text", ["", "a\x00 b", "half \ud83d pair", "字 " * 1024, "x " * 1024], ids=len
)
def test_any_text_comes_back_as_it_was_stored(cache, acme, text):
    assert cache.store(text, 1)
    assert cache.find(text and text + " ").text == text


def test_without_vectors_only_the_equal_text_is_found(redis_url, acme):
    cache = SemanticCache(redis_url, embedder=Embedder("broken", lambda texts: 1 / 0))
    assert cache.store(QUESTION, 1)
    assert (cache.find(QUESTION).result, cache.find(REWORDING)) == (1, None)


def test_without_a_server_only_invalidate_raises(start_redis, acme):
    server = start_redis()
    cache = SemanticCache(server.url, embedder=WORDS)
    server.kill()
    assert (cache.store(QUESTION, 1), cache.find(QUESTION)) == (False, None)
    with pytest.raises(CacheUnavailableError):
        cache.invalidate(QUESTION)


@pytest.mark.parametrize("option", [{"threshold": 95}, {"ttl": 0}, {"verify": "yes"}], ids=str)
def test_a_wrong_option_is_named(redis_url, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        SemanticCache(redis_url, **option)


def test_an_answer_computed_across_an_invalidation_in_other_words_is_not_stored(cache, acme):
    async def fill(meanwhile):
        assert await cache.afind(QUESTION) is None
        meanwhile(REWORDING)
        return await cache.astore(QUESTION, 1)

    assert [asyncio.run(fill(meanwhile)) for meanwhile in (cache.invalidate, len)] == [False, True]
