"""A bounded pool of connections to one server.

redis-py connects and authenticates each socket. Commands then go straight to that socket, because
its client's layers cost more than a round trip on a local network.
"""

import os
import socket
import ssl
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import hiredis
from redis import ConnectionPool, Redis, exceptions
from redis.connection import DefaultParser

from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.store.status import Status

DEFAULT_SIZE = 50
READ_SIZE = 64 * 1024
LONGEST_WAIT = 30  # seconds, for a free connection

# A reply cannot come before the request has crossed the link, of which we see only the start: the
# operating system takes in megabytes at once. So a wait is longer by what those bytes may need.
_MOST_BUFFERED = 8 * 1024 * 1024
_SLOWEST_LINK = 500_000  # bytes a second

# The connection broke, and the server may or may not have run what it was sent.
CUT = (exceptions.ConnectionError, ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)

# Older versions of redis-py know these only in their Cluster client.
_CLUSTER_ERRORS = {
    "ASK": exceptions.AskError,
    "CLUSTERDOWN": exceptions.ClusterDownError,
    "MASTERDOWN": exceptions.MasterDownError,
    "MOVED": exceptions.MovedError,
    "TRYAGAIN": exceptions.TryAgainError,
}
_parse_error: Any = DefaultParser.parse_error


def _error_of(reply: str) -> Any:
    code, _, text = reply.partition(" ")
    kind = _CLUSTER_ERRORS.get(code)
    return kind(text) if kind else _parse_error(reply)


def timed_out(server: str) -> Exception:
    return exceptions.TimeoutError(f"Timeout reading from {server}")


class Connection:
    """One place in a pool. It has a socket once it is connected."""

    def __init__(self, pool: "Pool") -> None:
        self._pool = pool.reference
        self._template = pool.template
        self.timeout, self.name = pool.timeout, pool.name
        self.generation = -1
        self.link: Any = None  # redis-py's connection

    def __del__(self) -> None:
        """A borrower can vanish, as with a time limit or a closed loop. Its place is not lost."""
        if (pool := self._pool()) and pool.pid == os.getpid():
            self.disconnect()
            pool.give_back(Connection(pool))

    def connect(self, generation: int) -> None:
        self.disconnect()
        try:
            link = self._template.connection_class(**self._template.connection_kwargs)
            link.connect()
        except Exception as error:
            if isinstance(error, exceptions.RedisError | OSError) or is_interruption(error):
                raise
            # From a credential provider, say. Its text might hold a secret.
            raise exceptions.ConnectionError(f"connecting raised {type(error).__name__}") from error
        self.socket: socket.socket = link._sock
        self.reader = hiredis.Reader(protocolError=exceptions.InvalidResponse, replyError=_error_of)
        self.link, self.generation = link, generation

    def disconnect(self) -> None:
        link, self.link = self.link, None
        if link:
            link.disconnect()

    def send(self, data: bytes) -> None:
        """Each wait is for progress, so a value of any size has time."""
        if len(data) <= READ_SIZE:
            self.socket.sendall(data)
            return
        self.socket.settimeout(self.timeout + min(len(data), _MOST_BUFFERED) / _SLOWEST_LINK)
        view = memoryview(data)
        while view:
            view = view[self.socket.send(view) :]

    def read(self) -> Any:
        """The next reply. An error from the server is returned, not raised."""
        while (reply := self.next_reply()) is False:
            try:
                self.receive()
            except TimeoutError:
                # A gevent hub that was kept busy fires the timer although the reply has come.
                self._receive_at_once()
        return reply

    def _receive_at_once(self) -> None:
        self.socket.settimeout(0.01)
        try:
            self.receive()
        except TimeoutError:
            raise timed_out(self.name) from None
        self.socket.settimeout(self.timeout)

    def receive(self) -> None:
        if not (data := self.socket.recv(READ_SIZE)):
            raise exceptions.ConnectionError(f"{self.name} closed the connection")
        self.reader.feed(data)

    def next_reply(self) -> Any:
        """False until one has been received in full."""
        reply = self.reader.gets()
        if isinstance(reply, exceptions.ConnectionError):  # such as a login that has expired
            raise reply
        return reply


