"""One blocking round trip: commands go out together, and their replies come back in order."""

from collections.abc import Sequence
from typing import Any

import hiredis
from redis.exceptions import NoScriptError

from cache_middleware.store.connections import CUT, Pool
from cache_middleware.store.scripts import Facts, Script

# An EVALSHA has its `Script` in place of the SHA, which depends on the server that it goes to.
Command = tuple[Any, ...]

_MOST_LOADS = 3


class Exchange:
    """Holds a connection until the end of its `with` block.

    Commands whose replies are cut are sent once more, on a new connection. So every command must
    be safe to run twice.
    """

    def __init__(self, pool: Pool, *, first: bool = False) -> None:
        self._pool = pool
        self._connection = pool.take(first=first)
        self._commands: list[Command] = []
        self._sent: list[bytes] = []
        self._replies: list[Any] = []

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, *_: object) -> None:
        if len(self._replies) < len(self._sent):
            self._connection.disconnect()
        self._pool.give_back(self._connection)

    def send(self, commands: Sequence[Command]) -> None:
        status = self._pool.status
        if status.is_old and not self._commands:
            self._read_status_for(commands)
        self._commands += commands
        self._send([pack(command, status.facts) for command in commands])

    def replies(self) -> list[Any]:
        """An error from the server is one of the replies."""
        replies = self._receive()
        for _ in range(_MOST_LOADS):
            if NoScriptError not in map(type, replies):
                break
            self._load_scripts(replies)
        return replies

    def ask_packed(self, packed: list[bytes]) -> list[Any]:
        self._send(packed)
        return self._receive()

    def read_status(self, key: str) -> Facts:
        self._pool.status.read(self._ask, key)
        return self._pool.status.facts

    def _read_status_for(self, commands: Sequence[Command]) -> Facts:
        keys = (each[3] for each in commands if each[0] == "EVALSHA" and each[1].needs_facts)
        return self.read_status(key) if (key := next(keys, None)) else Facts()

    def _load_scripts(self, replies: list[Any]) -> None:
        """Repeat the scripts that the server lacked, and the plain commands around them."""
        again = {
            index: command
            for index, command in enumerate(self._commands)
            if command[0] != "EVALSHA" or isinstance(replies[index], NoScriptError)
        }
        facts = self._read_status_for(list(again.values()))
        by_sha = [pack(command, facts) for command in again.values()]
        with_sources, loaded = by_sha.copy(), set()
        for position, command in enumerate(again.values()):
            if command[0] == "EVALSHA" and command[1] not in loaded:
                loaded.add(command[1])
                source = command[1].compiled(facts).source
                with_sources[position] = pack(("EVAL", source, *command[2:]), facts)
        # A new connection may lead to another server, which must not get this one's facts.
        self._send(with_sources, to_resend=by_sha)
        for index, reply in zip(again, self._receive(), strict=True):
            replies[index] = reply

    def _ask(self, *commands: Command) -> list[Any]:
        return self.ask_packed([hiredis.pack_command(command) for command in commands])

    def _send(self, packed: list[bytes], to_resend: list[bytes] | None = None) -> None:
        self._sent += to_resend or packed
        try:
            self._connection.send(b"".join(packed))
        except CUT:
            self._resend()

    def _receive(self) -> list[Any]:
        try:
            self._read()
        except CUT:
            self._resend()
            self._read()
        replies, self._sent, self._replies = self._replies, [], []
        return replies

    def _read(self) -> None:
        while len(self._replies) < len(self._sent):
            self._replies.append(self._connection.read())

    def _resend(self) -> None:
        self._connection.connect(self._pool.generation)
        self._connection.send(b"".join(self._sent[len(self._replies) :]))


def pack(command: Command, facts: Facts) -> bytes:
    if command[0] == "EVALSHA":
        script: Script = command[1]
        command = ("EVALSHA", script.compiled(facts).sha, *command[2:])
    packed: bytes = hiredis.pack_command(command)
    return packed


def ask(pool: Pool, *commands: Command) -> list[Any]:
    with Exchange(pool) as exchange:
        exchange.send(commands)
        return exchange.replies()
