from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.flights.conftest import stage, way  # noqa: F401
from tests.flights.stage import PATIENCE
from worker.local import wait_until

APP = "tests.apps.streams"


class Reading:
    """Reads a stream in another thread, which has nothing but the task id."""

    def __init__(self, pool, cache, result):
        self.chunks = []
        stream = cache.stream(cache.app.AsyncResult(result.id), timeout=PATIENCE)
        self._job = pool.submit(lambda: [self.chunks.append(chunk) for chunk in stream])

    def reaches(self, *chunks):
        wait_until(lambda: len(self.chunks) >= len(chunks) or self._job.done(), PATIENCE)
        return self.chunks == list(chunks)

    def all(self):
        self._job.result(PATIENCE)
        return self.chunks


@pytest.fixture
def reading(stage):  # noqa: F811
    pool = ThreadPoolExecutor(32)
    yield lambda result: Reading(pool, stage.cache, result)
    pool.shutdown(wait=False)


@pytest.fixture
def read(stage):  # noqa: F811
    return lambda result: list(stage.cache.stream(result, timeout=PATIENCE))