class Pool:
    """Borrowers are served in order, and wait at most LONGEST_WAIT. None of that is an outage."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.template = Redis(**options).connection_pool
        self.timeout: float = options["socket_timeout"]
        self.name = options.get("unix_socket_path") or "{host}:{port}".format(**options)
        self.pid = os.getpid()
        # Held here too: the garbage collector clears a weak reference that only garbage holds.
        self.reference = weakref.ref(self)
        self.generation = 0
        self.status = Status()
        self.waiters: deque[Future[Connection]] = deque()
        self._size = self._unused = options.get("max_connections") or DEFAULT_SIZE
        self._idle: deque[Connection] = deque()  # those with a socket are on the right
        self._lock = threading.RLock()  # the garbage collector may give back at any moment

    @property
    def has_spare(self) -> bool:
        return bool(self._idle or self._unused)

    def take(self, *, first: bool = False, new: bool = False) -> Connection:
        """With `first`, go ahead of those who wait. With `new`, reuse no socket."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._add_or_wait(first)
        if new or not connection.link:
            try:
                connection.connect(self.generation)
            except BaseException:
                self.give_back(connection)
                raise
        return connection

    def take_if_ready(self) -> Connection | None:
        """Never waits or connects."""
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        if connection.link:
            return connection
        self.give_back(connection)
        return None

    def give_back(self, connection: Connection) -> None:
        """Disconnect it first, unless every reply has been read."""
        if connection.generation != self.generation:
            connection.disconnect()
        elif connection.link and connection.socket.gettimeout() != self.timeout:
            connection.socket.settimeout(self.timeout)
        with self._lock:
            while self.waiters:
                if (waiter := self.waiters.popleft()).set_running_or_notify_cancel():
                    waiter.set_result(connection)
                    return
            if connection.link:
                self._idle.append(connection)
            else:
                self._idle.appendleft(connection)

    def reset(self, cause: str) -> None:
        """Close every socket, now or when it comes back, and send away those who wait."""
        with self._lock:
            self.generation += 1
            waiters, self.waiters = self.waiters, deque()
            idle, self._idle = self._idle, deque()
            for waiter in waiters:
                if waiter.set_running_or_notify_cancel():
                    waiter.set_exception(CacheUnavailableError(cause))
            with suppress(IndexError):  # `take` pops without the lock
                while True:
                    self.give_back(idle.pop())

    def client(self) -> Redis:
        """A redis-py client that borrows its connections here."""
        return Redis(connection_pool=_Lender(self))

    def _add_or_wait(self, first: bool) -> Connection:
        waiter: Future[Connection] = Future()
        with self._lock:
            with suppress(IndexError):
                return self._idle.pop()
            if self._unused:
                self._unused -= 1
                return Connection(self)
            self.waiters.insert(0 if first else len(self.waiters), waiter)
        try:
            return waiter.result(LONGEST_WAIT)
        except TimeoutError:
            raise CacheUnavailableError(
                f"all {self._size} connections stayed busy for {LONGEST_WAIT} s: "
                "raise max_connections in the URL"
            ) from None
        finally:
            waiter.cancel()


class _Lender(ConnectionPool):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.template.connection_class, **pool.template.connection_kwargs)
        self._pool = pool
        self._lent: dict[Any, Connection] = {}

    def get_connection(self, *_: Any, **__: Any) -> Any:
        connection = self._pool.take()
        try:
            connection.link.can_read()
        except exceptions.ConnectionError:  # the server closed it while it was idle
            connection.disconnect()
            self._pool.give_back(connection)
            connection = self._pool.take(first=True, new=True)
        self._lent[connection.link] = connection
        return connection.link

    def release(self, link: Any) -> None:
        connection = self._lent.pop(link)
        if link._sock is not connection.socket:  # redis-py met an error and let the socket go
            connection.disconnect()
        self._pool.give_back(connection)
