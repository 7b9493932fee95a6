"""Attributes that are built on first use, and only once."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from cache_middleware.core.forks import restart_after_fork

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: N801
    """Since Python 3.12, that of functools gives each thread in a race an object of its own."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self._building = threading.RLock()

    if not TYPE_CHECKING:  # type checkers keep the overloads of the base

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            with self._building:
                if self.attrname not in vars(instance):
                    vars(instance)[self.attrname] = self.func(instance)
                return vars(instance)[self.attrname]
