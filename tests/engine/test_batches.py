import asyncio
from collections import Counter

import pytest

from cache_middleware import ConfigurationError, Exact, Semantic, SingleFlight, refresh
from worker.local import wait_until


def embedder(cache, runs, policy=Exact, **options):
    @cache.cached(policy(version=1, each="texts", **options))
    def embed(texts, model="small"):
        runs(list(texts))
        if "poison" in texts:
            raise ValueError("poison")
        return [[model, text] for text in texts]

    return embed


def vectors(texts, model="small"):
    return [[model, text] for text in texts]


def test_the_body_gets_only_the_missing_items_once_each(cache, runs):
    embed = embedder(cache, runs, tags=["text:{texts}"])
    assert embed(["a", "b", "a"]) == vectors("aba")
    again = embed(["c", "b", "a", "c"])
    assert (again, again[0] is again[3]) == (vectors("cbac"), False)
    assert embed(["a"], "large") == vectors("a", "large")
    assert str(embed.explain(["a", "z"])).startswith("miss: 1 of its 2 items are stored")
    assert (embed.invalidate(["a", "z"]), cache.invalidate_tag("text:b")) == (1, 1)
    assert embed(["a", "b", "c"]) == vectors("abc")
    with refresh():
        embed(["c"])
    assert runs == [["a", "b"], ["c"], ["a"], ["a", "b"], ["c"]]
    assert (cache.stats().hits, cache.stats().misses) == (3, 7)


@pytest.mark.parametrize("policy", [Exact, SingleFlight])
def test_overlapping_batches_compute_each_item_once(cache, runs, start, await_followers, policy):
    embed = embedder(cache, runs, policy)
    batches = [list(range(600)), list(range(900, 300, -1)), list(range(0, 1000, 2))]
    runs.gate.clear()
    calls = [start(embed, batch) for batch in batches]
    await_followers(sum(map(len, batches)) - len({*batches[0], *batches[1], *batches[2]}))
    runs.gate.set()
    assert [call.result() for call in calls] == [*map(vectors, batches)]
    assert set(Counter(item for run in runs for item in run).values()) == {1}


def test_the_error_of_one_batch_is_not_that_of_another(cache, runs, start, await_followers):
    embed = embedder(cache, runs)
    runs.gate.clear()
    poisoned = start(embed, ["a", "poison"])
    runs.await_count(1)
    innocent = start(embed, ["a"])
    await_followers(1)
    runs.gate.set()
    assert (type(poisoned.exception()), innocent.result()) == (ValueError, vectors("a"))


def test_a_result_of_another_length_is_returned_as_without_the_cache(cache):
    @cache.cached(Exact(version=1, each="words"))
    def long_ones(words):
        return [word for word in words if len(word) > 1]

    assert long_ones(["aa"]) == ["aa"]
    assert long_ones(["aa", "b", "cc"]) == ["aa", "cc"]
    assert long_ones(["b", "dd"]) == ["dd"]
    assert long_ones([]) == []


def test_a_batch_that_calls_itself_does_not_wait_for_itself(cache):
    @cache.cached(Exact(version=1, each="numbers"))
    def double(numbers, again=True):
        if again and not depth:
            depth.append(1)
            return double(numbers)
        return [2 * number for number in numbers]

    depth = []
    assert double(list(range(40))) == list(range(0, 80, 2))


def test_an_async_batch_with_stale_items(cache, runs):
    @cache.cached(
        Exact(lambda n: 0.2 if n == 1 else 60, version=1, each="texts", stale_while_refresh=60)
    )
    async def count(texts):
        return [runs(text) for text in texts]

    async def scenario():
        await count(["a", "b"])
        await asyncio.to_thread(wait_until, lambda: count.explain(["b"]).outcome == "stale")
        stale = await count(["b", "c"])
        await asyncio.to_thread(wait_until, lambda: count.explain(["b"]).outcome == "hit")
        return stale, await count(["b"])

    assert (asyncio.run(scenario()), runs) == (([1, 1], [2]), ["a", "b", "c", "b"])


def test_old_items_answer_a_batch_that_fails(cache, runs):
    @cache.cached(Exact(0.1, version=1, each="texts", stale_if_error=60))
    def shout(texts):
        if runs() > 1:
            raise ConnectionError
        return [text.upper() for text in texts]

    shout(["a", "b"])
    wait_until(lambda: {shout.explain([text]).outcome for text in "ab"} == {"miss"})
    assert shout(["b", "a"]) == ["B", "A"]
    with pytest.raises(ConnectionError):
        shout(["a", "new"])


def test_an_entry_depends_on_each_item_that_it_has_read(cache, runs):
    embed = embedder(cache, runs)

    @cache.cached(Exact(version=1))
    def total():
        return len(embed(["a", "b"])) + runs("total")

    embed(["a"])
    for item, expected in [("a", 3), ("b", 4), ("z", 5), ("z", 5)]:
        assert total() == total() == expected
        embed.invalidate([item])


@pytest.mark.parametrize("policy", [Exact(each="other"), Semantic("texts", each="texts")])
def test_a_wrong_each_is_refused(cache, policy):
    with pytest.raises(ConfigurationError, match="each"):
        cache.cached(policy)(lambda texts: texts)


@pytest.mark.parametrize("followed", "bcdefg")  # items are tried in the order of their digests
def test_old_values_do_not_hide_the_error_of_a_batch_that_lacks_an_item(
    cache, runs, start, followed
):
    @cache.cached(Exact(0.01, version=1, each="texts", stale_if_error=60))
    def shout(texts):
        if texts == ["a"] and runs:
            raise ConnectionError
        return [runs(text) for text in texts]

    shout(["a"])
    wait_until(lambda: shout.explain(["a"]).outcome == "miss")
    runs.gate.clear()
    start(shout, [followed])
    runs.await_count(2)
    with pytest.raises(ConnectionError):
        shout(["a", followed])


def test_a_batch_that_is_cancelled_during_its_lookup_leads_nothing(cache, runs, monkeypatch):
    @cache.cached(Exact(version=1, each="texts"))
    async def embed(texts):
        return [runs(text) for text in texts]

    async def main():
        loop, run_many = asyncio.get_running_loop(), cache.store.run_many

        def cancel_at_the_lead(requests):
            replies = run_many(requests)
            if replies and replies[0][0] == b"lead":
                loop.call_soon_threadsafe(call.cancel)
            return replies

        monkeypatch.setattr(cache.store, "run_many", cancel_at_the_lead)
        call = asyncio.create_task(embed(["a", "b"]))
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    assert [embed.explain([text]).outcome for text in "ab"] == ["miss", "miss"]
    assert (runs, cache.stats().misses) == ([], 0)
