"""Awaited commands, pipelined on one connection for each event loop."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from cache_middleware.store.connections import CUT, Connection, Pool, timed_out

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _Request(NamedTuple):
    packed: bytes
    reply: "asyncio.Future[Any]"
    was_cut: bool = False


class Channel:
    """Borrows from the pool only while a reply is due, so an idle or closed loop holds nothing.

    `borrow(new)` takes a connection in a thread, for when none is ready.
    """

    def __init__(self, pool: Pool, borrow: Callable[[bool], "asyncio.Future[Connection]"]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool, self._borrow = pool, borrow
        self._connection: Connection | None = None
        self._borrowing: asyncio.Future[Connection] | None = None
        self._unsent: list[_Request] = []
        self._sent: deque[_Request] = deque()
        self._unwritten = bytearray()
        self._callers = 0
        self._last_progress = 0.0
        self._is_watched = self._is_writing = False

    async def ask(self, packed: bytes) -> Any:
        """The reply, or the error that took its place. As in Exchange, a cut means a resend."""
        reply = self._loop.create_future()
        self._unsent.append(_Request(packed, reply))
        self._callers += 1
        try:
            if len(self._unsent) == 1:
                if self._sent:  # others may follow in this turn of the loop, and share the write
                    self._loop.call_soon(self._flush)
                else:
                    self._flush()
            return await reply
        finally:
            self._callers -= 1
            if not self._callers and (self._sent or self._unsent):
                # All were cancelled, and the loop may never run again to read their replies.
                self._abandon()

    def _flush(self) -> None:
        if not self._unsent or self._borrowing:
            return
        if self._connection is None:
            if connection := self._pool.take_if_ready():
                self._attach(connection)
            else:
                self._start_borrowing(new=False)
        elif not self._pool.waiters and self._connection.generation == self._pool.generation:
            self._send()
        # Otherwise the connection goes back once its replies are in, and we borrow again.

    def _start_borrowing(self, *, new: bool) -> None:
        self._borrowing = self._borrow(new)
        self._borrowing.add_done_callback(self._borrowed)

    def _borrowed(self, borrowing: "asyncio.Future[Connection]") -> None:
        self._borrowing = None
        if error := borrowing.exception():
            _fail(self._abandon(), error)
        elif self._unsent:
            self._attach(borrowing.result())
        else:
            self._pool.give_back(borrowing.result())

    def _attach(self, connection: Connection) -> None:
        self._connection, self._fd = connection, connection.socket.fileno()
        connection.socket.setblocking(False)
        self._send()
        if self._connection:  # after the write, while the server is at work
            self._loop.add_reader(self._fd, self._read)
            self._last_progress = self._loop.time()
            if not self._is_watched:
                self._is_watched = True
                self._loop.call_later(self._pool.timeout, self._watch)

    def _send(self) -> None:
        for request in self._unsent:
            self._unwritten += request.packed
        self._sent += self._unsent
        self._unsent.clear()
        self._write()

    def _write(self) -> None:
        assert self._connection
        try:
            while self._unwritten:
                del self._unwritten[: self._connection.socket.send(self._unwritten)]
        except _NOT_READY:
            self._is_writing = True
            self._loop.add_writer(self._fd, self._write)
        except OSError as error:
            self._broke(error)
        else:
            self._stop_writing()

    def _stop_writing(self) -> None:
        if self._is_writing:
            self._is_writing = False
            self._loop.remove_writer(self._fd)

    def _read(self) -> None:
        connection, sent = self._connection, self._sent
        assert connection
        try:
            connection.receive()
            while sent and (reply := connection.next_reply()) is not False:
                if not (awaited := sent.popleft().reply).done():
                    awaited.set_result(reply)
        except _NOT_READY:
            return
        except Exception as error:
            self._broke(error)
            return
        if sent:
            self._last_progress = self._loop.time()
        else:
            self._pool.give_back(self._detach(connection))
            self._flush()

    def _watch(self) -> None:
        """One timer serves all requests, and is never cancelled: that would cost every hit."""
        if self._sent and self._time_left() <= 0:
            self._read()  # the loop may have been too busy to notice a reply
        if self._sent and self._time_left() <= 0:
            self._broke(timed_out(self._pool.name))
        self._is_watched = bool(self._sent)
        if self._is_watched:
            self._loop.call_later(self._time_left(), self._watch)

    def _time_left(self) -> float:
        return self._last_progress + self._pool.timeout - self._loop.time()

    def _broke(self, error: BaseException) -> None:
        for request in self._abandon():
            if isinstance(error, CUT) and not request.was_cut and not request.reply.done():
                self._unsent.append(request._replace(was_cut=True))
            else:
                _fail([request], error)
        if self._unsent:
            self._start_borrowing(new=True)

    def _abandon(self) -> list[_Request]:
        requests = [*self._sent, *self._unsent]
        self._sent.clear()
        self._unsent.clear()
        self._unwritten.clear()
        if connection := self._connection:
            self._detach(connection).disconnect()
            self._pool.give_back(connection)
        return requests

    def _detach(self, connection: Connection) -> Connection:
        self._stop_writing()
        self._loop.remove_reader(self._fd)
        self._connection = None
        return connection


def _fail(requests: list[_Request], error: BaseException) -> None:
    for request in requests:
        if not request.reply.done():
            request.reply.set_result(error)
