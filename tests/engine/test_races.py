"""What must hold when an invalidation, an expiry or a takeover meets a run under way."""

import threading
import time
from contextlib import nullcontext

import pytest

from cache_middleware import Cache, Exact, SingleFlight, bypass, user
from worker.local import wait_until


@pytest.mark.parametrize("why", ["bypass", "disabled", "bad_argument"])
def test_a_run_that_read_an_uncached_call_is_not_shared_after_an_invalidation(
    cache, runs, start, await_followers, why
):
    tickets = {7: "open"}

    @cache.cached(Exact(version=1, tags=["ticket:{id}"]))
    def ticket(id, connection):
        return tickets[id]

    @cache.cached(Exact(version=1))
    def summary(id):
        with bypass() if why == "bypass" else nullcontext():
            state = ticket(id, iter([]) if why == "bad_argument" else None)
        runs()
        return state

    if why == "disabled":
        cache.disable(ticket)
    runs.gate.clear()
    first = start(summary, 7)
    runs.await_count(1)
    tickets[7] = "closed"
    cache.invalidate_tag("ticket:7")
    later = start(summary, 7)
    await_followers(1)
    runs.gate.set()

    assert (first.result(), later.result()) == ("open", "closed")


def test_an_entry_goes_with_the_user_who_took_its_flight_over(cache, redis_url, runs, start):
    impatient, is_over = Cache(redis_url, max_wait=0.2), threading.Event()

    @impatient.cached(Exact(version=1, scope="tenant"))
    def handbook():
        if (number := runs()) == 1:
            is_over.wait(60)
        return number

    with user("ann"):
        hung = start(handbook)
    runs.await_count(1)
    time.sleep(0.25)  # until it is overdue
    with user("bob"):
        assert handbook() == 2
    is_over.set()
    hung.result()

    assert cache.forget_user("bob") == 1
    assert handbook.explain().outcome == "miss"


def test_an_entry_that_was_slow_to_store_does_not_outlive_a_global_source(cache, runs, monkeypatch):
    @cache.cached(Exact(version=1, ttl=1, stale_if_error=60, scope="global"))
    def price():
        return runs()

    @cache.cached(Exact(version=1))
    def offer():
        return price()

    def slow_upload(*args):
        wait_until(lambda: price.explain().outcome != "hit")
        return upload(*args)

    price()
    upload = cache.store.upload
    with monkeypatch.context() as patch:
        patch.setattr(cache.store, "upload", slow_upload)
        assert offer() == 1

    assert offer() == 2


def test_an_unstored_value_that_a_body_has_read_stays_for_twice_max_wait(cache, redis_url):
    with Cache(redis_url, max_wait=30) as brief:

        @brief.cached(SingleFlight(version=1))
        def inner():
            return "value"

        @brief.cached(Exact(version=1))
        def outer():
            return inner()

        outer()
        with brief.store.server.client() as client:
            assert [30 < client.ttl(key) <= 60 for key in client.keys("*}:v:*")] == [True]
