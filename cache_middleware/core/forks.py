"""A child process inherits sockets and locks, but no threads. Whatever holds them starts anew."""

import os
from typing import Protocol
from weakref import WeakSet


class Restartable(Protocol):
    def start_anew(self) -> None: ...


_restartables: WeakSet[Restartable] = WeakSet()


def restart_after_fork(restartable: Restartable) -> None:
    _restartables.add(restartable)


def _restart_all() -> None:
    for restartable in list(_restartables):
        restartable.start_anew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
