import time
from concurrent.futures import ThreadPoolExecutor

from cache_middleware import Cache
from cache_middleware.store.store import Store


def test_threads_that_start_together_share_one_store(redis_url, monkeypatch):
    def slowly(*args, build=Store.__init__, **options):
        time.sleep(0.05)
        build(*args, **options)

    monkeypatch.setattr(Store, "__init__", slowly)
    with Cache(redis_url) as cache, ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: cache.store, range(8)))) == 1
