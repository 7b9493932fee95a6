"""An entry is no fresher and no more public than what it was made from."""

import pytest

from cache_middleware import Cache, Exact, SingleFlight, depends_on, refresh, tenant, user
from cache_middleware.store.runs import MOST_SOURCES
from worker.local import wait_until


def nest(cache, runs, inner=None, outer=None, inner_cache=None):
    """report() reads summary(), which reads ticket()."""

    @(inner_cache or cache).cached(inner or Exact(version=1, tags=["ticket:{id}"]))
    def ticket(id):
        runs.append("ticket")
        return runs.count("ticket")

    @cache.cached(outer or Exact(version=1))
    def summary(id):
        return ticket(id), runs("summary")

    @cache.cached(outer or Exact(version=1))
    def report(id):
        return summary(id)

    return ticket, summary, report


def refreshed(ticket):
    with refresh():
        ticket(7)


DROPS = {
    "call": lambda cache, ticket: ticket.invalidate(7),
    "tag": lambda cache, ticket: cache.invalidate_tag("ticket:7"),
    "task": lambda cache, ticket: cache.invalidate_task(ticket),
    "refresh": lambda cache, ticket: refreshed(ticket),
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
@pytest.mark.parametrize("warm", [False, True], ids=["ran", "hit"])
@pytest.mark.parametrize("scope", ["user", "global"])
def test_what_drops_a_dependency_drops_all_above_it(cache, runs, drop, warm, scope):
    ticket, summary, report = nest(cache, runs, Exact(version=1, tags=["ticket:{id}"], scope=scope))
    if warm:
        summary(7)
    assert report(7) == report(7) == (1, 1)
    drop(cache, ticket)
    assert report.explain(7).outcome == "miss"
    assert report(7) == report(7) == (2, 2)


def test_a_dependency_may_live_in_another_cache(cache, runs, start_redis):
    other = Cache(start_redis().url)
    _, _, report = nest(cache, runs, inner_cache=other)
    assert report(7) == report(7) == (1, 1)
    other.invalidate_tag("ticket:7")
    assert report(7) == (2, 2)


@pytest.mark.parametrize("inner", [Exact(version=1), SingleFlight(version=1)], ids=repr)
def test_a_drop_during_the_outer_run_reaches_a_later_call(
    cache, runs, start, await_followers, inner
):
    ticket, summary, _ = nest(cache, runs, inner)
    runs.gate.clear()
    first = start(summary, 7)
    runs.await_count(2)
    ticket.invalidate(7)
    later = start(summary, 7)
    await_followers(1)
    runs.gate.set()
    assert (first.result(), later.result()) == ((1, 1), (2, 2))
    assert summary(7) != (1, 1)


def test_a_run_over_single_flight_is_shared_but_not_stored(cache, runs, start, await_followers):
    _, summary, _ = nest(cache, runs, SingleFlight(version=1))
    runs.gate.clear()
    calls = [start(summary, 7) for _ in range(4)]
    await_followers(3)
    runs.gate.set()
    assert [call.result() for call in calls] == [(1, 1)] * 4
    assert summary(7) == (2, 2)


def test_an_entry_expires_with_its_dependency(cache, runs):
    ticket, _, report = nest(cache, runs, Exact(version=1, ttl=0.5))
    report(7)
    wait_until(lambda: ticket.explain(7).outcome == "miss")
    assert report(7) == (2, 2)


@pytest.mark.parametrize(
    "inner",
    [Exact(version=1, cache_if=lambda _: False), Exact(version=1, vary=lambda id: 1)],
    ids=["refused", "vary"],
)
def test_what_a_hit_could_not_check_is_not_stored(cache, runs, inner):
    _, _, report = nest(cache, runs, inner)
    assert [report(7)[1], report(7)[1]] == [1, 2]
    assert cache.stats().uncached_reasons == {"dependency": 4}


def test_a_caught_error_is_a_dependency_too(cache, runs):
    @cache.cached(Exact(version=1))
    def read(path):
        raise FileNotFoundError(path)

    @cache.cached(Exact(version=1))
    def answer():
        with pytest.raises(FileNotFoundError):
            read("a")
        return runs()

    assert [answer(), answer()] == [1, 2]


@pytest.mark.parametrize(("count", "second"), [(MOST_SOURCES, 1), (MOST_SOURCES + 1, 2)])
def test_the_limit_on_dependencies(cache, runs, count, second):
    ticket, _, _ = nest(cache, runs)

    @cache.cached(Exact(version=1))
    def many():
        for id in range(count):
            ticket(id)
        return runs()

    assert [many(), many()] == [1, second]


def test_depends_on_adds_tags_even_if_they_are_invalidated_first(cache, runs, start):
    @cache.cached(Exact(version=1))
    def search(query):
        number = runs()
        depends_on("doc:1", "doc:2")
        return number

    assert search("a") == search("a") == 1
    assert cache.invalidate_tag("doc:2") == 1
    runs.gate.clear()
    running = start(search, "a")
    runs.await_count(2)
    cache.invalidate_tag("doc:1")
    runs.gate.set()
    assert [running.result(), search("a"), search("a")] == [2, 3, 3]


@pytest.mark.parametrize("scope", ["tenant", "global"])
def test_an_entry_is_as_private_as_its_dependencies(cache, runs, scope):
    _, summary, report = nest(cache, runs, outer=Exact(version=1, scope=scope))

    def reports():
        found = []
        for name, person in [("acme", "ann"), ("acme", "bob"), ("globex", "ann")]:
            with tenant(name), user(person):
                found.append(report(7))
        return found

    assert reports() == reports() == [(1, 1), (2, 2), (3, 3)]
    with user("ann"):
        assert report.explain(7).outcome == "hit"
    summary.invalidate(7)
    assert reports()[:2] == [(1, 4), (2, 5)]


def test_a_value_of_another_tenant_is_never_stored(cache, runs):
    ticket, _, _ = nest(cache, runs)

    @cache.cached(Exact(version=1))
    def peek():
        with tenant("globex"):
            return ticket(7), runs()

    assert [peek(), peek()] == [(1, 1), (1, 2)]


def test_other_code_that_cannot_name_the_call_drops_the_task(cache, runs):
    def deploy(function, **options):
        function.__qualname__ = "summarize"
        return cache.cached(Exact(version=1, **options))(function)

    old = deploy(lambda doc, words=50, trace=None: runs())
    for new in (
        deploy(lambda doc_id, words=50, trace=None: runs()),
        deploy(lambda doc, words=80, trace=None: runs()),
        deploy(lambda doc, words=50, trace=None: runs(), ignore=["trace"]),
    ):
        before = new(7, 80, "t")
        assert old.invalidate(7, 80, "t") >= 1
        assert new(7, 80, "t") == before + 1
    cache.invalidate_task(old)
    other = old(8)
    assert (old(7), old.invalidate(7), old(8)) == (other + 1, 1, other)
