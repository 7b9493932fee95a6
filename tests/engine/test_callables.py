"""Cached things that share a name or a method, and bodies that do not end as they began."""

import asyncio
import functools
import os
import subprocess
import sys

import pytest

from cache_middleware import ConfigurationError, Exact, user

BASE = """
import sys
from cache_middleware import Cache, Exact

class Agent:
    @Cache(sys.argv[1], default_tenant="acme").cached(Exact())
    def ask(self):
        return self.prompt
"""


def greet(greeting, name):
    return f"{greeting} {name}"


class Greeter:
    def __init__(self, greeting):
        self.greeting = greeting

    def __call__(self, name):
        return greet(self.greeting, name)


@pytest.mark.parametrize("version", [None, 1])
@pytest.mark.parametrize(
    "make",
    [
        lambda word: functools.partial(greet, word),
        lambda word: lambda name: greet(word, name),
        lambda word: Greeter(word).__call__,
        Greeter,
        {"hi": lambda name: f"hi {name}", "bye": lambda name: f"bye {name}"}.get,
    ],
)
def test_functions_of_one_name_keep_their_own_entries(cache, make, version):
    hi, bye, again = (cache.cached(Exact(version=version))(make(w)) for w in ("hi", "bye", "hi"))
    assert (hi("ann"), bye("ann"), again.explain("ann").outcome) == ("hi ann", "bye ann", "hit")


@pytest.mark.parametrize("options", [{}, {"version": 1}, {"ignore": ["self"]}])
def test_subclasses_keep_their_own_entries(cache, options):
    class Agent:
        @cache.cached(Exact(**options))
        def ask(self):
            return self.prompt

    a, b = (type("Made", (Agent,), {"prompt": prompt}) for prompt in "ab")
    assert (a().ask(), b().ask(), a().ask.explain().outcome) == ("a", "b", "hit")


def test_a_class_method_is_cached_for_each_class(cache, runs):
    class Agent:
        @classmethod
        @cache.cached(Exact())
        def ask(cls):
            return runs()

    class Other(Agent): ...

    assert [Agent.ask(), Agent().ask(), Other.ask(), Other.ask()] == [1, 1, 2, 2]


def test_a_deploy_that_changes_only_a_subclass_is_noticed(redis_url, tmp_path):
    def answer(prompt):
        (folder := tmp_path / prompt).mkdir()
        (folder / "base.py").write_text(BASE)
        (folder / "own.py").write_text(f"import base\nclass Own(base.Agent): prompt = '{prompt}'")
        for file in folder.iterdir():
            os.utime(file, (0, 0))
        command = [sys.executable, "-c", "import own; print(own.Own().ask())", redis_url]
        return subprocess.check_output(command, cwd=folder, text=True).strip()

    assert [answer("old"), answer("new")] == ["old", "new"]


def test_a_wrapper_that_runs_its_coroutine_stays_blocking(cache):
    async def ask():
        return 1

    blocking = functools.wraps(ask)(lambda: asyncio.run(ask()))
    cached = cache.cached(Exact(skip_decorators=True))(blocking)
    assert (cached(), cached.explain().outcome) == (1, "hit")


def test_a_body_that_changes_its_arguments_is_not_stored_as_another_call(cache):
    @cache.cached(Exact())
    def profile(): ...

    @cache.cached(Exact(scope="tenant"))
    def chat(messages):
        messages.append(profile())
        return len(messages)

    with user("bob"):
        chat([None])
    with user("ann"):
        assert [chat([]), chat([None])] == [1, 2]


async def until(condition):
    await asyncio.wait_for(asyncio.to_thread(condition), 30)


def test_what_a_cancelled_leader_returns_is_its_own(cache, runs, await_followers):
    @cache.cached(Exact())
    async def ask():
        try:
            await asyncio.sleep(60 if runs() == 1 else 0)
        except asyncio.CancelledError:
            return "partial"
        return "whole"

    async def main():
        leader = asyncio.create_task(ask())
        await until(lambda: runs.await_count(1))
        follower = asyncio.create_task(ask())
        await until(lambda: await_followers(1))
        leader.cancel()
        return [await leader, await follower, await ask()]

    assert asyncio.run(main()) == ["partial", "whole", "whole"]


def test_a_timeout_inside_the_body_is_shared_as_any_error_is(cache, runs, await_followers):
    @cache.cached(Exact())
    async def ask():
        runs()
        await until(lambda: await_followers(4))
        await asyncio.wait_for(asyncio.sleep(60), 0.001)

    async def main():
        return await asyncio.gather(*(ask() for _ in range(5)), return_exceptions=True)

    assert ({*map(type, asyncio.run(main()))}, len(runs)) == ({TimeoutError}, 1)


def test_a_fallback_for_a_call_that_was_given_up_is_not_stored(cache, runs, await_followers):
    @cache.cached(Exact())
    async def slow():
        return await asyncio.to_thread(runs)

    @cache.cached(Exact())
    async def hurried():
        follower = asyncio.create_task(slow())
        await until(lambda: await_followers(1))
        follower.cancel()
        await asyncio.wait([follower])
        return "fallback"

    async def main():
        runs.gate.clear()
        leader = asyncio.create_task(slow())
        await until(lambda: runs.await_count(1))
        await hurried()
        runs.gate.set()
        await leader

    asyncio.run(main())
    assert hurried.explain().outcome == "miss"


def test_a_write_drops_its_tags_only_once_it_has_happened(cache):
    rows = []

    @cache.cached(Exact(tags=["rows"]))
    def count():
        return len(rows)

    async def write():
        rows.append(count())

    def stream():
        yield rows.append(count())

    asyncio.run(cache.invalidates("rows")(lambda: write())())
    assert count() == 1
    with pytest.raises(ConfigurationError, match="generator"):
        cache.invalidates("rows")(stream)
