"""One blocking round trip: commands go out together, and their replies come back in order."""

from collections.abc import Sequence
from typing import Any

import hiredis

from cache_middleware.store.connections import CUT, Pool

Command = tuple[Any, ...]


class Exchange:
    """Holds a connection until the end of its `with` block.

    Commands whose replies are cut are sent once more, on a new connection. So every command must
    be safe to run twice.
    """

    def __init__(self, pool: Pool, *, first: bool = False) -> None:
        self._pool = pool
        self._connection = pool.take(first=first)
        self._sent: list[bytes] = []
        self._replies: list[Any] = []

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, *_: object) -> None:
        if len(self._replies) < len(self._sent):
            self._connection.disconnect()
        self._pool.give_back(self._connection)

    def send(self, commands: Sequence[Command]) -> None:
        packed = [hiredis.pack_command(command) for command in commands]
        self._sent += packed
        try:
            self._connection.send(b"".join(packed))
        except CUT:
            self._resend()

    def replies(self) -> list[Any]:
        """An error from the server is one of the replies."""
        try:
            return self._read()
        except CUT:
            self._resend()
            return self._read()

    def _read(self) -> list[Any]:
        while len(self._replies) < len(self._sent):
            self._replies.append(self._connection.read())
        return self._replies

    def _resend(self) -> None:
        self._connection.connect(self._pool.generation)
        self._connection.send(b"".join(self._sent[len(self._replies) :]))


def ask(pool: Pool, *commands: Command) -> list[Any]:
    with Exchange(pool) as exchange:
        exchange.send(commands)
        return exchange.replies()
