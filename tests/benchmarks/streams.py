"""How much later than the leader's caller a follower has each chunk. Each has a process."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from tests.benchmarks.measure import percentile, show_time
from tests.support.deployment import Deployment

APP = "tests.apps.streams"
ROUNDS, CHUNKS, PAUSE = 5, 100, 0.02
FOLLOWERS, CROWD = 2, 200  # those that read, and those that only wait


def arrivals(id):
    """For each chunk, when it was emitted and when it was read."""
    from tests.apps.streams import app, cache

    return [(sent, time.time()) for sent in cache.stream(app.AsyncResult(id), timeout=60)]


def streams():
    deployment, spawn = Deployment(APP), multiprocessing.get_context("spawn")
    delays, lags = [], []
    with deployment, deployment.activate(), ProcessPoolExecutor(1 + FOLLOWERS, spawn) as pool:
        for turn in range(1 + ROUNDS):  # the first starts the readers' processes
            call = f"round{turn}", CHUNKS, PAUSE
            results = [deployment.tasks.clock.delay(*call)]
            while deployment.tasks.clock.explain(*call).outcome != "shared":
                time.sleep(0.01)
            results += [deployment.tasks.clock.delay(*call) for _ in range(FOLLOWERS + CROWD)]
            readers = pool.map(arrivals, [each.id for each in results[: 1 + FOLLOWERS]])
            time.sleep(0.5 if turn else 3)
            deployment.release(call[0])
            leader, *followers = readers
            assert len(leader) == CHUNKS
            for follower in followers if turn else ():
                for (sent, led), (also_sent, followed) in zip(leader, follower, strict=True):
                    assert sent == also_sent
                    delays.append(followed - sent)
                    lags.append(followed - led)
    print(f"\nA follower's chunks, {len(lags):,} in all{'median':>14}{'99th':>11}{'worst':>11}")
    for name, seconds in {"after the leader's caller": lags, "after emit": delays}.items():
        figures = median(seconds), percentile(sorted(seconds), 99), max(seconds)
        print(f"  {name:34}" + "".join(f"{show_time(each):>11}" for each in figures), flush=True)
    return {}
