"""Vectors and prompts in Redis: counted, expiring, and gone with their entries."""

import pytest

from cache_middleware.semantic.records import KINDS
from tests.semantic.asking import NEAR_MISS, QUESTION, REWORDING, kinds_of_keys, records
from worker.local import wait_until

pytestmark = pytest.mark.usefixtures("acme")


@pytest.mark.parametrize("end", ["invalidate", "task", "evict", "expire", "purge"])
def test_vectors_and_texts_go_with_their_entries(app, make_ask, redis_client, end):
    ask, cache = make_ask(ttl=1 if end == "expire" else 60), app.task_cache
    ask(QUESTION)
    assert {"e", "m"} <= kinds_of_keys(redis_client)
    {
        "invalidate": lambda: ask.invalidate(REWORDING),
        "task": lambda: cache.invalidate_task(ask),
        "evict": lambda: cache.set_quota("acme", max_entries=0),
        "expire": lambda: wait_until(lambda: not redis_client.keys("*}:[em]:*")),
        "purge": lambda: cache.purge("acme"),
    }[end]()
    assert not kinds_of_keys(redis_client) & {"e", "m"}
    assert ask(REWORDING) == 2


def test_vectors_and_texts_count_toward_the_quota(app, ask):
    app.task_cache.set_quota("acme", max_bytes=50_000)
    for number in range(10):
        ask(f"{number} " + "word " * 4000)
    stats = app.task_cache.stats("acme")
    assert (stats.entries, stats.evictions) == (2, 8)


def test_every_key_expires_names_no_prompt_and_goes_with_a_purge(app, make_ask, redis_client):
    for ask in make_ask(), make_ask(shadow=True):
        ask(QUESTION), ask(REWORDING), ask(NEAR_MISS)
    assert {record.kind for record in records(app)} == set(KINDS)
    assert all(redis_client.ttl(key) > 0 and b"order" not in key for key in redis_client.keys("*"))
    app.task_cache.purge("acme")
    assert all(b"{fleet}" in key for key in redis_client.keys("*"))
