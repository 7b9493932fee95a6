"""Which server is a Sentinel group's primary, and whether every process agrees on it yet.

A planned failover breaks no connection, and the old primary goes on answering for about ten
seconds. Two rules keep an invalidation from being lost or overlooked in that time:

- A process uses a primary for at most TRUSTED_FOR after half of the Sentinels named it.
- An invalidation counts only if more than half had named one primary for TRUSTED_FOR before it
  began, and still do after it ended. Nobody can have used another server in between.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from redis import exceptions

from cache_middleware.store.address import Address, Node
from cache_middleware.store.connections import Pool
from cache_middleware.store.exchange import ask

TRUSTED_FOR = 1.0


class _Vote(NamedTuple):
    primary: Node
    asked_at: float
    named_since: float  # at the latest
    is_failing_over: bool


class Sentinels:
    def __init__(self, address: Address, timeout: float) -> None:
        self.pools = [Pool(options) for options in address.sentinel_options(timeout)]
        self._name = address.master_name
        self._last_problem = ""

    def primary(self) -> tuple[Node, float]:
        """The primary, and until when it may be used, by `time.monotonic`."""
        needed, tally = (len(self.pools) + 1) // 2, defaultdict(list)
        for vote in self._votes():
            tally[vote.primary].append(vote)
            if len(agreeing := tally[vote.primary]) >= needed:
                return vote.primary, agreeing[0].asked_at + TRUSTED_FOR
        raise self._too_few(needed)

    def had_one_primary_since(self, moment: float) -> bool:
        """Whether every process has used one and the same server, from `moment` until now."""
        needed, answers, settled = len(self.pools) // 2 + 1, 0, []
        for vote in self._votes():
            answers += 1
            if vote.named_since < moment - TRUSTED_FOR and not vote.is_failing_over:
                settled.append(vote.primary)
                if settled.count(vote.primary) >= needed:
                    return True
        if answers < needed:
            raise self._too_few(needed)
        return False

    def _votes(self) -> Iterator[_Vote]:
        self._last_problem = "they disagree"
        for pool in self.pools:
            try:
                vote = self._vote(pool)
            except (exceptions.RedisError, OSError) as error:
                self._last_problem = f"{type(error).__name__}: {error}"
                self.pools = [*(other for other in self.pools if other is not pool), pool]
            else:
                yield vote

    def _vote(self, pool: Pool) -> _Vote:
        asked_at = time.monotonic()
        [groups] = ask(pool, ("SENTINEL", "MASTERS"))
        if isinstance(groups, Exception):
            raise groups
        for fields in groups:
            state: dict[bytes, Any] = dict(zip(fields[::2], fields[1::2], strict=True))
            if state[b"name"].decode() == self._name:
                # A Sentinel restarts this clock when it switches to another primary.
                named_since = time.monotonic() - int(state[b"role-reported-time"]) / 1000
                primary = Node(state[b"ip"].decode(), int(state[b"port"]))
                return _Vote(primary, asked_at, named_since, b"failover" in state[b"flags"])
        raise exceptions.ResponseError("no such master_name")

    def _too_few(self, needed: int) -> Exception:
        return exceptions.ConnectionError(
            f"fewer than {needed} of {len(self.pools)} Sentinels name a primary for "
            f"{self._name!r} ({self._last_problem})"
        )
