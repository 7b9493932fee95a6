"""The code, files, variables and settings that some modules lead to, as digests."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import Any

from cache_middleware.keys import environment
from cache_middleware.keys.bytecode import Summary
from cache_middleware.keys.captured import Captured
from cache_middleware.keys.digests import canonical, short_digest
from cache_middleware.keys.files import is_dotenv
from cache_middleware.keys.modules import Module, Project, globals_of, reach
from cache_middleware.keys.outputs import WRITING
from cache_middleware.keys.paths import LONGEST_PATH
from cache_middleware.keys.urls import url_modules

# With these, code reads a `.env` file whose whole name it need not have.
_FINDS_DOTENVS = ("dotenv", "decouple", "dynaconf", ".env.")
_DECOUPLES = "settings.ini"
_CELERYS = re.compile(r"task_cache_|CELERY|BROKER_|deprecated_settings")
_MAKES_LINKS = ("django.urls", "resolve_url", "redirect", *environment.RENDERING)


class Reach:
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
        self.modules, self.releases = reach(roots.union(*imported), own)
        self._words = {word for each in unfiled for word in each.names | each.strings}
        paths = {path for summary in unfiled for path in project.paths(summary, root)}
        digests = [*map(attrgetter("digest"), self.modules), *{*map(project.files.digest, paths)}]
        paths = paths.union(*map(attrgetter("paths"), self.modules))
        in_files = project.files.names_in(paths.union(*map(attrgetter("shipped"), self.modules)))
        self._words |= in_files
        digests += self._named_by(in_files, set())
        self.digest = sha256(b"".join(sorted(digests)) + canonical(sorted(self.releases))).digest()
        self._dotenvs = {*filter(is_dotenv, paths)}
        for folder in {root, Path.cwd()} if any(map(self._is_named, _FINDS_DOTENVS)) else ():
            files = (folder / name for name in project.files.listing(folder))
            self._dotenvs |= {each for each in files if is_dotenv(each) or each.name == _DECOUPLES}

    def settings(self, ignored: Collection[str]) -> dict[str, str]:
        values = defaultdict(set)
        for name, value in self._values():
            if not environment.is_left_out(name.rpartition(".")[2], value, ignored):
                values[name].add(self._digest(value))
        return {name: short_digest(sorted(values[name])) for name in sorted(values)}

    def _values(self) -> Iterator[tuple[str, Any]]:
        seen, dotenvs = set(), sorted(self._dotenvs)
        for name, value in environment.variables(self._is_named, self._fields, dotenvs):
            # Which of two sources wins is up to the code, so the environment is told from a file.
            yield f"dotenv.{name}" if name in seen else name, value
            seen.add(name)
        uses_django = any(each.lower().startswith("django==") for each in self.releases)
        for name, value in environment.django_settings(self._is_named, uses_django):
            yield f"settings.{name}", value
        if uses_django and any(map(self._is_named, _MAKES_LINKS)):
            routes = url_modules(self._project, environment.root_of_urls())
            yield "URLs", sorted(each.summary.digest for each in routes)
        for name, value in self._of_celery():
            yield f"conf.{name}", value
        # Values from any other source, such as a parameter store, show only in the objects.
        for each in _held_by(self._settings_modules, environment.settings_classes()):
            for name in filter(self._is_named, _fields_set(each)):
                yield f"{type(each).__name__}.{name}", getattr(each, name)

    def _of_celery(self) -> Iterator[tuple[str, Any]]:
        """The project's own keys in an app's configuration, wherever they have been set."""
        if self._is_named("conf") and (defaults := sys.modules.get("celery.app.defaults")):
            makers = self.modules.intersection(self._project.users("Celery"))
            for app in _held_by(makers, [sys.modules["celery.app.base"].Celery]):
                for name, value in list(app.conf.changes.items()):
                    is_own = name not in defaults.DEFAULTS and not _CELERYS.match(name)
                    if is_own and self._is_named(name):
                        yield name, value

    def _digest(self, value: Any) -> str:
        captured = Captured(self._project, self._root, with_credentials=False)
        described = captured.describe(value)
        return short_digest(described, self._named_by(captured.strings, captured.modules))

    def _named_by(self, texts: Iterable[str], modules: set[Module]) -> list[bytes]:
        """A text that is a path stands for what is there, and a dotted name for its code."""
        files, named = self._project.files, set()
        for text in (text for text in texts if 0 < len(text) < LONGEST_PATH):
            path = self._root / text
            is_inside = self._root in path.parents and ".." not in path.parts
            is_folder = "/" in text or text in files.listing(self._root)
            if (is_folder and is_inside) or os.path.isfile(path):  # noqa: PTH113
                named.add(files.digest(path))
            elif text.startswith("/"):  # a folder elsewhere may be huge, or written to
                inside = (path / name for name in files.listing(path) if self._is_read(name))
                named.update(map(files.digest, filter(os.path.isfile, inside)))
            elif "." in text and self._imports_by_name and text.replace(".", "_").isidentifier():
                modules.update(self._project.along(text))
        return sorted(named - {b""} | {each.digest for each in reach(modules, None)[0]})

    def _is_read(self, file: str) -> bool:
        """Whether a module names it that writes no file."""
        users = self.modules.intersection(self._project.users(file))
        return any(WRITING.isdisjoint(each.summary.names) for each in users)

    def _is_named(self, word: str) -> bool:
        return word in self._words or not self.modules.isdisjoint(self._project.users(word))

    @cached_property
    def _imports_by_name(self) -> bool:
        return any(map(self._is_named, ["import_string", "import_module"]))

    @cached_property
    def _settings_modules(self) -> set[Module]:
        """Those that define pydantic settings, even where they have not been imported yet."""
        modules = {self._project.find(cls.__module__) for cls in environment.settings_classes()}
        return self.modules & {*modules, *self._project.users("BaseSettings")}

    @cached_property
    def _fields(self) -> set[str]:
        words = [module.summary.strings for module in self._settings_modules]
        return {word.lower() for each in words for word in each}


def _held_by(modules: Iterable[Module], classes: Collection[type]) -> list[Any]:
    return [each for each in globals_of(modules) if type(each) in classes]


def _fields_set(settings: Any) -> set[str]:
    return {*getattr(settings, "__pydantic_fields_set__", ())}
