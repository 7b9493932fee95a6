"""Awaited commands, pipelined on one connection for each event loop."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, NamedTuple

from cache_middleware.store.breaker import Breaker
from cache_middleware.store.connections import CUT, Connection, Pool, timed_out

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

# Gets the reply to a caller that has been cancelled, in any thread. It must not block.
LateReply = Callable[[Any], object]


class _Request(NamedTuple):
    packed: bytes
    reply: "asyncio.Future[Any]"
    if_cancelled: LateReply
    was_cut: bool = False

    def answer(self, reply: Any) -> None:
        if self.reply.cancelled():
            self.answer_late(reply)
        else:
            self.reply.set_result(reply)

    def answer_late(self, reply: Any) -> None:
        if not isinstance(reply, Exception):
            self.if_cancelled(reply)


class Channel:
    """Borrows from the pool only while a reply is due, so an idle or closed loop holds nothing."""

    def __init__(self, pool: Pool, breaker: Breaker, threads: Executor) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool, self._breaker, self._threads = pool, breaker, threads
        self._connection: Connection | None = None
        self._borrowing: asyncio.Future[Connection] | None = None
        self._unsent: list[_Request] = []
        self._sent: deque[_Request] = deque()
        self._unwritten = bytearray()
        self._callers = 0
        self._last_progress = 0.0
        self._is_watched = self._is_writing = False

    async def ask(self, packed: bytes, if_cancelled: LateReply) -> Any:
        """The reply, or the error that took its place. As in Exchange, a cut means a resend."""
        reply = self._loop.create_future()
        self._unsent.append(request := _Request(packed, reply, if_cancelled))
        self._callers += 1
        try:
            if len(self._unsent) == 1:
                if self._sent:  # others may follow in this turn of the loop, and share the write
                    self._loop.call_soon(self._flush)
                else:
                    self._flush()
            return await reply
        except asyncio.CancelledError:
            if not reply.cancelled():
                request.answer_late(reply.result())
            if self._callers == 1 and self._connection and self._sent:
                self._leave_to_thread(self._connection)
            raise
        finally:
            self._callers -= 1
            if not self._callers and (self._sent or self._unsent):
                self._abandon()

    def _leave_to_thread(self, connection: Connection) -> None:
        """Every caller has been cancelled, and the loop may never run again to read the replies."""
        pool, unwritten, sent = self._pool, bytes(self._unwritten), list(self._sent)
        self._detach(connection).socket.settimeout(pool.timeout)
        self._abandon()

        def read_replies() -> None:
            with suppress(Exception):
                connection.send(unwritten)
                while sent:
                    sent[0].answer_late(connection.read())
                    del sent[0]
            if sent:
                connection.disconnect()
            pool.give_back(connection)

        self._threads.submit(read_replies)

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
        def borrow() -> Connection:
            self._breaker.check()
            return self._pool.take(new=new)

        self._borrowing = self._loop.run_in_executor(self._threads, borrow)
        self._borrowing.add_done_callback(self._borrowed)

    def _borrowed(self, borrowing: "asyncio.Future[Connection]") -> None:
        self._borrowing = None
        if error := borrowing.exception():
            for request in self._abandon():
                request.answer(error)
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

    def _send(self) -> None:
        if not self._sent:
            self._last_progress = self._loop.time()
            if not self._is_watched:
                self._is_watched = True
                self._loop.call_later(self._pool.timeout, self._watch)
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
                sent.popleft().answer(reply)
        except _NOT_READY:
            return
        except Exception as error:
            self._broke(error)
            return
        if sent:
            self._last_progress = self._loop.time()
        elif self._pool.has_spare:
            # After the callers' next step, which then need not wait for it and may ask again.
            # That step might instead block on the pool, so the last connection goes back now.
            self._loop.call_soon(self._give_back)
        else:
            self._give_back()

    def _give_back(self) -> None:
        if self._connection and not self._sent:
            self._pool.give_back(self._detach(self._connection))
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
            if isinstance(error, CUT) and not request.was_cut:
                self._unsent.append(request._replace(was_cut=True))
            else:
                request.answer(error)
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
