"""Wrong keys, rotation, and turning encryption on."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from cache_middleware import (
    Cache,
    ConfigurationError,
    Exact,
    SemanticCache,
    SingleFlightRequestCache,
    ToolResultCache,
)
from tests.encryption.keys import NEW, OLD, keys_holding
from tests.prompt.sdks import WAYS
from tests.semantic.words import WORDS
from worker.local import wait_until
from worker.provider import StandInProvider

QUESTION, REWORDING = "Where is my zebra?", "Hello, where is my zebra?"


def look_up(name, answer):
    return answer


def define(cache, answer):
    """The same function in each cache, which gives this answer if it has to run."""
    cached = cache.cached(Exact(version=1, ignore=["answer"]))(look_up)
    bound = partial(cached, answer=answer)
    bound.invalidate = partial(cached.invalidate, answer=answer)
    return bound


def test_keys_rotate_without_a_cold_cache(new_cache):
    assert define(new_cache([OLD]), "first")("a") == "first"
    prepared, switched = new_cache([OLD, NEW]), new_cache([NEW, OLD])
    assert define(switched, "second")("a") == "first"
    assert define(switched, "second")("b") == "second"
    assert define(prepared, "third")("b") == "second"

    done = new_cache([NEW])
    assert define(done, "fourth")("b") == "second"
    assert define(done, "fourth")("a") == "fourth"
    with pytest.raises(ConfigurationError, match="not among"):
        new_cache([OLD])


@pytest.mark.parametrize("name", ["CACHE_KEYS", "CACHE_KEY", "CACHE_KEY_2"])
def test_keys_in_a_variable_are_no_part_of_a_version(redis_url, tmp_path, name):
    (tmp_path / "clinic.py").write_text(f"""
import os, re
from cache_middleware import Cache, Exact
keys = re.findall(r"[\\w-]+=", os.environ["{name}"])
cache = Cache("{redis_url}", default_tenant="acme", encryption_keys=keys)
@cache.cached(Exact())
def look_up():
    print("ran")
""")

    def runs(keys):
        program = [sys.executable, "-c", "import clinic; clinic.look_up()"]
        return b"ran" in subprocess.check_output(
            program, cwd=tmp_path, env=os.environ | {name: keys}
        )

    assert [*map(runs, [OLD, f"{OLD},{NEW}\n", json.dumps([NEW, OLD])])] == [True, False, False]


def test_a_wrong_key_fails_at_once_and_says_how_to_give_a_lost_one_up(new_cache, redis_client):
    new_cache([OLD])
    with pytest.raises(ConfigurationError, match=r"delete \S+ in Redis") as raised:
        new_cache([NEW])
    assert redis_client.delete(str(raised.value).split()[-3])
    assert define(new_cache([NEW]), "answer")("a") == "answer"


def test_a_server_that_is_down_fails_no_start(start_redis):
    server = start_redis()
    server.stop()
    Cache(server.url, encryption_keys=[OLD]).close()


def test_a_process_without_the_key_neither_stores_nor_drops(new_cache, redis_url, redis_client):
    keyed, plain = new_cache(), new_cache(None)
    assert define(keyed, "kept")("a") == "kept"
    assert [define(plain, "zebra")(name) for name in "ab"] == ["zebra"] * 2
    assert not ToolResultCache(redis_url).set(ToolResultCache.hash_key("acme", "t", 1), "zebra")
    assert keys_holding(redis_client, "zebra") == []
    assert keyed.stats().uncached_reasons == {"wrong_key": 3}
    assert define(keyed, "new")("a") == "kept"


def test_a_process_without_the_key_can_still_invalidate(new_cache, redis_url):
    define(new_cache(), "old")("a")
    assert define(new_cache(None), "").invalidate("a") == 1

    keyed = SemanticCache(redis_url, 0.8, embedder=WORDS, encryption_keys=[OLD])
    assert keyed.store(QUESTION, "old")
    assert keyed.find(REWORDING).result == "old"
    SemanticCache(redis_url, 0.8, embedder=WORDS).invalidate(REWORDING)
    assert keyed.find(REWORDING) is None


def test_a_flushed_server_learns_the_key_again(new_cache, redis_client):
    look_up = define(new_cache(), "answer")
    redis_client.flushall()
    wait_until(lambda: look_up("a") and redis_client.keys("*:encryption_key"), 20)


def test_a_plain_entry_is_never_served(new_cache, redis_url, redis_client):
    define(new_cache(None), "zebra")("a")
    assert SemanticCache(redis_url, 0.8, embedder=WORDS).store(QUESTION, "zebra")

    cache = new_cache()
    assert define(cache, "fresh")("a") == "fresh"
    semantic = SemanticCache(redis_url, 0.8, embedder=WORDS, encryption_keys=[OLD])
    assert semantic.find(REWORDING) is None
    assert cache.stats().uncached_reasons == {"corrupt": 2}
    assert keys_holding(redis_client, "zebra") == []


def test_the_standalone_classes_encrypt(redis_url, redis_client):
    keys = {"encryption_keys": [OLD]}
    tools, key = ToolResultCache(redis_url, **keys), ToolResultCache.hash_key("acme", "t", "zebra")
    assert tools.set(key, "zebra")
    assert tools.get(key) == "zebra"
    semantic = SemanticCache(redis_url, 0.8, embedder=WORDS, **keys)
    assert semantic.store(QUESTION, "zebra", "acme")
    assert semantic.find(REWORDING, "acme")[::2] == ("zebra", QUESTION)
    assert keys_holding(redis_client, "zebra") == []
    with pytest.raises(ConfigurationError, match="not among"):
        SingleFlightRequestCache(redis_url, encryption_keys=[NEW])


def test_batches_and_wrapped_clients_encrypt(new_cache, redis_client):
    cache = new_cache()

    @cache.cached(Exact(each="texts"))
    def shout(texts):
        return [text.upper() for text in texts]

    assert shout(["zebra"]) + shout(["zebra", "zebras"]) == ["ZEBRA", "ZEBRA", "ZEBRAS"]
    with StandInProvider() as provider:
        for way in ("chat-plain", "chat-stream") * 2:
            answer = WAYS[way].ask(lambda c: cache.wrap(c, Exact()), provider.url, "zebra", "zebra")
            assert "stand-in" in answer
    assert (cache.stats().hits, len(provider.calls)) == (3, 2)
    assert keys_holding(redis_client, "zebra") == keys_holding(redis_client, "stand-in") == []


@pytest.mark.parametrize("key", [OLD.encode(), OLD + "\r\n", "\ufeff" + OLD, OLD.rstrip("=")])
def test_a_key_reads_the_same_from_a_file(key, new_cache):
    define(new_cache([OLD]), "first")("a")
    assert define(new_cache([key]), "second")("a") == "first"


@pytest.mark.parametrize(
    "keys", [[], "", OLD, [""], [None], [OLD, OLD[4:]], [OLD + "AAAA"], [b"\xff" * 32], ["é" * 43]]
)
def test_a_malformed_key_is_refused_and_never_shown(keys):
    with pytest.raises(ConfigurationError, match="encryption_keys") as raised:
        Cache(None, encryption_keys=keys)
    assert OLD[4:20] not in str(raised.value)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.exceptions", None)
    with pytest.raises(ConfigurationError, match="the extra `encryption`"):
        Cache(None, encryption_keys=[OLD])
