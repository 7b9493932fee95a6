"""A process's copies of what Redis holds, bounded together."""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from cache_middleware.core.forks import restart_after_fork


class LocalCopy(ABC):
    def __init__(self, name: Hashable, max_bytes: int) -> None:
        self.name, self.lock = name, threading.Lock()
        self.epoch = b""  # names what it is a copy of; while it is empty, the copy is not kept
        self.counted_bytes = 0

    @property
    @abstractmethod
    def footprint(self) -> int: ...


Copy = TypeVar("Copy", bound=LocalCopy)


class LocalCopies(Generic[Copy]):
    """Those used longest ago go when all exceed `max_bytes`."""

    def __init__(self, kind: type[Copy], max_bytes: int) -> None:
        self._kind, self.max_bytes = kind, max_bytes
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._lock = threading.Lock()
        self._copies: OrderedDict[Hashable, Copy] = OrderedDict()
        self.footprint = 0

    @contextmanager
    def hold(self, name: Hashable) -> Iterator[Copy]:
        """The copy of this name, for this thread alone."""
        with self._lock:
            if (copy := self._copies.get(name)) is None:
                copy = self._copies[name] = self._kind(name, self.max_bytes)
            self._copies.move_to_end(name)
        with copy.lock:
            try:
                yield copy
            finally:
                if copy.footprint != copy.counted_bytes or not copy.epoch:
                    self.account(copy)

    def account(self, copy: Copy) -> None:
        with self._lock:
            if self._copies.get(copy.name) is not copy:
                return
            self.footprint += copy.footprint - copy.counted_bytes
            copy.counted_bytes = copy.footprint
            if not copy.epoch or copy.footprint > self.max_bytes:
                self.footprint -= self._copies.pop(copy.name).counted_bytes
            while self.footprint > self.max_bytes:
                self.footprint -= self._copies.popitem(last=False)[1].counted_bytes
