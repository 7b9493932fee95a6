"""A task's default version: a digest of whatever a deploy can change about its answers."""

import sys
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from cache_middleware.core.errors import is_interruption, warn_once
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.keys import environment
from cache_middleware.keys.bytecode import Summary
from cache_middleware.keys.captured import Captured
from cache_middleware.keys.decorators import peel
from cache_middleware.keys.digests import short_digest
from cache_middleware.keys.lookups import looked_up
from cache_middleware.keys.modules import Module, Project
from cache_middleware.keys.reaches import Reach
from cache_middleware.keys.setters import Setters

_NEVER_OWN = frozenset({"celery", "cache_middleware", *sys.stdlib_module_names})
_MOST_NAMED = 8  # of the modules that a report of the version lists


class Version(NamedTuple):
    digest: str
    code: str  # the digest without the settings
    settings: dict[str, str]  # the digest of each variable's or setting's value, by name


def code_version(
    parts: Sequence[Callable[..., Any] | type],
    ignore_env: Collection[str] = (),
    *,
    only_held: bool = False,
) -> Version:
    """`parts` are the task's function, then its class and the functions of its policy.

    `ignore_env` holds names of variables and settings, or patterns such as "CI_*".
    `only_held` leaves out all but the parts' names and what they hold.
    """
    try:
        with _process.lock:
            code, settings = _process.read(parts, ignore_env, only_held)
    except Exception as error:
        if is_interruption(error):
            raise
        name = getattr(parts[0], "__qualname__", "a task")
        warn_once(
            f"The version of {name} cannot be worked out ({type(error).__name__}), so it shares "
            "no entries with other processes. Set version=."
        )
        code, settings = uuid4().hex, {}
    return Version(short_digest(code, settings), code, settings)


class _Process:
    """What all the tasks of a process share."""

    def __init__(self) -> None:
        self._forget()
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self.lock = threading.RLock()

    def read(
        self, parts: Sequence[Any], ignored: Collection[str], only_held: bool
    ) -> tuple[str, dict[str, str]]:
        if self._project.is_outdated():
            self._forget()
        home = self._project.running(getattr(peel(parts[0])[1], "__globals__", {}))
        root = home.root if home else Path.cwd()
        own = home.top if home and home.top not in _NEVER_OWN else None
        captured = Captured(self._project, root, with_credentials=True, with_code=not only_held)
        held = [*map(captured.describe, parts)]
        if only_held:
            return short_digest(held), {}
        reached = self._reach(root, captured.modules, own, captured.unfiled)
        wider, added = reached, set[Module]()
        while more := self._unimported(wider, own, ignored) - added:
            added |= more
            wider = self._reach(root, captured.modules | added, own, captured.unfiled)
        # Like a variable, such code may be in workers alone, and callers must still get hits.
        names = sorted(each.name for each in added)[:_MOST_NAMED]
        settings = wider.settings(ignored) | dict.fromkeys(names, short_digest(wider.digest))
        return short_digest(held, reached.digest), dict(sorted(settings.items()))

    def _reach(
        self, root: Path, roots: set[Module], own: str | None, unfiled: list[Summary]
    ) -> Reach:
        key = root, frozenset(roots), own, *(summary.digest for summary in unfiled)
        if key not in self._reaches:
            self._reaches[key] = Reach(self._project, root, frozenset(roots), own, unfiled)
        return self._reaches[key]

    def _unimported(self, code: Reach, own: str | None, ignored: Collection[str]) -> set[Module]:
        """The modules that bear on this code, although none of its imports leads to them."""
        if own not in self._setters:
            self._setters[own] = Setters(self._project, own)
        found = self._setters[own].of(code.modules, code.releases)
        found |= looked_up(self._project, code.modules, own)
        return {each for each in found if not environment.is_ignored(each.name, ignored)}

    def _forget(self) -> None:
        self._project = Project()
        self._reaches: dict[object, Reach] = {}
        self._setters: dict[str | None, Setters] = {}


_process = _Process()
