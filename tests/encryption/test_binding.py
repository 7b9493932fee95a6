"""A ciphertext that was changed, or moved from elsewhere, is a counted miss."""

import pytest

from cache_middleware import Exact, Semantic, tenant
from cache_middleware.semantic.records import read_records
from cache_middleware.store.encryption import DecryptionError, cipher_for
from cache_middleware.store.keyspace import Keyspace
from tests.encryption.keys import OLD
from tests.semantic.words import WORDS

THREE, FOUR = (f"How do I keep my cat at home for {days} days?" for days in (3, 4))


def swap(client, pattern):
    first, second = keys = client.keys(pattern)
    one, other = client.mget(keys)
    client.set(first, other, keepttl=True)
    client.set(second, one, keepttl=True)


@pytest.mark.parametrize("second", [("acme", "b", 1), ("globex", "a", 1), ("acme", "a", 2)])
@pytest.mark.parametrize("fails", [False, True])
def test_a_value_or_error_of_another_call_tenant_or_version(second, fails, new_cache, redis_client):
    cache, calls = new_cache(), [("acme", "a", 1), second]

    def call(name, argument, version):
        @cache.cached(Exact(version=version, cache_errors={KeyError: 60}))
        def echo(argument):
            if fails:
                raise KeyError(name, argument, version)
            return name, argument, version

        try:
            with tenant(name):
                return echo(argument)
        except KeyError as error:
            return error.args

    assert [call(*each) for each in calls] == calls
    swap(redis_client, "*}:v:*")
    assert [call(*each) for each in calls * 2] == calls * 2
    stats = cache.stats()
    assert (stats.misses, stats.hits, stats.uncached_reasons) == (4, 2, {"corrupt": 2})


@pytest.fixture
def ask(new_cache):
    @(cache := new_cache()).cached(Semantic("question", embedder=WORDS, threshold=0.8))
    def ask(question):
        return question

    ask(THREE), ask(FOUR)
    return cache, ask


@pytest.mark.parametrize("moved", ["*}:v:*", "*}:e:*"], ids=["values", "texts"])
def test_a_text_leads_only_to_its_own_value(moved, ask, redis_client):
    cache, ask = ask
    assert ask("Hello, " + THREE) == THREE
    swap(redis_client, moved)
    assert ask("Hello, " + THREE) == "Hello, " + THREE
    assert cache.stats().uncached_reasons == {"corrupt": 1}


def test_a_changed_match_record_is_not_shown(ask, redis_client):
    store = ask[0].store
    assert [record.text for record in read_records(store, store.namespaces())] == [FOUR]
    for key in redis_client.keys("*}:q:*"):
        for field, value in redis_client.hgetall(key).items():
            if field.endswith(b":asked"):
                redis_client.hset(key, field, value[:-1] + bytes([value[-1] ^ 1]))
    assert read_records(store, store.namespaces()) == []


def test_no_changed_byte_cut_or_other_place_opens():
    cipher, acme = cipher_for("keys", [OLD]), Keyspace("app").of("acme")
    place = acme, "value", "ab", "c"
    sealed = cipher.seal(b"secret", *place)
    assert (cipher.open(sealed, *place), len(sealed)) == (b"secret", 6 + 49)
    assert sealed[9:] != cipher.seal(b"secret", *place)[9:]

    cuts = [sealed[:end] for end in range(len(sealed))]
    flips = [cut + bytes([sealed[len(cut)] ^ 1]) + sealed[len(cut) + 1 :] for cut in cuts]
    attempts = [(data, *place) for data in (*cuts, *flips, sealed + b"\0")]
    attempts += [(sealed, acme, "value", "a", "bc"), (sealed, acme, "error", "ab", "c")]
    attempts += [(sealed, Keyspace("other").of("acme"), *place[1:])]
    for attempt in attempts:
        with pytest.raises(DecryptionError):
            cipher.open(*attempt)
