"""Calls and invalidations, drawn from a seed and noted in the history."""

import random
import time
from contextlib import suppress
from uuid import uuid4

from celery import chain, chord, group

from cache_middleware import CacheUnavailableError, tenant
from tests.chaos.history import Call, Invalidation

TENANTS = [f"tenant {number}" for number in range(20)]
DOCS = range(6)
TASKS = {"quick": 8, "slow": 8, "large": 1, "unstored": 3, "flaky": 2, "fail": 1}
STORED = ["quick", "slow", "large", "flaky"]
WAYS = {"delay": 8, "burst": 3, "send_task": 2, "chain": 2, "group": 1, "chord": 1, "link": 1}


class Workload:
    """One thread's share. Each step is about one tenant, whose docs every other tenant has too."""

    def __init__(self, tasks, history, seed):
        self._tasks, self._history, self._random = tasks, history, random.Random(seed)
        self.chords = []  # a callback's id, and the calls that stand for the values that it got

    def queue(self, name=None, task=None, doc=None):
        name = name or self._tenant()
        task, doc = task or self._pick(TASKS), self._doc() if doc is None else doc
        with tenant(name):
            getattr(self, f"_{self._pick(WAYS)}")(name, task, doc)

    def call_directly(self):
        name, doc = self._tenant(), self._doc()
        task = self._random.choice(["quick", "slow", "large", "unstored"])
        call = self._note("direct", name, task, doc)
        self._tasks.note_entry()
        with tenant(name):
            call.stamp, call.state = stamp_of(getattr(self._tasks, task)(doc)), "SUCCESS"

    def invalidate(self):
        """Between two calls that it covers: one may still run, and the other must not get that."""
        name, task, doc = self._tenant(), self._random.choice(STORED), self._doc()
        cache, function = self._tasks.cache, getattr(self._tasks, task)
        by_tag = [(each, doc) for each in [*STORED, "fail"]]
        scopes, action = self._random.choice(
            [
                *[([(task, doc)], lambda: function.invalidate(doc))] * 4,
                *[(by_tag, lambda: cache.invalidate_tag(f"doc:{doc}"))] * 3,
                *[([(task, None)], lambda: cache.invalidate_task(function))] * 2,
                ([(None, None)], lambda: cache.purge(name)),
            ]
        )
        self.queue(name, task, doc)
        time.sleep(self._random.uniform(0, 0.1))
        sent, returned = time.monotonic(), None
        with tenant(name), suppress(CacheUnavailableError):
            action()
            returned = time.monotonic()
        self._history.invalidations += [Invalidation(name, *s, sent, returned) for s in scopes]
        self.queue(name, task, doc)

    def delay(self, name, task, doc):
        call = self._note("delay", name, task, doc)
        with tenant(name):
            call.id = getattr(self._tasks, task).delay(doc).id

    _delay = delay

    def _burst(self, name, task, doc):
        for _ in range(self._random.randint(2, 8)):
            self.delay(name, task, doc)
            time.sleep(self._random.uniform(0, 0.01))

    def _send_task(self, name, task, doc):
        id = self._note("send_task", name, task, doc).id
        self._tasks.app.send_task(getattr(self._tasks, task).name, [doc], task_id=id)

    def _chain(self, name, task, doc):
        chain(*self._steps("chain", name, 2), self._step("chain", name, task, doc)).delay()

    def _group(self, name, task, doc):
        equal = [self._step("group", name, task, doc) for _ in range(3)]
        group(*equal, *self._steps("group", name, 2)).delay()

    def _chord(self, name, task, doc):
        task = "slow" if task == "fail" else task
        members = [(task, doc)] * 3 + [(self._random.choice(STORED), self._doc())]
        callback = str(uuid4())
        self.chords.append((callback, [self._note("callback", name, *each) for each in members]))
        header = [self._step("chord", name, *each) for each in members]
        chord(header, self._tasks.gather.s().set(task_id=callback)).delay()

    def _link(self, name, task, doc):
        first = self._step("link", name, task, doc)
        (first.link_error if task == "fail" else first.link)(*self._steps("link", name, 1))
        first.delay()

    def _steps(self, way, name, count):
        choices = [(self._random.choice(STORED), self._doc()) for _ in range(count)]
        return [self._step(way, name, *each) for each in choices]

    def _step(self, way, name, task, doc):
        return getattr(self._tasks, task).si(doc).set(task_id=self._note(way, name, task, doc).id)

    def _note(self, way, name, task, doc):
        call = Call(str(uuid4()), way, name, task, doc, time.monotonic())
        self._history.calls.append(call)
        return call

    def _tenant(self):
        return self._random.choices(TENANTS, [1 / rank for rank in range(1, 21)])[0]

    def _doc(self):
        return min(self._random.choices(DOCS, k=2))

    def _pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]


def stamp_of(value):
    """From a value, a large value, or an error as the result backend stores it."""
    if isinstance(value, dict):
        value = value.get("exc_message", value)
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {"unexpected": value}
