"""A wrapped openai client beside LiteLLM's Redis cache, and what a miss adds to a plain client."""

import asyncio
import os
from functools import partial
from statistics import median
from uuid import uuid4

from cache_middleware import Cache, Exact
from tests.benchmarks.measure import OURS, race, report, show_time
from worker.local import RedisServer, wait_until
from worker.provider import StandInProvider

CALLS_PER_TURN = 20  # so that starting a turn of the event loop hardly counts
SYSTEM = {"role": "system", "content": "Answer briefly. " * 100}


def wrapped():
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # or it loads a developer's .env
    import litellm
    import openai

    with RedisServer() as server, StandInProvider() as provider, asyncio.Runner() as loop:
        litellm.cache = litellm.Cache(type="redis", host="127.0.0.1", port=server.port)
        cache, endpoint = Cache(server.url), {"base_url": provider.openai_url, "api_key": "dummy"}

        def turn(create, question):
            for _ in range(CALLS_PER_TURN):
                create(**request(question))

        async def turn_async(create, question):
            for _ in range(CALLS_PER_TURN):
                await create(**request(question))

        results = {}
        for way, client, completion, run in [
            ("", openai.OpenAI, litellm.completion, turn),
            (
                ", asyncio",
                openai.AsyncOpenAI,
                litellm.acompletion,
                lambda *a: loop.run(turn_async(*a)),
            ),
        ]:
            plain = client(**endpoint).chat.completions.create
            ours = cache.wrap(client(**endpoint), Exact()).chat.completions.create
            # Ours first: LiteLLM leaves work on the event loop, which would count as another's.
            results |= misses(way, run, {OURS: ours, "plain client": plain})
            results |= hits(
                way, run, {OURS: ours, "LiteLLM": partial(completion, **endpoint)}, provider
            )
    return results


def request(question):
    """Without a question, it is a new one."""
    return {
        "model": "gpt-4o",
        "messages": [SYSTEM, {"role": "user", "content": question or str(uuid4())}],
    }


def hits(way, run, contenders, provider):
    turns = {name: partial(run, create, "What is a cache?") for name, create in contenders.items()}

    def requests_of(action):
        before = len(provider.calls)
        return action(), len(provider.calls) - before

    for turn in turns.values():  # LiteLLM stores in the background
        wait_until(lambda turn=turn: requests_of(turn)[1] == 0, 30)
    times, requests = requests_of(partial(seconds_per_call, turns))
    assert requests == 0, "every call was a hit"
    return report(f"A hit of a wrapped client{way}", times)


def misses(way, run, contenders):
    times = seconds_per_call({name: partial(run, each, None) for name, each in contenders.items()})
    results = report(f"A miss of a wrapped client{way}", times)
    added = median(ours - plain for ours, plain in zip(*times.values(), strict=True))
    print(f"  {'added':18}{show_time(added):>11}")
    return results


def seconds_per_call(turns):
    return {name: [each / CALLS_PER_TURN for each in times] for name, times in race(turns).items()}
