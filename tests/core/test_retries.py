"""A retry asks again for what the failed attempt read last, and keeps the rest."""

import asyncio

import pytest

from cache_middleware import Exact

pytestmark = pytest.mark.usefixtures("acme")


@pytest.fixture
def ask(app, runs):
    """It answers with the number of each name's run."""

    @app.task_cache.cached(Exact(each="names"))
    async def ask(names):
        runs.extend(names)
        await asyncio.sleep(0.01 * len(names[0]))  # so the longest name ends last
        if names == ["limited"]:
            raise OSError
        return [runs.count(name) for name in names]

    return ask


async def alone(ask):
    return await ask(["a"])


async def in_a_batch(ask):
    return await ask(["a", "other"])


async def gathered(ask):
    return (await asyncio.gather(ask(["a"]), ask(["other"])))[0]


@pytest.mark.parametrize("way", [alone, in_a_batch, gathered])
def test_a_reply_that_was_of_no_use_is_asked_for_again(app, ask, runs, way):
    @app.task(autoretry_for=[ValueError], max_retries=2, shared=False)
    def parse():
        asyncio.run(ask(["earlier"]))
        if asyncio.run(way(ask))[0] < 3:
            raise ValueError

    assert parse.apply().successful()
    assert (runs.count("earlier"), runs.count("a")) == (1, 3)


def test_beside_a_call_that_raised_the_others_stay(app, ask, runs):
    async def gather():
        await asyncio.gather(ask(["limited"]), ask(["the slowest one"]), return_exceptions=True)

    @app.task(autoretry_for=[ValueError], max_retries=1, shared=False)
    def job():
        asyncio.run(gather())
        raise ValueError

    assert job.apply().failed()
    assert (runs.count("limited"), runs.count("the slowest one")) == (2, 1)
