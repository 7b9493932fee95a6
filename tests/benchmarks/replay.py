"""A mixed agent workload, end to end: skewed repeats, bursts, rewordings and several tenants.

The questions and their labels are model-written. Each topic has wordings that mean the same,
and is asked about things that differ in one word or number, which must not be confused.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cache_middleware import tenant
from tests.apps.work import take_run_count
from tests.benchmarks.measure import percentile, show_time

CALLS, CLIENTS, TENANTS = 1200, 8, 5
TOOL_SECONDS, MODEL_SECONDS = 0.03, 0.2
TOPICS = [
    (
        [
            "What is the status of order {}?",
            "What's the status of order {}",
            "Please tell me the status of order {}.",
        ],
        ["4417", "4471", "4418", "9023"],
    ),
    (
        [
            "How do I install {} on Ubuntu?",
            "How can I install {} on Ubuntu?",
            "What is the way to install {} on Ubuntu?",
        ],
        ["Redis", "Valkey", "Postgres", "nginx"],
    ),
    (
        [
            "Summarize the {} release notes",
            "Could you summarize the {} release notes?",
            "Give me a summary of the {} release notes",
        ],
        ["3.11", "3.12", "2.11", "March"],
    ),
    (
        [
            "How do I {} two-factor login?",
            "Hi, how do I {} two-factor login? Thanks!",
            "How would I go about trying to {} two-factor login?",
        ],
        ["enable", "disable", "reset", "test"],
    ),
]


class Call(NamedTuple):
    tenant: str
    text: str
    meaning: tuple | None  # None for a tool call


def workload(seed=7):
    generator = random.Random(seed)

    def skewed(items):
        return generator.choices(items, [1 / rank for rank in range(1, len(items) + 1)])[0]

    meanings = [(topic, thing) for topic, (_, things) in enumerate(TOPICS) for thing in things]
    generator.shuffle(meanings)
    calls = []
    while len(calls) < CALLS:
        who = f"tenant {skewed(range(TENANTS))}"
        if generator.random() < 0.5:
            call = Call(who, f"{who} file {skewed(range(150))}", None)
        else:
            topic, thing = meaning = skewed(meanings)
            call = Call(who, generator.choice(TOPICS[topic][0]).format(thing), meaning)
        calls += [call] * (generator.randint(4, 12) if generator.random() < 0.05 else 1)
    return calls[:CALLS]


def replay(deployment):
    """Every contender has the tenant among its arguments, so none can mix tenants up."""
    calls, tasks = workload(), deployment.tasks
    meanings = {call.text: call.meaning for call in calls}
    tasks.questions["ours"].cache.embedder.prepare()

    def make(name, call):
        started = time.perf_counter()
        with tenant(call.tenant):
            if call.meaning:
                result = tasks.questions[name].delay(call.text, call.tenant, MODEL_SECONDS)
            else:
                result = tasks.tools[name].delay(call.text, 1000, TOOL_SECONDS)
        value = result.get() if result.id else None
        is_wrong = bool(value and call.meaning) and (
            (value["tenant"], meanings[value["question"]]) != (call.tenant, call.meaning)
        )
        return time.perf_counter() - started, value is None, is_wrong

    print(f"\nReplay: {CALLS} calls from {CLIENTS} clients on 4 slots")
    print(f"{'runs avoided':>33}{'wrong':>7}{'no answer':>11}{'p50':>10}{'p99':>10}{'all':>10}")
    for name in tasks.tools:
        take_run_count()
        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            seconds, lost, wrong = zip(*pool.map(make, [name] * CALLS, calls), strict=True)
        whole, avoided = time.perf_counter() - started, 1 - take_run_count() / CALLS
        answered = sorted(each for each, is_lost in zip(seconds, lost, strict=True) if not is_lost)
        times = [percentile(answered, 50), percentile(answered, 99), whole]
        columns = "".join(f"{show_time(each):>10}" for each in times)
        print(f"  {name:18}{avoided:13.1%}{sum(wrong):7}{sum(lost):11}{columns}", flush=True)
    return {}
