"""A replay of hot keys that expire all the time, through an outage of their provider."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from cache_middleware import tenant
from tests.apps.work import take_run_count
from tests.benchmarks.measure import percentile, show_time
from tests.support.deployment import Deployment

KEYS, CLIENTS, PAUSE = 20, 4, 0.05
BEFORE, OUTAGE, AFTER = 6, 30, 6


def outage():
    print(f"\nOutage: {KEYS} keys seen before, {CLIENTS} clients, down for {OUTAGE} s")
    print(f"{'calls':>27}{'failed':>8}{'upstream runs':>15}{'p50':>10}{'p99':>10}")
    deployment = Deployment("tests.apps.stale_peers", workers=2)
    with deployment, deployment.activate():
        for name, task in deployment.tasks.contenders.items():
            for key in range(KEYS):
                task.delay(key).get()
            take_run_count()
            calls = _play(task, deployment.tasks.OUTAGE)
            seconds, failed = sorted(each for each, _ in calls), sum(each for _, each in calls)
            times = "".join(f"{show_time(percentile(seconds, rank)):>10}" for rank in (50, 99))
            print(f"  {name:18}{len(calls):7}{failed:8}{take_run_count():15}{times}", flush=True)
    return {}


def _play(task, mark):
    ends = time.monotonic() + BEFORE + OUTAGE + AFTER

    def client(seed):
        generator, calls = random.Random(seed), []
        while time.monotonic() < ends:
            [key] = generator.choices(range(KEYS), [1 / rank for rank in range(1, KEYS + 1)])
            started = time.perf_counter()
            with tenant("acme"):
                value = task.delay(key).get(propagate=False)
            calls.append((time.perf_counter() - started, isinstance(value, Exception)))
            time.sleep(generator.uniform(0, 2 * PAUSE))
        return calls

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = pool.map(client, range(CLIENTS))
        time.sleep(BEFORE)
        mark.touch()
        time.sleep(OUTAGE)
        mark.unlink()
        return [call for calls in clients for call in calls]
