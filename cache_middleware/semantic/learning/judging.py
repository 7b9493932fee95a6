"""Runs `same_answer` in the background: one thread for each task, and a short queue."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from cache_middleware.core.errors import CacheError, CacheUnavailableError, warn_once
from cache_middleware.core.forks import restart_after_fork

_MOST_WAITING = 64


class NoJudgementsLeftError(Exception):
    pass


class Judge:
    """`same_answer` for one run. It asks `may_judge` first, and counts what it spends."""

    def __init__(
        self, same_answer: Callable[[Any, Any], Any], may_judge: Callable[[], bool]
    ) -> None:
        self._same_answer, self._may_judge = same_answer, may_judge
        self.calls, self._seconds = 0, 0.0

    @property
    def spent(self) -> dict[str, int]:
        """As lua/learning_add.lua takes it."""
        return {"judged": self.calls, "judged_micros": round(self._seconds * 1e6)}

    def __call__(self, a: Any, b: Any) -> bool:
        if not self._may_judge():
            raise NoJudgementsLeftError
        started = time.perf_counter()
        try:
            verdict = self._same_answer(a, b)
        finally:
            self.calls += 1
            self._seconds += time.perf_counter() - started
        if not isinstance(verdict, bool | np.bool_):
            raise CacheError(f"It must return True or False, not {type(verdict).__name__}.")
        return bool(verdict)


class Background:
    """Its thread ends whenever it runs out of jobs. Those left when the process ends are lost."""

    def __init__(self) -> None:
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()  # the first is running
        self.has_failed = False  # until a comparison succeeds

    @property
    def is_full(self) -> bool:
        return len(self._jobs) >= _MOST_WAITING

    def submit(self, job: Callable[[], None]) -> None:
        """A job that finds the queue full is dropped."""
        with self._lock:
            if self.is_full:
                return
            if not self._jobs:
                threading.Thread(target=self._work, name="cache-same-answer", daemon=True).start()
            self._jobs.append(job)

    def _work(self) -> None:
        with self._lock:
            job = self._jobs[0]
        while True:
            try:
                job()
            except (CacheUnavailableError, NoJudgementsLeftError):
                pass  # the calls meet these too, and report them
            except Exception as error:
                self.has_failed = True
                cause = str(error) if isinstance(error, CacheError) else type(error).__name__
                warn_once(f"same_answer failed, so learned hits stop until it works: {cause}")
            with self._lock:
                self._jobs.popleft()
                if not self._jobs:
                    return
                job = self._jobs[0]
