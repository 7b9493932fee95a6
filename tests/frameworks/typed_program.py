"""Read by type checkers. Exactly the lines that end in `# wrong` must be errors."""

from typing import assert_type

from celery import Celery, shared_task

from cache_middleware import Cache, Exact, TaskCache, cached_task

cache = Cache(None)
app = Celery()
TaskCache(app)


@cache.cached(Exact())
def count(text: str, *, least: int = 1) -> int:
    return max(len(text), least)


@cache.cached(Exact())
async def fetch(url: str) -> bytes:
    return url.encode()


class Shop:
    @cache.cached(Exact())
    def price(self, item: str) -> float:
        return len(item)


@app.task(cache=Exact())
def translate(text: str) -> str:
    return text


@shared_task
def summarize(doc_id: int) -> str:
    return str(doc_id)


async def main() -> None:
    assert_type(count("a", least=2), int)
    assert_type(count.invalidate("a"), int)
    assert_type(count.explain("a").reason, str)
    assert_type(await fetch("a"), bytes)
    assert_type(await fetch.ainvalidate("a"), int)
    assert_type(Shop().price("tea"), float)
    assert_type(Shop().price.invalidate("tea"), int)
    assert_type(await cache.ainvalidate_tag("a"), int)
    assert_type(await cached_task(summarize).acall(7), str)
    assert_type(cached_task(summarize).invalidate(7), int)
    assert_type(cached_task(summarize).explain(7).reason, str)
    assert_type(cached_task(translate).invalidate("a"), int)
    count(1)  # wrong
    count.invalidate("a", most=2)  # wrong
    await fetch(b"a")  # wrong
    Shop().price(1)  # wrong
    await cached_task(summarize).acall("7")  # wrong
