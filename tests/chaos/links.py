"""The proxies in front of the cache server and of parking: slow in spells, and cutting replies."""

import random
import time

LATENCY, BANDWIDTH = 0.02, 1_000_000
_SPELL = 4  # seconds, on average


class Links:
    def __init__(self, cache, parking, history, seed):
        self._cache, self._parking, self._history = cache, parking, history
        self._random, self._spell_ends = random.Random(seed), 0
        self._cuts = {}

    def vary(self):
        """A slow link is no fault: equal calls must still share their runs."""
        if time.monotonic() > self._spell_ends:
            self._spell_ends = time.monotonic() + self._random.uniform(0, 2 * _SPELL)
            self.set_slow(not self._cache.latency)

    def set_slow(self, is_slow):
        for proxy in (self._cache, self._parking):
            proxy.latency, proxy.bandwidth = (LATENCY, BANDWIDTH) if is_slow else (0, None)

    def cut_replies(self):
        """The server runs the command, and its client never hears. A pattern picks the script."""
        for proxy, pattern, most_skipped in [
            (self._cache, b"", 300),
            (self._cache, b"patience", 100),  # a lookup that may lead
            (self._cache, b"linger", 40),  # the end of a flight
            (self._parking, b"receipt_for", 15),  # parking
            (self._parking, b"flights", 100),  # answering followers, or queueing them again
        ]:
            cut = self._cuts.get(pattern)
            if cut is None or cut.is_set():
                self._history.cut_replies += cut is not None
                skip = self._random.randint(1, most_skipped)
                self._cuts[pattern] = proxy.cut_reply(pattern, skip=skip)
