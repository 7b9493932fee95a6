"""The same bodies behind each contender of the benchmarks, set up as its own docs advise."""

import asyncio
import functools
import os

from cashews import Cache
from celery_once import QueueOnce
from celery_singleton import Singleton
from dogpile.cache import make_region

from cache_middleware import Exact, Semantic, TaskCache
from tests.apps.work import answer, work
from tests.support.app import make_app

TTL = 3600

app = make_app()
cache = TaskCache(app)
url = app.conf.result_backend
app.conf.ONCE = {"backend": "celery_once.backends.Redis", "settings": {"url": url}}

region = make_region().configure(
    "dogpile.cache.redis",
    expiration_time=TTL,
    arguments={
        "url": url,
        "redis_expiration_time": 2 * TTL,
        "distributed_lock": True,
        "thread_local_lock": False,
    },
)
cashews = Cache()
cashews.setup(url)


@functools.cache
def event_loop(pid):
    """One for each process, so that cashews keeps its connections."""
    return asyncio.new_event_loop()


def behind_each_contender(body, policy):
    in_dogpile = region.cache_on_arguments()(body)

    @cashews(ttl=TTL, key=body.__name__ + ":{first}:{second}:{third}", lock=True)
    async def in_cashews(first, second, third):
        return body(first, second, third)

    def with_dogpile(first, second, third):
        return in_dogpile(first, second, third)

    def with_cashews(first, second, third):
        return event_loop(os.getpid()).run_until_complete(in_cashews(first, second, third))

    options = {
        "ours": (body, {"cache": policy}),
        "dogpile.cache": (with_dogpile, {}),
        "cashews": (with_cashews, {}),
        "celery-singleton": (body, {"base": Singleton}),
        "celery-once": (body, {"base": QueueOnce, "once": {"graceful": True}}),
        "plain Celery": (body, {}),
    }
    return {
        name: app.task(name=f"{body.__name__}.{name}", lazy=False, **option)(function)
        for name, (function, option) in options.items()
    }


tools = behind_each_contender(work, Exact(ttl=TTL))
questions = behind_each_contender(answer, Semantic("question", ttl=TTL))


@app.task
def unrelated(value=None):
    return None
