"""A slow or faulty link in front of a server on loopback."""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass, field

from worker.local import LOOPBACK

_CHUNK = 64 * 1024
# Once a sender is this far ahead of its receiver, the proxy stops reading from it.
_WINDOW = 8 * 1024 * 1024


@dataclass
class Cut:
    pattern: bytes
    skip: int
    keep: int
    done: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """`with Proxy(server.port, latency=0.02) as proxy:`, then connect to `proxy.url`.

    `latency` is the seconds added to a round trip. `bandwidth` is bytes a second in each
    direction, which all connections share. Both may be changed at any time.
    """

    def __init__(self, port, *, latency=0.0, bandwidth=None):
        self.latency, self.bandwidth = latency, bandwidth
        self.connections = 0  # open now
        self.most_connections = 0  # open at once
        self.round_trips = 0  # how often a client has spoken first, or after a reply
        self.target = port
        self._cuts = []
        self._busy_until = {"up": 0.0, "down": 0.0}

    def __enter__(self):
        listening = threading.Event()

        def run():
            # Never uvloop, which reads from a new connection even if it has been paused.
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self._serve(listening))

        self._thread = threading.Thread(target=run, name="proxy", daemon=True)
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    @property
    def url(self):
        return self.database_url(0)

    def database_url(self, database):
        return f"redis://{LOOPBACK}:{self.port}/{database}"

    def cut_reply(self, pattern=b"", *, skip=0, keep=0):
        """Pass on the next request that holds `pattern`, and close its connection at the reply.

        A script's `sha` is a good pattern. The first `skip` such requests go unharmed, and the
        client gets the first `keep` bytes of the reply. Returns an event that is set at the cut.
        """
        cut = Cut(pattern.encode() if isinstance(pattern, str) else pattern, skip, keep)
        self._cuts.append(cut)
        return cut.done

    async def _serve(self, listening):
        self._loop, self._stopped, self._links = asyncio.get_running_loop(), asyncio.Event(), set()
        server = await self._loop.create_server(
            lambda: _Link(self).client, LOOPBACK, 0, backlog=4096
        )
        self.port = server.sockets[0].getsockname()[1]
        listening.set()
        await self._stopped.wait()
        server.close()
        for link in list(self._links):
            link.abort()

    def _take_cut(self, request):
        for cut in self._cuts:
            if cut.pattern in request:
                cut.skip -= 1
                if cut.skip < 0:
                    self._cuts.remove(cut)
                    return cut
        return None

    def _sent_at(self, direction, size):
        """When `size` more bytes will have left, behind those of the other connections."""
        start = max(self._loop.time(), self._busy_until[direction])
        self._busy_until[direction] = start + size / self.bandwidth
        return self._busy_until[direction]


class _Link:
    """A client's connection, and the proxy's own to the server."""

    def __init__(self, proxy):
        self.proxy, self.cut, self.is_answered = proxy, None, True
        self.client, self.server = _End(self, "up"), _End(self, "down")
        self.client.other, self.server.other = self.server, self.client

    def open(self):
        self.proxy._links.add(self)
        self.proxy.connections += 1
        self.proxy.most_connections = max(self.proxy.most_connections, self.proxy.connections)
        self.client.hold("connecting")
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        try:
            await self.proxy._loop.create_connection(
                lambda: self.server, LOOPBACK, self.proxy.target
            )
        except OSError:
            self.abort()
        else:
            self.client.release("connecting")

    def closed(self):
        self.proxy._links.discard(self)
        self.proxy.connections -= 1

    def abort(self):
        for end in (self.client, self.server):
            if end.transport:
                end.transport.abort()

    def request(self, data):
        self.proxy.round_trips += self.is_answered
        self.is_answered = False
        self.cut = self.cut or self.proxy._take_cut(data)
        self.client.forward(data)

    def reply(self, data):
        self.is_answered = True
        # After NOSCRIPT nothing has run yet, so the cut waits for the next reply.
        if self.cut is None or data.startswith(b"-NOSCRIPT"):
            self.server.forward(data)
        else:
            self.server.forward(data[: self.cut.keep])
            self.server.transport.close()
            self.cut.done.set()


class _End(asyncio.BufferedProtocol):
    """Reads from one socket, and writes to the other once each chunk is due."""

    _buffers = threading.local()

    def __init__(self, link, direction):
        self.link, self.proxy, self.direction = link, link.proxy, direction
        self.transport = self.other = None
        self._chunks, self._in_transit, self._holds = deque(), 0, set()

    def connection_made(self, transport):
        self.transport = transport
        if self.direction == "up":
            self.link.open()

    def get_buffer(self, _):
        if not hasattr(self._buffers, "view"):
            self._buffers.view = memoryview(bytearray(_CHUNK))
        return self._buffers.view

    def buffer_updated(self, size):
        receive = self.link.request if self.direction == "up" else self.link.reply
        receive(bytes(self._buffers.view[:size]))

    def connection_lost(self, _):
        if self.direction == "up":
            self.link.closed()
        self.forward(None)

    def pause_writing(self):
        self.other.hold("receiver")

    def resume_writing(self):
        self.other.release("receiver")

    def hold(self, reason):
        self._holds.add(reason)
        self.transport.pause_reading()

    def release(self, reason):
        if reason in self._holds:
            self._holds.remove(reason)
            if not self._holds:
                self.transport.resume_reading()

    def forward(self, data):
        """None stands for the end of the stream."""
        loop = self.proxy._loop
        sent_at = loop.time()
        if data and self.proxy.bandwidth:
            sent_at = self.proxy._sent_at(self.direction, len(data))
            self.hold("bandwidth")
            # A little early, or the timer's lateness would leave the link idle.
            loop.call_at(sent_at - 0.005, self.release, "bandwidth")
        self._chunks.append((sent_at + self.proxy.latency / 2, data))
        self._in_transit += len(data or b"")
        if self._in_transit > _WINDOW:
            self.hold("window")
        if len(self._chunks) == 1:
            self._deliver()

    def _deliver(self):
        loop, receiver = self.proxy._loop, self.other.transport
        while self._chunks and self._chunks[0][0] <= loop.time():
            _, data = self._chunks.popleft()
            self._in_transit -= len(data or b"")
            if receiver is None or receiver.is_closing():
                continue
            if data is None:
                receiver.close()
            else:
                receiver.write(data)
        if self._in_transit <= _WINDOW:
            self.release("window")
        if self._chunks:
            loop.call_at(self._chunks[0][0], self._deliver)
