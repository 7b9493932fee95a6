"""One run: its workers, a cache server of its own, and the history of all that happened."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from unittest import mock

from celery import states
from celery.backends.redis import RedisBackend

from tests.chaos import checker, delivery, herds
from tests.chaos.faults import Faults
from tests.chaos.history import History
from tests.chaos.journal import outcome
from tests.chaos.links import Links
from tests.chaos.workload import Workload
from tests.support.app import SETTINGS_VARIABLE
from tests.support.deployment import Deployment
from tests.support.proxy import Proxy

LEASE, MAX_WAIT = 2, 5
CALLS_PER_SECOND = 60  # queued ones; direct, awaited and nested calls come on top
_LONGEST_QUEUE = 5  # a slow machine gets fewer calls a second, rather than a backlog
_VISIBILITY_TIMEOUT = 10
_SETTLING_TIME = 120
_LONGEST_LIFE = 60 + MAX_WAIT  # of a flight whose leader has died and that nobody takes over
_QUEUES = ["celery", "waits", "herds"]


def run_chaos(seed, calls, faults, progress=lambda calls, faults: None, logs=None):
    """Go on until there have been that many calls, that many faults and each kind of herd."""
    # Without faults, no message may come back merely because its worker is slow.
    settings = delivery.settings(_VISIBILITY_TIMEOUT if faults else 3600)
    settings |= {"task_cache_lease": LEASE, "task_cache_max_wait": MAX_WAIT}
    settings |= {"worker_prefetch_multiplier": 2}  # a backlog stays where a successor can pass it
    deployment = Deployment("tests.chaos.app", workers=0, settings=settings, cache_server=True)
    with ExitStack() as stack:
        cache = stack.enter_context(Proxy(deployment.cache_server.port))
        parking = stack.enter_context(Proxy(deployment.server.port))
        deployment.settings |= {"task_cache_url": cache.url, "parking_url": parking.url}
        deployment.env[SETTINGS_VARIABLE] = json.dumps(deployment.settings)
        stack.enter_context(deployment)
        stack.enter_context(deployment.activate())
        # Results are read from the backend, so nothing here needs to subscribe to them.
        stack.enter_context(mock.patch.object(RedisBackend, "on_task_call"))
        stack.enter_context(mock.patch.object(RedisBackend, "add_pending_result"))
        if logs:
            stack.callback(lambda: logs.write_text(deployment.logs()))
        _start_workers(deployment)

        chaos = _Chaos(deployment, seed, calls, faults)
        links = Links(cache, parking, chaos.history, seed)
        chaos.play(links, progress)
        links.set_slow(False)
        chaos.collect_results()
        chaos.collect_keys()
        chaos.collect_journal()
    return chaos.history


def _start_workers(deployment):
    for _ in range(3):
        deployment.add_worker(concurrency=4, wait=False)
    deployment.add_worker(arguments=["-Q", "waits"], pool="threads", concurrency=16, wait=False)
    deployment.add_worker(arguments=["-Q", "herds"], concurrency=herds.SLOTS, wait=False)
    for worker in deployment.workers:
        worker.wait_until_ready()


class _Chaos:
    def __init__(self, deployment, seed, calls, faults):
        self.history = History(LEASE, MAX_WAIT, deployment.tasks.POLICIES)
        self._deployment, self._seed, self._calls, self._faults = deployment, seed, calls, faults
        self._journal, self._workloads = deployment.tasks.journal, []
        self._over = threading.Event()

    def play(self, links, progress):
        history, started, made = self.history, time.monotonic(), 0
        faults = Faults(self._deployment, history, self._workload(), self._seed)
        broker, backend = map(self._deployment.server.client, (0, 1))

        def queue(workload):
            is_due = len(history.calls) < (time.monotonic() - started) * CALLS_PER_SECOND
            if is_due and broker.llen("celery") < _LONGEST_QUEUE:
                workload.queue()

        def inject():  # spread over the calls
            if len(history.faults) < self._faults * min(1, 0.05 + made / self._calls):
                faults.inject()

        steps = [(queue, 0.02, self._workload()) for _ in range(3)]
        steps += [(Workload.call_directly, 0.1, self._workload()), (inject, 0.1)]
        steps += [(Workload.invalidate, 0.2, self._workload()) for _ in range(2)]
        steps += [(links.vary, 0.2)]
        steps += [(herds.Herds(history, self._workload(), backend).time_next, 0.1)]
        steps += [(links.cut_replies, 0.2)] if self._faults else []
        with broker, backend, ThreadPoolExecutor(len(steps) + 1) as threads:
            loops = [threads.submit(self._repeat, *step) for step in steps]
            loops.append(threads.submit(asyncio.run, self._call_async(self._workload())))
            try:
                while not self._over.wait(1):
                    made = len(history.calls) + self._journal.count("call")
                    progress(made, len(history.faults))
                    has_enough = made >= self._calls and len(history.faults) >= self._faults
                    if has_enough and len(history.herds) >= len(herds.SIZES):
                        break
            finally:
                self._over.set()
        for loop in loops:
            loop.result()

    def collect_results(self):
        chords = dict(each for workload in self._workloads for each in workload.chords)
        waiting = {call.id: [call] for call in self.history.calls if call.way != "callback"}
        waiting |= chords
        deadline, epoch = time.monotonic() + _SETTLING_TIME, time.time() - time.monotonic()
        with self._deployment.server.client(1) as backend:
            while waiting and time.monotonic() < deadline:
                ids = list(waiting)
                metas = backend.mget(f"celery-task-meta-{id}" for id in ids)
                for id, meta in zip(ids, (json.loads(each or "{}") for each in metas), strict=True):
                    if (state := meta.get("status")) in states.READY_STATES:
                        answered = datetime.fromisoformat(meta["date_done"]).timestamp() - epoch
                        is_list = id in chords and state == "SUCCESS"
                        values = meta["result"] if is_list else [meta["result"]]
                        for call, value in zip(waiting.pop(id), values, strict=False):
                            vars(call).update(outcome(state, value), answered=answered)
                time.sleep(0.5)

    def collect_keys(self):
        """Wait for the last duplicate to be delivered. Then sweep, until all has had to expire."""
        server, cache_server = self._deployment.server, self._deployment.cache_server
        with server.client(0) as broker, cache_server.client() as cache:
            deadline, quiet_since = time.monotonic() + _SETTLING_TIME, time.monotonic()
            while time.monotonic() < min(deadline, quiet_since + _LONGEST_LIFE):
                time.sleep(1)
                if broker.exists(*_QUEUES, "unacked"):
                    quiet_since = time.monotonic()
                self._deployment.tasks.cache.sweep()
                self.history.keys = {
                    name.decode(): ttl
                    for client, pattern in ((cache, "*"), (broker, "chaos:*"))
                    for name in client.scan_iter(pattern, count=1000)
                    if (ttl := client.ttl(name)) != -2  # it has just expired
                }
                if time.monotonic() > quiet_since + 1 and not any(checker.keys_left(self.history)):
                    return

    def collect_journal(self):
        history, read = self.history, self._journal.read
        history.runs, history.deliveries = read("run"), read("delivery")
        history.calls += read("call")
        history.invalidations += read("invalidation")

    async def _call_async(self, workload):
        """One loop for the whole run. No call waits for another, and some for a dead worker."""
        try:
            async with asyncio.timeout(None) as patience, asyncio.TaskGroup() as calls:
                while not self._over.is_set():
                    if len(asyncio.all_tasks()) < 60:
                        calls.create_task(workload.call_async())
                    await asyncio.sleep(0.2)
                patience.reschedule(asyncio.get_running_loop().time() + _SETTLING_TIME)
            await asyncio.sleep(1)  # for the last renewals
        except TimeoutError:
            pass  # the checker reports those calls
        finally:
            self._over.set()

    def _workload(self):
        seed = f"{self._seed}/{len(self._workloads)}"
        self._workloads.append(Workload(self._deployment.tasks, self.history, seed))
        return self._workloads[-1]

    def _repeat(self, step, pause, *args):
        try:
            while not self._over.wait(pause):
                step(*args)
        finally:
            self._over.set()
