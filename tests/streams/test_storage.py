"""Chunks count toward the quota and go with their entry. These calls run in the test's process."""

import threading

import pytest
from celery import Celery

from cache_middleware import Exact, StreamError, TaskCache, emit, refresh, tenant, user
from cache_middleware.store import emitter
from tests.encryption.keys import OLD, keys_holding
from tests.support.proxy import Proxy
from worker.local import wait_until


def make(url, **settings):
    app = Celery("streams", set_as_current=False)
    app.conf.update({f"task_cache_{k}": v for k, v in {"url": url, **settings}.items()})
    cache, runs = TaskCache(app), []

    @app.task(cache=Exact(tags=["doc:{word}"], version=1), shared=False)
    def speak(word, count=3):
        runs.append(word)
        for index in range(count):
            emit(f"{word}-{index}".ljust(1000))
            speak.after_emit(index)
        return len(runs)

    speak.after_emit = lambda index: None
    speak.read = lambda result: [chunk.strip() for chunk in cache.stream(result, 30)]
    return cache, speak


@pytest.fixture(autouse=True)
def _in_a_tenant():
    with tenant("acme"):
        yield


def words(word, count=3):
    return [f"{word}-{index}" for index in range(count)]


DROPS = {
    "call": lambda cache, speak: speak.invalidate("zebra"),
    "tag": lambda cache, speak: cache.invalidate_tag("doc:zebra"),
    "task": lambda cache, speak: cache.invalidate_task(speak),
    "user": lambda cache, speak: cache.forget_user("ann"),
    "purge": lambda cache, speak: cache.purge("acme"),
    "bytes": lambda cache, speak: cache.set_quota("acme", max_bytes=100),
    "entries": lambda cache, speak: cache.set_quota("acme", max_entries=0),
}


@pytest.mark.parametrize("drop", DROPS)
def test_chunks_go_with_their_entry(redis_url, redis_client, drop):
    cache, speak = make(redis_url)
    with user("ann"):
        speak("zebra")
        with refresh():  # the chunks that this replaces stay a while, for their readers
            result = speak.apply(["zebra"])
        assert len(keys_holding(redis_client, "zebra")) == 2
        assert (cache.stats("acme").entries, cache.stats("acme").bytes > 6000) == (1, True)
        assert DROPS[drop](cache, speak) in (1, None)
    assert keys_holding(redis_client, "zebra") == []
    assert cache.stats("acme").bytes == 0
    with pytest.raises(StreamError, match="invalidated or evicted"):
        speak.read(result)


@pytest.mark.parametrize("harm", ["unlink", "lpop", "rpop"])
def test_an_entry_whose_chunks_are_lost_is_a_miss(redis_url, redis_client, harm):
    _, speak = make(redis_url)
    speak("zebra")
    hit = speak.apply(["zebra"])
    getattr(redis_client, harm)(*keys_holding(redis_client, "zebra"))
    with pytest.raises(StreamError):
        speak.read(hit)
    assert speak.explain("zebra").outcome == "miss"
    assert [speak("zebra"), speak("zebra")] == [2, 2]
    assert speak.read(speak.apply(["zebra"])) == words("zebra")


def test_hits_keep_their_chunks_from_eviction(redis_url):
    cache, speak = make(redis_url, max_bytes=20_000)
    for index in range(20):
        assert speak.read(speak.apply(["hot"])) == words("hot")
        speak(f"cold{index}")
        assert cache.stats("acme").bytes <= 20_000
    assert cache.stats("acme").hits == 19


def test_chunks_over_the_quota_reach_their_own_caller(redis_url):
    cache, speak = make(redis_url, max_bytes=20_000)
    assert speak.read(speak.apply(["zebra", 50])) == words("zebra", 50)
    assert cache.stats("acme").uncached_reasons == {"over_quota": 1}
    assert cache.stats("acme").bytes <= 20_000


def test_a_run_does_not_bring_a_forgotten_user_back(redis_url, redis_client):
    cache, speak = make(redis_url)

    def forget(index):
        if index == 0:
            wait_until(lambda: keys_holding(redis_client, "zebra"))
            cache.forget_user("ann")

    speak.after_emit = forget
    with user("ann"):
        result = speak.apply(["zebra"])
    assert (result.get(), keys_holding(redis_client, "zebra")) == (1, [])
    with pytest.raises(StreamError):
        speak.read(result)


def test_chunks_are_encrypted_and_bound_to_their_place(redis_url, redis_client):
    _, speak = make(redis_url, encryption_keys=[OLD])
    result = speak.apply(["zebra"])
    assert speak.read(speak.apply(["zebra"])) == words("zebra")
    assert keys_holding(redis_client, "zebra") == []
    [key] = redis_client.scan_iter("*:v:*", _type="list")
    redis_client.lset(key, 1, redis_client.lindex(key, 2))
    with pytest.raises(StreamError, match="changed or moved"):
        speak.read(result)


def test_a_chunk_that_is_sent_twice_is_kept_once(start_redis):
    with Proxy(start_redis().port) as proxy:
        _, speak = make(proxy.url)
        speak("warm")
        cut = proxy.cut_reply(b"zebra-0")
        speak("zebra")
        assert cut.is_set()
        hit = speak.apply(["zebra"])
        assert (hit.get(), speak.read(hit)) == (2, words("zebra"))


def test_emit_does_not_wait_for_the_server(redis_url, monkeypatch):
    _, speak = make(redis_url)
    is_emitted, send = threading.Event(), emitter.Emitter._send
    waits = []
    monkeypatch.setattr(
        emitter.Emitter, "_send", lambda *args: waits.append(is_emitted.wait(30)) or send(*args)
    )
    speak.after_emit = lambda index: index == 2 and is_emitted.set()
    assert speak.read(speak.apply(["zebra"])) == words("zebra")
    assert all(waits)


def test_an_outage_leaves_the_run_its_own_chunks(start_redis):
    server = start_redis()
    _, speak = make(server.url)
    speak("warm")
    server.kill()
    assert speak.read(speak.apply(["zebra"])) == words("zebra")


def test_an_app_without_redis_streams_too():
    _, speak = make(None)
    assert speak.read(speak.apply(["zebra"])) == words("zebra")


def test_a_task_that_never_emits_pays_nothing(start_redis, monkeypatch):
    monkeypatch.delattr(emitter.Emitter, "__init__")  # making one would now raise
    server = start_redis()
    _, speak = make(server.url)
    assert [speak.apply(["zebra", 0]).get() for _ in range(2)] == [1, 1]
    with server.client() as client:
        assert "cmdstat_lindex" not in client.info("commandstats")


def test_an_emit_that_goes_nowhere_is_warned_of(redis_url, caplog):
    cache, _ = make(redis_url)

    @cache.cached(Exact())
    def inner():
        emit("lost")

    inner()
    assert "inner goes nowhere" in caplog.text
