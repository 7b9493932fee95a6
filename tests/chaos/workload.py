"""Calls and invalidations, drawn from a seed and noted in the history."""

import asyncio
import random
import time
from collections import deque
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple
from uuid import uuid4

from celery import chain, chord, group

from cache_middleware import CacheUnavailableError, tenant, user
from tests.chaos.history import Call, Invalidation

TENANTS = {f"tenant {rank}": 1 / rank for rank in range(1, 21)}
USERS = {None: 3, "ann": 1, "bob": 1}
DOCS = {0: 4, 1: 3, 2: 2, 3: 1}
# Those that always return, and so can be steps and members of a canvas.
RELIABLE = {"quick": 5, "slow": 5, "large": 1, "flaky": 2, "unstored": 2, "handbook": 2}
RELIABLE |= {"public": 2, "summary": 4, "digest": 2, "report": 2}
TASKS = RELIABLE | {"limited": 1, "missing": 2, "news": 3, "rate": 3}
# A direct call cannot retry, and must not wait for a worker while the driver has no subscription.
DIRECT = {name: n for name, n in TASKS.items() if name not in ("flaky", "report")} | {"lookup": 12}
WAYS = {"delay": 16, "burst": 6, "send_task": 4, "chain": 3, "group": 2, "chord": 2, "link": 2}
WAYS |= {"write": 1}
_REPEATS, _REMEMBERED = 0.5, 60


class Subject(NamedTuple):
    tenant: str
    user: str | None
    task: str
    doc: int

    @contextmanager
    def context(self):
        with tenant(self.tenant), user(self.user) if self.user else nullcontext():
            yield


