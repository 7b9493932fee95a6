"""One upstream behind each contender, with its own options for serving stale values."""

import asyncio
import functools
import os
import threading
import time
from pathlib import Path

from cashews import Cache
from dogpile.cache import make_region

from cache_middleware import Exact, TaskCache
from tests.apps.work import document, note_run
from tests.support.app import FOLDER_VARIABLE, make_app

TTL, STALE, UPSTREAM_SECONDS = 2, 600, 0.2
OUTAGE = Path(os.environ[FOLDER_VARIABLE], "outage")

app = make_app()
cache = TaskCache(app)
url = app.conf.result_backend


def upstream(key):
    note_run()
    time.sleep(UPSTREAM_SECONDS)
    if OUTAGE.exists():
        raise ConnectionError("the provider is down")
    return document(1000)


def renew_in_a_thread(region, key, create, mutex):
    def renew():
        try:
            region.set(key, create())
        except ConnectionError:
            pass  # the old value stays
        finally:
            mutex.release()

    threading.Thread(target=renew, daemon=True).start()


region = make_region(async_creation_runner=renew_in_a_thread).configure(
    "dogpile.cache.redis",
    expiration_time=TTL,
    arguments={
        "url": url,
        "redis_expiration_time": STALE,
        "distributed_lock": True,
        "thread_local_lock": False,
    },
)
in_dogpile = region.cache_on_arguments()(upstream)
cashews = Cache()
cashews.setup(url)


@cashews.failover(ttl=STALE, key="failover:{key}")
@cashews.early(ttl=STALE, early_ttl=TTL, key="early:{key}")
async def in_cashews(key):
    return await asyncio.to_thread(upstream, key)


@functools.cache
def event_loop(pid):
    """It keeps running between tasks, so that cashews can renew in the background."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@app.task(cache=Exact(ttl=TTL, stale_while_refresh=STALE, stale_if_error=STALE))
def ours(key):
    return upstream(key)


@app.task
def with_dogpile(key):
    return in_dogpile(key)


@app.task
def with_cashews(key):
    return asyncio.run_coroutine_threadsafe(in_cashews(key), event_loop(os.getpid())).result()


contenders = {"ours": ours, "dogpile.cache": with_dogpile, "cashews": with_cashews}
