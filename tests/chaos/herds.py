"""Herds whose leader is in trouble. Each is timed just after the same herd without the cache."""

import time
from contextlib import nullcontext
from itertools import count, cycle

from cache_middleware import bypass
from tests.chaos.history import Herd
from tests.chaos.workload import Subject

SLOTS = 4
# Large enough that followers which took over one at a time would miss the checker's bound.
SIZES = {"soft_limit": 16, "hung": 8, "gil": 8, "refused": 16}
_PATIENCE = 90


class Herds:
    def __init__(self, history, workload, backend):
        self._history, self._workload, self._backend = history, workload, backend
        self._tasks, self._docs = cycle(SIZES), count()

    def time_next(self):
        if not self._history.herds:
            # Only its results are checked: Celery takes up to seconds to replace a killed child.
            self._time("hard_limit", nullcontext(), size=SLOTS)
        task = next(self._tasks)
        uncached, cached = (
            self._time(task, mode, SIZES[task]) for mode in (bypass(), nullcontext())
        )
        self._history.herds.append(Herd(task, uncached, cached, task == "hung", time.monotonic()))

    def _time(self, task, mode, size):
        subject, started = Subject("herds", None, task, next(self._docs)), time.monotonic()
        with mode:
            calls = [self._workload.delay(subject) for _ in range(size)]
        keys = [f"celery-task-meta-{call.id}" for call in calls]
        while self._backend.exists(*keys) < len(keys) and time.monotonic() < started + _PATIENCE:
            time.sleep(0.05)
        return time.monotonic() - started
