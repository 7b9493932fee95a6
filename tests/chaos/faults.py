"""The faults. Each one that hits a worker hits it while it leads a flight that has followers."""

import os
import random
import signal
import time
from contextlib import suppress
from itertools import count

from tests.chaos import delivery
from tests.chaos.checker import TAKEOVER_ALLOWANCE
from tests.chaos.history import Fault
from tests.chaos.workload import TENANTS, Subject
from worker.local import wait_until

OF_WORKERS = ["kill_child", "pause_child", "kill_worker", "pause_worker"]
OF_THE_CACHE = ["freeze_cache", "flush_cache", "flush_scripts", "restart_cache", "roll_cache_back"]
_FOLLOWERS = 3


class Faults:
    def __init__(self, deployment, history, workload, seed):
        self._deployment, self._history, self._workload = deployment, history, workload
        self._random = random.Random(seed)
        self._cache, self._folder = deployment.cache_server, deployment.folder
        self._docs = count()
        self._kinds = []

    def inject(self):
        """The next fault. Every kind has its turn before any has another."""
        self._kinds = self._kinds or self._random.sample(OF_WORKERS + OF_THE_CACHE, k=9)
        kind = self._kinds.pop()
        if kind in OF_THE_CACHE:
            self._harm_cache(kind)
        else:
            self._harm_leader(kind)

    def _harm_cache(self, kind):
        self._history.faults.append(fault := Fault(kind, time.monotonic()))
        seconds = self._random.uniform(0.3, 2.5)
        if kind == "freeze_cache":
            self._cache.freeze()
            time.sleep(seconds)
            self._cache.thaw()
        elif kind == "flush_cache":
            self._cache.flush()
        elif kind == "flush_scripts":
            for server in (self._cache, self._deployment.server):
                with server.client() as client:
                    client.script_flush()
        elif kind == "restart_cache":
            self._cache.kill()
            time.sleep(seconds / 2)
            self._cache.restart()
        else:  # it comes back with entries that were invalidated since its snapshot
            self._cache.save()
            time.sleep(seconds)
            self._cache.start()
        fault.over = time.monotonic()

    def _harm_leader(self, kind):
        overlapping = self._random.choice([None] * 15 + OF_THE_CACHE)
        leader = self._stage_flight()
        worker = self._deployment.worker_of(leader)
        if kind == "kill_worker":
            delivery.stop_between_messages(self._folder, worker, self._send_message)
        with delivery.between_chord_steps(self._folder):
            self._history.faults.append(fault := Fault(kind, time.monotonic(), leader.id))
            if kind == "kill_worker":
                worker.kill()
            elif kind == "pause_worker":
                worker.freeze()
            else:
                # A sibling too, at whatever point it has reached.
                pids = {leader.pid, self._random.choice(worker.children()).pid}
                _signal(pids, signal.SIGKILL if kind == "kill_child" else signal.SIGSTOP)
        if overlapping:
            self._harm_cache(overlapping)
        with suppress(TimeoutError):  # the checker reports it
            patience = self._history.lease + TAKEOVER_ALLOWANCE + 10
            wait_until(lambda: self._stuck_runs(leader.doc) > 1, patience)
        if kind == "kill_worker":
            worker.start(wait=False)
        elif kind == "pause_worker":
            worker.thaw()
        elif kind == "pause_child":
            _signal(pids, signal.SIGCONT)
        fault.over = time.monotonic()

    def _stage_flight(self):
        """Return the run of a leader that has followers."""
        for worker in self._deployment.workers:
            worker.wait_until_ready()
        name = self._random.choice(list(TENANTS))
        while True:  # right after a fault of the cache, the followers may run at once
            subject = Subject(name, None, "stuck", doc := next(self._docs))
            self._workload.delay(subject)
            wait_until(lambda: self._stuck_runs(doc), 120, "a leader")
            for _ in range(_FOLLOWERS):
                self._workload.delay(subject)
            time.sleep(0.2)
            runs = self._deployment.tasks.journal.read("run", task="stuck", doc=doc)
            if len(runs) == 1:
                return runs[0]

    def _stuck_runs(self, doc):
        mark = self._folder / f"stuck{doc}"
        return mark.stat().st_size if mark.exists() else 0

    def _send_message(self):
        self._deployment.tasks.echo.apply_async([[]], ignore_result=True)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
