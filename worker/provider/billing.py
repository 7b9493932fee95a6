"""The provider's prefix cache, and what each request is charged."""

import hashlib
import time
from dataclasses import dataclass, field

from worker.provider.prompt import Prompt, count_tokens

MIN_CACHED_TOKENS = 1024
_LOOK_BACK_BLOCKS = 20
_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43200}


@dataclass
class Bill:
    input: int  # every token of the prompt, read and written ones included
    read: int = 0
    written_by_lifetime: dict[str, int] = field(default_factory=dict)
    output: int = 0

    @property
    def written(self) -> int:
        return sum(self.written_by_lifetime.values())

    @property
    def uncached(self) -> int:
        return self.input - self.read - self.written


class PrefixCache:
    def __init__(self) -> None:
        self._expiry: dict[bytes, float] = {}

    def charge(self, prompt: Prompt) -> tuple[Bill, dict[bytes, int]]:
        """Bill a request, and name the entries to publish once its response starts."""
        digests, tokens = _prefixes(prompt)
        points = prompt.points
        if prompt.caches_every_prefix:
            points = [(end, "5m") for end in range(len(digests))]
        points = [point for point in points if tokens[point[0]] >= MIN_CACHED_TOKENS]

        now = time.monotonic()
        readable = (
            tokens[end]
            for point, _ in points
            for end in range(max(point - _LOOK_BACK_BLOCKS, 0), point + 1)
            if self._expiry.get(digests[end], 0) > now
        )
        bill = Bill(input=tokens[-1], read=max(readable, default=0))
        for end, lifetime in [] if prompt.caches_every_prefix else points:
            if (fresh := tokens[end] - bill.read - bill.written) > 0:
                written = bill.written_by_lifetime
                written[lifetime] = written.get(lifetime, 0) + fresh
        return bill, {digests[end]: _SECONDS[lifetime] for end, lifetime in points}

    def publish(self, entries: dict[bytes, int]) -> None:
        now = time.monotonic()
        self._expiry.update({digest: now + seconds for digest, seconds in entries.items()})


def _prefixes(prompt: Prompt) -> tuple[list[bytes], list[int]]:
    """The digest and the size of the first 0, 1, 2... blocks."""
    # Another routing key lands on another machine, which has a cache of its own.
    running = hashlib.sha256(repr((prompt.model, prompt.routing_key)).encode())
    digests, tokens = [running.digest()], [0]
    for block in prompt.blocks:
        running.update(block.encode())
        digests.append(running.digest())
        tokens.append(tokens[-1] + count_tokens(block))
    return digests, tokens
