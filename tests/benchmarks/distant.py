"""The main ways in, with the cache and the result backend 1 ms away."""

import itertools

from celery import chain, group

from tests.benchmarks.headline import SIZE, directly, fresh_keys, through_delay
from tests.benchmarks.measure import OURS
from tests.benchmarks.wide import compare
from tests.support.deployment import Deployment
from tests.support.proxy import Proxy
from worker.local import RedisServer

LATENCY = 0.001


def distant():
    with RedisServer() as server, Proxy(server.port, latency=LATENCY) as proxy:
        settings = {"result_backend": proxy.database_url(1)}
        deployment = Deployment("tests.apps.peers", workers=2, settings=settings)
        with deployment, deployment.activate():
            _compare_ways(deployment.tasks.tools)
    return {}


def _compare_ways(tools):
    def in_group(task):
        return lambda: group(task.s(n, SIZE, 0) for n in range(50)).delay().get(interval=0.001)

    def in_chain(task):
        return lambda: chain(task.si(n, SIZE, 0) for n in range(5)).delay().get()

    print(f"\n  {'With Redis 1 ms away':46}{OURS:>10}{'dogpile':>10}")
    for way in (through_delay, directly):
        for outcome, keys in (("hit", itertools.repeat("same")), ("miss", fresh_keys)):
            compare(f"{outcome}, {way.__name__}", lambda name, w=way, k=keys: w(tools[name], k), 15)
    compare("group of 50 hits", lambda name: in_group(tools[name]))
    compare("chain of 5 hits", lambda name: in_chain(tools[name]))
