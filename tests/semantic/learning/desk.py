"""A cached function that learns, and a view of what it has logged."""

import random
import threading

from cache_middleware import Semantic
from cache_middleware.semantic.learning.reports import read_learning
from tests.semantic.topics import about, questions, topic_of
from tests.semantic.words import WORDS

LESSONS = 200


class Desk:
    """A cached function that routes questions, and what its body has seen."""

    def __init__(self, cache, **options):
        self.cache, self.runs, self.answer = cache, [], topic_of
        self._rng = random.Random(1)
        self.policy = Semantic(
            "question", **{"embedder": WORDS, "max_error": 0.05, "version": 1} | options
        )

        def route(question, queue="main"):
            self.runs.append(question)
            return self.answer(question)

        self.route = cache.cached(self.policy)(route)

    def teach(self, calls=LESSONS, seed=0):
        for question in questions(calls, seed):
            self.route(question)
            self.settle()
        return self

    def settle(self):
        for thread in threading.enumerate():
            if thread.name == "cache-same-answer":
                thread.join(30)
                assert not thread.is_alive()

    def new(self, topic="billing"):
        return about(topic, self._rng)

    def served(self, topic="billing"):
        """A new question that would get a learned hit."""
        fresh = (self.new(topic) for _ in range(50))
        return next(each for each in fresh if "learned:" in self.route.explain(each).reason)

    def runs_body(self, question, **others):
        before = len(self.runs)
        self.route(question, **others)
        self.settle()
        return len(self.runs) > before

    @property
    def report(self):
        [report] = read_learning(self.cache.store, [self.cache.store.keyspace.of("acme")])
        return report


def logged_rows(client, *, of_evidence):
    logs = [client.hgetall(key) for key in client.scan_iter("*:v:learning*", _type="hash")]
    logs = [log for log in logs if (b"suspicion" in log) == of_evidence]
    return [row for log in logs for at, row in log.items() if at.isdigit()]


def same_topic(a, b):
    return a.split(":")[0] == b.split(":")[0]
