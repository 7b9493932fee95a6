"""A task without `cache=`, in an app with or without the package. Run, it is its own caller."""

import os
import sys

from tests.apps.work import work
from tests.benchmarks.measure import seconds_each
from tests.support.app import make_app

CONTENDER = os.environ.get("CONTENDER", "plain")

app = make_app()
app.conf.task_default_queue = CONTENDER
if CONTENDER == "ours":
    from cache_middleware import TaskCache

    TaskCache(app)

task = app.task(name="work")(work)

if __name__ == "__main__":
    for count in sys.stdin:
        print(seconds_each(lambda: task.delay("key", 1000, 0).get(), int(count)), flush=True)
