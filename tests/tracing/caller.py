"""Makes one call of each kind, in a process of its own: tracing libraries patch it for good."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import sentry_sdk

from cache_middleware import tenant
from tests.apps.traced import TRACED_BY, answer, cache, fail, tracer
from tests.support.app import FOLDER_VARIABLE, read_runs
from tests.support.followers import await_followers
from worker.local import wait_until

folder = Path(os.environ[FOLDER_VARIABLE])


@contextmanager
def request(name):
    sentry_sdk.new_trace()
    sentrys = sentry_sdk.start_span(name=name) if TRACED_BY == "sentry" else nullcontext()
    with tenant("zebra-tenant"), tracer.start_as_current_span(name), sentrys:
        yield


with request("leader"):
    results = [answer.delay("zebra")]
wait_until(lambda: read_runs(folder), 60)
with request("follower at the caller"):
    results.append(answer.delay("zebra"))
with request("follower in a worker"):
    results.append(answer.apply_async(["zebra"], countdown=0))
await_followers(cache.store, 2)
(folder / "zebra.open").touch()
for result in results:
    assert result.get(timeout=60) == "zebra-answer"
for name in ("hit", "repeated hit"):
    with request(name):
        answer.delay("zebra")
with request("hit in a worker"):
    answer.apply_async(["zebra"], countdown=0).get(timeout=60)
with request("failure"):
    fail.delay().get(timeout=60, propagate=False)
sentry_sdk.flush()
