"""Fifty tasks, running at once on two workers."""

from cache_middleware import tenant
from tests.prompt.shapes import LONG_TEXT
from worker.local import wait_until

TASKS = 50
FLEET = {
    "app": "tests.prompt.fleet_app",
    "workers": 2,
    "pool": "threads",
    "concurrency": TASKS // 2,
    "settings": {"worker_prefetch_multiplier": 1, "task_acks_late": True},  # one task a slot
}


def fan_out(deployment, provider, warm_up, gate):
    """Hold the tasks until all are running, then let them go at once, on a cold prefix."""
    with tenant("acme"):
        results = [
            deployment.tasks.ask.delay(provider.url, gate + LONG_TEXT, f"{n}?", warm_up, gate)
            for n in range(TASKS)
        ]
    wait_until(lambda: len(deployment.runs(gate)) == TASKS, timeout=90)
    deployment.release(gate)
    return results
