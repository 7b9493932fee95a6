"""Fifty tasks on one cold prefix, on real workers."""

import pytest

from tests.prompt.fleet import FLEET, TASKS, fan_out
from worker.local import wait_until

pytestmark = pytest.mark.deployment(**FLEET, shared=True)


def test_with_warm_up_one_task_writes_the_prefix(deployment, provider):
    provider.latency = 0.5
    results = fan_out(deployment, provider, warm_up=60, gate="with")
    assert [result.get(60).split()[-1] for result in results] == [f"{n}?" for n in range(TASKS)]
    assert sum(call.bill.read == 0 for call in provider.calls) == 1
    [usage] = deployment.tasks.cache.usage("acme")
    assert usage.calls == TASKS
    assert usage.cache_write_tokens == sum(call.bill.written for call in provider.calls)


def test_without_warm_up_all_of_them_write_it(deployment, provider):
    provider.gate.clear()
    results = fan_out(deployment, provider, warm_up=0, gate="without")
    wait_until(lambda: len(provider.calls) == TASKS)
    provider.gate.set()
    assert all(result.get(60) for result in results)
    assert all(call.bill.written > 5000 for call in provider.calls)
