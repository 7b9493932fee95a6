"""A batch of stored items, beside dogpile.cache item by item and with `get_multi`."""

from dogpile.cache import make_region

from cache_middleware import Cache, Exact
from tests.benchmarks.measure import OURS, race, report
from worker.local import RedisServer

ITEMS, TTL = 1000, 3600


def batches():
    texts, results = [f"passage {number} of a long document" for number in range(ITEMS)], {}
    with RedisServer() as server, Cache(server.url) as cache:
        region = make_region().configure(
            "dogpile.cache.redis", expiration_time=TTL, arguments={"url": server.url}
        )
        for width in (8, 384):
            results |= _race(cache, region, [f"{width} {text}" for text in texts], width)
    return results


def _race(cache, region, texts, width):
    def vector(text):
        return [len(text) / (index + 1) for index in range(width)]

    @cache.cached(Exact(ttl=TTL, each="texts"))
    def embed(texts):
        return [*map(vector, texts)]

    one = region.cache_on_arguments()(vector)
    region.set_multi({text: vector(text) for text in texts})
    calls = {
        OURS: lambda: embed(texts),
        "dogpile.cache": lambda: [*map(one, texts)],
        "its get_multi": lambda: region.get_multi(texts),
    }
    assert len({repr(call()) for call in calls.values()}) == 1
    return report(f"A batch of {ITEMS:,} stored vectors of {width} floats", race(calls, rounds=9))
