"""A task's default version: a digest of whatever a deploy can change about its answers."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from cache_middleware.core.errors import is_interruption, warn_once
from cache_middleware.core.forks import restart_after_fork
from cache_middleware.keys import environment
from cache_middleware.keys.bytecode import Summary
from cache_middleware.keys.captured import Captured
from cache_middleware.keys.decorators import peel
from cache_middleware.keys.digests import canonical, short_digest
from cache_middleware.keys.files import is_dotenv
from cache_middleware.keys.modules import LONGEST_PATH, Module, Project, reach

_NEVER_OWN = frozenset({"celery", "cache_middleware", *sys.stdlib_module_names})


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


class _Reach:
    """All the first-party code that some modules lead to."""

    def __init__(
        self,
        project: Project,
        root: Path,
        roots: frozenset[Module],
        own: str | None,
        unfiled: list[Summary],
    ) -> None:
        self._project, self._root = project, root
        imported = (project.imported(summary, "") for summary in unfiled)
        self._modules, releases = reach(roots.union(*imported), own)
        self._words = {word for each in unfiled for word in each.names | each.strings}
        paths = {path for summary in unfiled for path in project.paths(summary, root)}
        digests = [*map(attrgetter("digest"), self._modules), *{*map(project.files.digest, paths)}]
        self.digest = sha256(b"".join(sorted(digests)) + canonical(sorted(releases))).digest()
        paths = paths.union(*map(attrgetter("paths"), self._modules))
        self._words |= project.files.variables(
            paths.union(*map(attrgetter("shipped"), self._modules))
        )
        self._dotenvs = {*filter(is_dotenv, paths)}
        if self._is_named("decouple"):  # it finds the file by itself, and leaves os.environ alone
            self._dotenvs |= {root / ".env", Path.cwd() / ".env"}

    def settings(self, ignored: Collection[str]) -> dict[str, str]:
        values = defaultdict(set)
        for name, value in self._values():
            if not environment.is_left_out(name.rpartition(".")[2], value, ignored):
                values[name].add(self._digest(value))
        return {name: short_digest(sorted(values[name])) for name in sorted(values)}

    def _values(self) -> Iterator[tuple[str, Any]]:
        seen = set()
        for name, value in environment.variables(self._is_named, self._fields, self._dotenvs):
            # Which of two sources wins is up to the code, so the environment is told from a file.
            yield f"dotenv.{name}" if name in seen else name, value
            seen.add(name)
        for name, value in environment.django_settings(self._is_named):
            yield f"settings.{name}", value
        # Values from any other source, such as a parameter store, show only in the objects.
        classes = environment.settings_classes()
        for module in self._settings_modules:
            for each in list(getattr(sys.modules.get(module.name), "__dict__", {}).values()):
                if type(each) in classes:
                    for name in filter(self._is_named, _fields_set(each)):
                        yield f"{type(each).__name__}.{name}", getattr(each, name)

    def _digest(self, value: Any) -> str:
        """A value that is a path stands for what is there too, and a dotted name for its code."""
        captured = Captured(self._project, self._root, with_credentials=False)
        described, named = captured.describe(value), set()
        for text in (text for text in captured.strings if 0 < len(text) < LONGEST_PATH):
            path = self._root / text
            is_inside = self._root in path.parents and ".." not in path.parts
            if ("/" in text and is_inside) or os.path.isfile(path):  # noqa: PTH113
                named.add(self._project.files.digest(path))
            elif "." in text and self._imports_by_name and text.replace(".", "_").isidentifier():
                captured.modules.update(self._project.along(text))
        modules, _ = reach(captured.modules, None)
        return short_digest(described, sorted(named - {b""} | {each.digest for each in modules}))

    def _is_named(self, word: str) -> bool:
        return word in self._words or not self._modules.isdisjoint(self._project.users(word))

    @cached_property
    def _imports_by_name(self) -> bool:
        return any(map(self._is_named, ["import_string", "import_module"]))

    @cached_property
    def _settings_modules(self) -> set[Module]:
        """Those that define pydantic settings, even where they have not been imported yet."""
        modules = {self._project.find(cls.__module__) for cls in environment.settings_classes()}
        return self._modules & {*modules, *self._project.users("BaseSettings")}

    @cached_property
    def _fields(self) -> set[str]:
        words = [module.summary.strings for module in self._settings_modules]
        return {word.lower() for each in words for word in each}


class _Process:
    """What all the tasks of a process share."""

    def __init__(self) -> None:
        self._project = Project()
        self._reaches: dict[object, _Reach] = {}
        self.start_anew()
        restart_after_fork(self)

    def start_anew(self) -> None:
        self.lock = threading.RLock()

    def read(
        self, parts: Sequence[Any], ignored: Collection[str], only_held: bool
    ) -> tuple[str, dict[str, str]]:
        if self._project.is_outdated():
            self._project, self._reaches = Project(), {}
        home = self._project.running(getattr(peel(parts[0])[1], "__globals__", {}))
        root = home.root if home else Path.cwd()
        own = home.top if home and home.top not in _NEVER_OWN else None
        captured = Captured(self._project, root, with_credentials=True, with_code=not only_held)
        held = [*map(captured.describe, parts)]
        if only_held:
            return short_digest(held), {}
        roots = frozenset(captured.modules)
        key = root, roots, own, *(summary.digest for summary in captured.unfiled)
        if key not in self._reaches:
            self._reaches[key] = _Reach(self._project, root, roots, own, captured.unfiled)
        return short_digest(held, self._reaches[key].digest), self._reaches[key].settings(ignored)


def _fields_set(settings: Any) -> set[str]:
    return {*getattr(settings, "__pydantic_fields_set__", ())}


_process = _Process()
