"""Hits, misses, a herd and scaling, beside the peers, on the same server and workers."""

import itertools
import time

from tests.apps.work import first_run_ended, take_run_count
from tests.benchmarks.measure import OURS, interleave, race, report, show_speedup
from tests.support.deployment import Deployment

SIZE = 1000
HOT_KEYS = 200
CACHES = [OURS, "dogpile.cache", "cashews"]
fresh_keys = (f"fresh {number}" for number in itertools.count())


def through_delay(task, keys, size=SIZE):
    return lambda: task.delay(next(keys), size, 0).get()


def directly(task, keys, size=SIZE):
    return lambda: task(next(keys), size, 0)


def hits(deployment):
    tools, keys = deployment.tasks.tools, [f"hot {number}" for number in range(HOT_KEYS)]
    for name, key in itertools.product(CACHES * 2, keys):
        tools[name].delay(key, SIZE, 0).get()
    queued = {name: through_delay(task, itertools.cycle(keys)) for name, task in tools.items()}
    direct = {name: directly(tools[name], itertools.cycle(keys)) for name in CACHES}
    return report("Hit, delay().get()", race(queued, 30)) | report(
        "Hit, direct call", race(direct, 30)
    )


def first_hits(deployment, count=100):
    """An entry that another process has stored, and that this one meets for the first time."""

    def timer(task):
        keys = list(itertools.islice(fresh_keys, count))
        for key in keys:
            task(key, SIZE, 0)
        started = time.perf_counter()
        for key in keys:
            task.delay(key, SIZE, 0).get()
        return (time.perf_counter() - started) / count

    tools = deployment.tasks.tools
    timers = {name: lambda name=name: timer(tools[name]) for name in CACHES}
    return report("First hit in a process, delay().get()", interleave(timers, 15))


def misses(deployment):
    calls = {name: through_delay(task, fresh_keys) for name, task in deployment.tasks.tools.items()}
    return report("Miss, delay().get()", race(calls, 30))


def herd(deployment, duplicates=500, seconds=2):
    """Plain Celery is left out: it runs all 500, which takes four minutes."""

    def once(task):
        take_run_count()
        key, started = next(fresh_keys), time.monotonic()
        results = [task.delay(key, SIZE, seconds) for _ in range(duplicates)]
        time.sleep(max(0, started + 1 - time.monotonic()))
        sent = time.perf_counter()
        deployment.tasks.unrelated.delay().get()
        unrelated = time.perf_counter() - sent
        answered = sum(bool(result.get()) for result in results if result.id)
        return unrelated, time.time() - first_run_ended(), take_run_count(), answered

    tools = deployment.tasks.tools
    names = [name for name in tools if name != "plain Celery"]
    rounds = interleave({name: lambda name=name: once(tools[name]) for name in names}, 5)
    columns = {name: list(zip(*results, strict=True)) for name, results in rounds.items()}
    print(f"\n{duplicates} duplicates of a {seconds} s task on 4 slots")
    for name, (_, _, runs, answered) in columns.items():
        print(f"  {name:18}{max(runs)} run, {min(answered)} results")
    complete = {name: each for name, each in columns.items() if min(each[3]) == duplicates}
    return report(
        "Herd: an unrelated task", {name: each[0] for name, each in columns.items()}
    ) | report("Herd: all results read", {name: each[1] for name, each in complete.items()})


def scaling(seconds=0.1, calls_a_worker=30):
    """Each worker has two slots. The ratio is our throughput over plain Celery's."""
    print(f"\nMisses that wait {seconds} s for I/O, in calls a second")
    with Deployment("tests.apps.peers", workers=0) as deployment, deployment.activate():
        tools = deployment.tasks.tools

        def timer(task, count):
            started = time.perf_counter()
            for result in [task.delay(next(fresh_keys), SIZE, seconds) for _ in range(count)]:
                result.get()
            return (time.perf_counter() - started) / count

        for workers in (1, 2, 4, 8):
            while len(deployment.workers) < workers:
                deployment.add_worker()
            timers = {
                name: lambda name=name, count=calls_a_worker * workers: timer(tools[name], count)
                for name in (OURS, "plain Celery")
            }
            ours, plain = interleave(timers, 4).values()
            rates = f"ours {1 / min(ours):6.1f}   plain Celery {1 / min(plain):6.1f}"
            print(f"  {workers} workers   {rates}   {show_speedup(ours, plain)}", flush=True)
    return {}
