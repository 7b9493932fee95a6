"""Spreads a crowd of awaited calls over the turns of an event loop.

A loop runs all that is ready before it looks at its sockets and timers again. A thousand calls
that start or wake together would keep it from everything else, however short each one is.
"""

import asyncio
import threading
from collections import deque

_STEPS_PER_TURN = 16


class _Turns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.left = _STEPS_PER_TURN
        self.waiting: deque[asyncio.Future[None]] = deque()

    def spend(self) -> None:
        self.left -= 1
        if not self.left:
            self.loop.call_soon(self._begin_next)

    def resume(self, step: "asyncio.Future[None]") -> None:
        if not self.left:
            self.waiting.append(step)
        elif not step.done():
            step.set_result(None)
            self.spend()

    def _begin_next(self) -> None:
        self.left = _STEPS_PER_TURN
        while self.waiting and self.left:
            self.resume(self.waiting.popleft())


class _ThisThread(threading.local):
    turns: _Turns | None = None


_this_thread = _ThisThread()


def _turns() -> _Turns:
    loop, turns = asyncio.get_running_loop(), _this_thread.turns
    if turns is None or turns.loop is not loop:
        turns = _this_thread.turns = _Turns(loop)
    return turns


async def take_turn() -> None:
    """Return at once, unless this turn of the loop has had its share of steps."""
    if (turns := _turns()).left:
        turns.spend()
    else:
        turns.waiting.append(step := turns.loop.create_future())
        await step


def resume_in_turn(step: "asyncio.Future[None]") -> None:
    """Set a future once there is room for the step that awaits it."""
    _turns().resume(step)
