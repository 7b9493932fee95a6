"""One run: three workers, a cache server of its own, and the history of all that happened."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from celery.backends.redis import RedisBackend

from tests.chaos import delivery
from tests.chaos.faults import Faults
from tests.chaos.history import History, Run
from tests.chaos.workload import Workload, stamp_of
from tests.support.deployment import Deployment

LEASE = 2
CALLS_PER_SECOND = 80
_LONGEST_QUEUE = 5  # a slow machine gets fewer calls a second, rather than a backlog
_VISIBILITY_TIMEOUT = 10
_SETTLING_TIME = 120
# What lives longest is an outcome whose follower has died: ten leases.
_LONGEST_LIFE = 10 * LEASE


def run_chaos(seed, calls, faults, progress=lambda history: None, logs=None):
    """Go on until there have been that many calls and that many faults."""
    # Without faults, no message may come back merely because its worker is slow.
    settings = delivery.settings(_VISIBILITY_TIMEOUT if faults else 3600)
    options = {"workers": 3, "concurrency": 4, "cache_server": True}
    with (
        Deployment("tests.chaos.app", settings=settings | {"task_cache_lease": LEASE}, **options)
        as deployment,
        deployment.activate(),
        # Results are read from the backend at the end, so nothing needs to subscribe to them.
        mock.patch.object(RedisBackend, "on_task_call"),
        mock.patch.object(RedisBackend, "add_pending_result"),
    ):  # fmt: skip
        chaos = _Chaos(deployment, seed, calls, faults)
        try:
            chaos.play(progress)
            chaos.collect_results()
            chaos.collect_keys()
            chaos.history.runs = chaos.read_runs()
        finally:
            if logs:
                logs.write_text(deployment.logs())
    return chaos.history


class _Chaos:
    def __init__(self, deployment, seed, calls, faults):
        self.history = History(LEASE)
        self._deployment, self._seed, self._calls, self._faults = deployment, seed, calls, faults
        self._workloads = []
        self._over = threading.Event()
        self._runs, self._events_read = {}, 0
        (deployment.folder / "events").touch()

    def play(self, progress):
        history, started = self.history, time.monotonic()
        faults = Faults(self._deployment, history, self._workload(), self.read_runs, self._seed)
        queued, broker = self._workload(), self._deployment.server.client(0)

        def queue():
            is_due = len(history.calls) < (time.monotonic() - started) * CALLS_PER_SECOND
            if is_due and broker.llen("celery") < _LONGEST_QUEUE:
                queued.queue()

        def inject():  # spread over the calls
            if len(history.faults) < self._faults * min(1, len(history.calls) / self._calls):
                faults.inject()

        steps = [(queue, 0.005), (inject, 0.3)]
        steps += [(self._workload().call_directly, 0.1), (self._workload().invalidate, 0.3)]
        with broker, ThreadPoolExecutor(len(steps)) as threads:
            loops = [threads.submit(self._repeat, *step) for step in steps]
            try:
                while len(history.calls) < self._calls or len(history.faults) < self._faults:
                    if self._over.wait(1):
                        break
                    progress(history)
            finally:
                self._over.set()
        for loop in loops:
            loop.result()

    def collect_results(self):
        chords = dict(each for workload in self._workloads for each in workload.chords)
        waiting = {call.id: [call] for call in self.history.calls if call.state == "PENDING"}
        waiting = {id: calls for id, calls in waiting.items() if calls[0].way != "callback"}
        waiting |= chords
        deadline = time.monotonic() + _SETTLING_TIME
        with self._deployment.server.client(1) as backend:
            while waiting and time.monotonic() < deadline:
                for id in list(waiting):
                    meta = json.loads(backend.get(f"celery-task-meta-{id}") or "{}")
                    if meta.get("status") in ("SUCCESS", "FAILURE", "REVOKED"):
                        is_list = id in chords and meta["status"] == "SUCCESS"
                        values = meta["result"] if is_list else [meta["result"]]
                        for call, value in zip(waiting.pop(id), values, strict=False):
                            call.state, call.stamp = meta["status"], stamp_of(value)
                time.sleep(0.5)

    def collect_keys(self):
        """Wait for the last duplicate to be delivered and for all to expire. Then sweep once."""
        with self._deployment.server.client(0) as broker:
            deadline, quiet_since = time.monotonic() + _SETTLING_TIME, time.monotonic()
            while time.monotonic() < min(deadline, quiet_since + _LONGEST_LIFE + 1):
                if broker.exists("celery", "unacked"):
                    quiet_since = time.monotonic()
                time.sleep(0.05)
            self._deployment.tasks.cache.sweep()
            with self._deployment.cache_server.client() as cache:
                for client, pattern in ((cache, "*"), (broker, "chaos:*")):
                    for name in client.scan_iter(pattern):
                        self.history.keys[name.decode()] = client.ttl(name)

    def read_runs(self):
        with (self._deployment.folder / "events").open("rb") as file:
            file.seek(self._events_read)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._events_read += len(line) + 1
            event = json.loads(line)
            self._runs.setdefault(event["id"], {}).update(event)
        return [Run(**fields) for fields in self._runs.values()]

    def _workload(self):
        seed = f"{self._seed}/{len(self._workloads)}"
        self._workloads.append(Workload(self._deployment.tasks, self.history, seed))
        return self._workloads[-1]

    def _repeat(self, step, pause):
        try:
            while not self._over.wait(pause):
                step()
        finally:
            self._over.set()