class Workload:
    """One thread's share. Each step is about one tenant, whose docs every other tenant has too."""

    def __init__(self, tasks, history, seed):
        self._tasks, self._history, self._random = tasks, history, random.Random(seed)
        self._recent = deque(maxlen=_REMEMBERED)
        self.chords = []  # a callback's id, and the calls that stand for the values that it got

    def queue(self, subject=None):
        subject = subject or self._subject(TASKS)
        with subject.context():
            getattr(self, f"_{self._pick(WAYS)}")(subject)

    def call_directly(self, subject=None):
        subject = subject or self._subject(DIRECT)
        with subject.context(), self._tasks.journal.call("direct", *subject[2:]) as answer:
            answer(getattr(self._tasks, subject.task)(subject.doc))

    async def call_async(self):
        """A few equal calls at once, of a task or of a function that blocking callers share."""
        subject = self._subject(TASKS | {"lookup": sum(TASKS.values())})
        calls = [self._await(subject) for _ in range(self._random.randint(1, 4))]
        if subject.task == "lookup":
            calls.append(asyncio.to_thread(self.call_directly, subject))
        await asyncio.gather(*calls)

    def invalidate(self):
        """Between two calls that it covers: one may still run, and the other must not get that."""
        subject, cache = self._subject(TASKS), self._tasks.cache
        name, doc = subject.task, subject.doc
        while name in self._tasks.READS and self._random.random() < 0.8:
            name = self._random.choice(self._tasks.READS[name])
        task, forgotten = getattr(self._tasks, name), subject.user or "ann"
        tag = f"topic:{doc}" if name in self._tasks.READS else f"doc:{doc}"
        scope, action = self._random.choice(
            [
                *[({"task": name, "doc": doc}, lambda: task.invalidate(doc))] * 10,
                *[({"tag": tag}, lambda: cache.invalidate_tag(tag))] * 4,
                *[({"task": name}, lambda: cache.invalidate_task(task))] * 3,
                *[({"user": forgotten}, lambda: cache.forget_user(forgotten))] * 2,
                ({}, lambda: cache.purge(subject.tenant)),
            ]
        )
        self.queue(subject)
        time.sleep(self._random.uniform(0, 0.2))
        sent, returned = time.monotonic(), None
        with tenant(subject.tenant), suppress(CacheUnavailableError):
            action()
            returned = time.monotonic()
        self._history.invalidations.append(Invalidation(subject.tenant, sent, returned, **scope))
        self.queue(subject)

    def delay(self, subject):
        call = self._note("delay", subject)
        with subject.context():
            call.id = getattr(self._tasks, subject.task).delay(subject.doc).id
        return call

    _delay = delay

    async def _await(self, subject):
        is_function = subject.task == "lookup"
        function = self._tasks.alookup if is_function else getattr(self._tasks, subject.task).acall
        patience = self._random.uniform(0, 0.1) if self._random.random() < 0.15 else None
        await asyncio.sleep(self._random.uniform(0, 0.03))
        way = "async" if is_function else "acall"
        with subject.context(), self._tasks.journal.call(way, *subject[2:]) as answer:
            try:
                async with asyncio.timeout(patience):
                    answer(await function(subject.doc))
            except TimeoutError:
                answer(None, "CANCELLED" if patience is not None else "FAILURE")

    def _burst(self, subject):
        for _ in range(self._random.randint(2, 8)):
            self.delay(subject)
            time.sleep(self._random.uniform(0, 0.01))

    def _send_task(self, subject):
        task, id = getattr(self._tasks, subject.task), self._note("send_task", subject).id
        queue = getattr(task, "queue", None)
        self._tasks.app.send_task(task.name, [subject.doc], task_id=id, queue=queue)

    def _chain(self, subject):
        first = self._reliable(subject)
        subjects = [first, first._replace(task="step"), self._other(subject), subject]
        self._delay_twice(first, chain(self._steps("chain", subjects)))

    def _group(self, subject):
        group(self._steps("group", [subject] * 3 + [self._other(subject)])).delay()

    def _chord(self, subject):
        members = [self._reliable(subject)] * 3 + [self._other(subject)]
        callback = str(uuid4())
        calls = [self._note("callback", each, canvas=callback) for each in members]
        self.chords.append((callback, calls))
        header = self._steps("chord", members, callback)
        chord(header, self._tasks.echo.s().set(task_id=callback)).delay()

    def _link(self, subject):
        fails = subject.task not in RELIABLE
        subject = subject._replace(task="limited") if fails else subject
        then = self._random.choice([subject._replace(task="step"), self._other(subject)])
        first, second = self._steps("link", [subject, then])
        (first.link_error if fails else first.link)(second)
        self._delay_twice(subject, first)

    def _write(self, subject):
        """The step after a write must see it, although their chain was sent before."""
        canvas = str(uuid4())
        self.delay(subject)
        write = self._step("write", subject._replace(task="write"), canvas=canvas)
        then = self._step("write", subject, canvas=canvas, after=write.id)
        if self._random.random() < 0.7:
            chain(write, then).delay()
        else:
            write.kwargs["failures"] = 1
            write.on_error(then).delay()

    def _delay_twice(self, first, canvas):
        """A plain call goes ahead, so that the canvas is likely to begin as a follower."""
        self.delay(first)
        canvas.delay()

    def _steps(self, way, subjects, canvas=None):
        canvas = canvas or str(uuid4())
        return [self._step(way, each, canvas=canvas) for each in subjects]

    def _step(self, way, subject, **fields):
        id = self._note(way, subject, **fields).id
        return getattr(self._tasks, subject.task).si(subject.doc).set(task_id=id)

    def _note(self, way, subject, **fields):
        call = Call(str(uuid4()), way, *subject, time.monotonic(), **fields)
        self._history.calls.append(call)
        return call

    def _subject(self, tasks):
        """Often a recent one, at times for another user, so that calls meet entries of any age."""
        if self._recent and self._random.random() < _REPEATS:
            subject = self._random.choice(self._recent)
            is_other_user = self._random.random() < 0.2
            subject = subject._replace(user=self._pick(USERS)) if is_other_user else subject
        else:
            subject = Subject(*map(self._pick, (TENANTS, USERS, tasks, DOCS)))
        self._recent.append(subject)
        return subject

    def _reliable(self, subject):
        return subject if subject.task in RELIABLE else subject._replace(task="slow")

    def _other(self, subject):
        return subject._replace(task=self._pick(RELIABLE), doc=self._pick(DOCS))

    def _pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]
