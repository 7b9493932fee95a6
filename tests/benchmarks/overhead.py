"""What the package costs a task that has no `cache=`.

Importing it connects signals for the whole process, so each side has its own worker and caller.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

from tests.benchmarks.measure import OURS, interleave, report
from tests.support.deployment import Deployment

APP = "tests.apps.uncached"


def overhead(generations=6, rounds=60, calls=25):
    """Two equal processes differ by a few percent, so both sides are started several times."""
    times = {OURS: [], "plain": []}
    for _ in range(generations):
        with Deployment(APP, workers=0) as deployment, ExitStack() as stack:
            timers = {name: start(deployment, stack, name, calls) for name in times}
            interleave(timers, 5)
            for name, seconds in interleave(timers, rounds).items():
                times[name] += seconds
    return report("A task without cache=", times)


def start(deployment, stack, contender, calls):
    env = {"CONTENDER": contender}
    deployment.add_worker(env=env)
    caller = subprocess.Popen(
        [sys.executable, "-m", APP],
        env=os.environ | deployment.env | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    stack.enter_context(caller)

    def timer():
        print(calls, file=caller.stdin, flush=True)
        return float(caller.stdout.readline())

    return timer
