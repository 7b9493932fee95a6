"""The modules that code can reach by its imports. Nothing is imported to find them."""

# Unlike Path's, the tests of os.path never raise, and a literal may be any text.
# ruff: noqa: PTH113

import importlib.util
import os
import pkgutil
import re
import sys
import sysconfig
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import cached_property, partial
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter, is_
from pathlib import Path
from types import CodeType
from typing import Any

from cache_middleware.keys.bytecode import Import, Summary
from cache_middleware.keys.distributions import is_library_folder, releases_of
from cache_middleware.keys.environment import referred_to
from cache_middleware.keys.files import Files
from cache_middleware.keys.outputs import WRITING, written_literals
from cache_middleware.keys.paths import bases, named_paths
from cache_middleware.keys.registries import registrants

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_DYNAMIC_IMPORTS = frozenset(
    {"import_module", "__import__", "import_string", "symbol_by_name", "resolve_name"}
)
_DOTTED_NAME = re.compile(r"[A-Za-z_][\w.]*")


class Module:
    """A module that may be on disk only. `name` is what an import calls it, never `__main__`."""

    def __init__(self, project: "Project", name: str, spec: ModuleSpec) -> None:
        self.name, self.top = name, name.partition(".")[0]
        self._project, self._spec = project, spec
        # A namespace package has no file, and nor has a module that is built into Python.
        self.file = Path(spec.origin).absolute() if spec.has_location and spec.origin else None
        self.folders = [Path(each).absolute() for each in spec.submodule_search_locations or ()]

    @cached_property
    def root(self) -> Path:
        """The folder that holds its top-level package."""
        if self._package:
            return self._package.root
        place = self.file or next(iter(self.folders), Path.cwd())
        steps = self.name.count(".") + bool(self.file and self.folders)
        return place.parents[min(steps, len(place.parents) - 1)] if place.parents else place

    @cached_property
    def releases(self) -> frozenset[str]:
        """The distributions that it comes from. Empty for the user's own code."""
        if self._package:
            return self._package.releases
        if self._is_standard():
            return frozenset({"python"})
        if self.file and (found := releases_of(self.root, self.file)):
            return found
        return frozenset({self.top} if self.top == "cache_middleware" else ())

    @cached_property
    def summary(self) -> Summary:
        summary = Summary(self._code())
        self._project.remember(self, summary)
        return summary

    @cached_property
    def digest(self) -> bytes:
        """Of its name, its code, and the files that it ships or names."""
        files, total = self._project.files, sha256(os.fsencode(self.name) + self.summary.digest)
        if self.file and self._is_on_disk:
            total.update(files.doubt(self.file))
        for digest in sorted({*map(files.digest, [*self.shipped, *self.paths])} - {b""}):
            total.update(digest)
        return total.digest()

    @cached_property
    def shipped(self) -> Sequence[Path]:
        """The folders of a package that is inside no other."""
        if not self.folders or any(each.file for each in self._project.along(self.name)[:-1]):
            return ()
        is_shared_namespace = not self.file and is_library_folder(self.root)
        return () if is_shared_namespace else self.folders

    @cached_property
    def paths(self) -> Sequence[Path]:
        """The files and folders that it names."""
        if not self.file:
            return ()
        depth = self.name.count(".")
        paths = partial(self._project.paths, self.summary, self.root, self.file.parent, depth)
        if (found := paths()) and not WRITING.isdisjoint(self.summary.names):
            found = paths(without=written_literals(self.file))
        return tuple(found)

    @cached_property
    def imported(self) -> set["Module"]:
        package = self.name if self.folders else self.name.rpartition(".")[0]
        found = self._project.imported(self.summary, package) | {*self._project.along(package)}
        if {"sys", "path"} <= self.summary.names:  # it may add a folder that it names to sys.path
            names = {each.module.partition(".")[0] for each in self.summary.imports} - {""}
            found.update(filter(None, (self._project.find_in(self.paths, name) for name in names)))
        # A plug-in imports the module that it registers with, so no import leads back to it.
        plugins = filter(None, map(self._project.find, registrants(self.name)))
        found.update(each for each in plugins if each.is_first_party(self.top))
        return found

    @cached_property
    def submodules(self) -> set[str]:
        """The names that may be modules in it."""
        listings = (self._project.files.listing(folder) for folder in self.folders)
        stems = {name.partition(".")[0] for listing in listings for name in listing}
        return stems - {"", "__init__", "__main__", "__pycache__"}

    @cached_property
    def _package(self) -> "Module | None":
        """The package that it is part of. A namespace is none: its parts are independent."""
        parent = self.name.rpartition(".")[0]
        package = self._project.find(parent) if parent else None
        return package if package and package.file else None

    @cached_property
    def _is_on_disk(self) -> bool:
        """Not so in a zip file."""
        return bool(self.file and os.path.isfile(self.file))

    def is_first_party(self, own: str | None) -> bool:
        """`own` is the task's top-level package, which is so even where it is installed."""
        return self.top == own or not self.releases

    def _is_standard(self) -> bool:
        if self.top in sys.stdlib_module_names:
            return not self.file or self.file.is_relative_to(_STANDARD_LIBRARY)
        # That list leaves out Python's own tests, which any string "test" may name.
        return self.root in (_STANDARD_LIBRARY, _STANDARD_LIBRARY / "lib-dynload")

    def _code(self) -> CodeType:
        loader: Any = self._spec.loader
        if self.file and self._is_on_disk and self.file.suffix in (".py", ""):
            loader = SourceFileLoader(self._spec.name, str(self.file))  # without import hooks
        with (
            suppress(AttributeError, ImportError, OSError, SyntaxError, ValueError),
            warnings.catch_warnings(action="ignore"),  # they are for the import to give
        ):
            if self.file and isinstance(code := loader.get_code(self._spec.name), CodeType):
                return code
        content = None
        with suppress(OSError):  # an extension, or a file that does not compile
            content = self.file and sha256(self.file.read_bytes()).digest()
        return compile(f"content = {content!r}", "", "exec")


class Project:
    """What is known of this process's modules. Each is found and read once."""

    def __init__(self) -> None:
        self.files = Files()
        self._modules: dict[str, Module | None] = {}
        self._bases: dict[object, list[Path]] = {}
        self._loaded: dict[str, object] = {}
        self._chains: dict[str, list[Module]] = {}
        self._trees: dict[tuple[Module, str], set[Module]] = {}
        self._words: dict[Module, set[str]] = {}
        self._all_words: set[str] = set()
        self._users: dict[str, list[Module]] = {}

    def is_outdated(self) -> bool:
        """Whether a module has been reloaded or replaced since it was read."""
        try:  # with no loop in Python, since each task of a project asks
            specs = map(attrgetter("__spec__"), map(sys.modules.get, self._loaded))
            return not all(map(is_, specs, self._loaded.values()))
        except AttributeError:
            return True

    def find(self, name: str) -> Module | None:
        if name not in self._modules:
            spec = self._spec(name)
            self._modules[name] = Module(self, name, spec) if spec else None
        return self._modules[name]

    def find_in(self, folders: Sequence[Path], name: str) -> Module | None:
        """A top-level module that only these folders have."""
        if not self.find(name) and (spec := PathFinder.find_spec(name, sorted(map(str, folders)))):
            self._modules[name] = Module(self, name, spec)
            self._chains.clear()
        return self._modules[name]

    def running(self, scope: dict[str, Any]) -> Module | None:
        """The module with these globals, however it was started. None if it has no file."""
        if not isinstance(file := scope.get("__file__"), str) or file.startswith("<"):
            return None
        name = module_name(scope)
        found = self.find(name)
        if found and found.file and os.path.realpath(found.file) == os.path.realpath(file):
            return found
        if not os.path.isfile(file):
            return None
        key = f"{file} at {Path(file).stat().st_ctime_ns}"  # runpy may run it again after an edit
        if key not in self._modules:
            spec = ModuleSpec(name, None, origin=file)
            spec.has_location = True
            self._modules[key] = Module(self, name, spec)
        return self._modules[key]

    def along(self, name: str) -> Sequence[Module]:
        """All that `import name` runs, as far as it exists."""
        if name not in self._chains:
            found: list[Module] = []
            for part in name.split(".") if name else ():
                if not (module := self.find(f"{found[-1].name}.{part}" if found else part)):
                    break
                found.append(module)
            self._chains[name] = found
        return self._chains[name]

    def imported(self, summary: Summary, package: str) -> set[Module]:
        found: set[Module] = set()
        imports, top = [*summary.imports], package.partition(".")[0]
        if not _DYNAMIC_IMPORTS.isdisjoint(summary.names):
            # It may import anything in its own package, or in one that it names.
            named = (match[0] for text in summary.strings if (match := _DOTTED_NAME.match(text)))
            for name in {top, *named}:
                imports.append(Import(name.rstrip("."), 0, ("*",)))
        # Celery's and Flask's, as of "celeryconfig". Django's settings count by their values.
        if "config_from_object" in summary.names and "django.conf:settings" not in summary.strings:
            named = (match[0] for text in summary.strings if (match := _DOTTED_NAME.match(text)))
            imports += [Import(name.rstrip("."), 0, ()) for name in named if "conf" in name]
        for name, level, names in imports:
            found.update(modules := self.along(absolute_name(name, level, package)))
            if modules and "*" in names:
                found |= self._tree(modules[-1], top)
            elif modules and names:
                found.update(self._below(modules[-1], names, summary.names, top))
            else:
                for module in modules:
                    found.update(self._below(module, summary.names, summary.names, top))
        return found

    def paths(
        self,
        summary: Summary,
        root: Path,
        folder: Path | None = None,
        depth: int = 0,
        without: Set[str] = frozenset(),
    ) -> set[Path]:
        """What literals name, for code that lies in `folder` and is `depth` packages deep."""
        if (key := (root, folder, depth)) not in self._bases:
            self._bases[key] = bases(*key)
        strings = summary.strings - without if without else summary.strings
        return named_paths(strings, summary.names, root, self._bases[key], self.files)

    def remember(self, module: Module, summary: Summary) -> None:
        if spec := getattr(sys.modules.get(module.name), "__spec__", None):
            self._loaded[module.name] = spec  # a reload keeps the module, but gives it a new spec
        variables = referred_to(" ".join(summary.strings).encode(errors="replace"))
        self._words[module] = summary.names.union(summary.strings, variables)
        self._all_words |= self._words[module]
        self._users.clear()

    def users(self, word: str) -> Collection[Module]:
        """The modules read so far that have this word, as a name or as a string."""
        # Few words are ever asked for, so an index of them all would not pay.
        if word in self._all_words and word not in self._users:
            self._users[word] = [module for module, words in self._words.items() if word in words]
        return self._users.get(word, ())

    def _below(
        self, package: Module, names: Collection[str], used: set[str], own: str
    ) -> Iterator[Module]:
        """Submodules that are imported from a package, or reached as its attributes."""
        for module in self._children(package, names, own):
            yield module
            yield from self._below(module, used, used, own)

    def _tree(self, package: Module, own: str) -> set[Module]:
        """All its submodules, to any depth."""
        if (package, own) not in self._trees:
            children = self._children(package, package.submodules, own)
            below = (self._tree(each, own) for each in children if each.folders)
            self._trees[package, own] = set(children).union(*below)
        return self._trees[package, own]

    def _children(self, package: Module, names: Collection[str], own: str) -> list[Module]:
        # A namespace inside a library may hold the plug-ins of other distributions.
        if not package.folders or (package.file and not package.is_first_party(own)):
            return []
        present = package.submodules.intersection(names)
        return [module for name in present if (module := self.find(f"{package.name}.{name}"))]

    def _spec(self, name: str) -> ModuleSpec | None:
        parent, _, _ = name.rpartition(".")
        if not parent:
            with suppress(ImportError, ValueError):
                return None if name == "__main__" else importlib.util.find_spec(name)
            return None
        package = self.find(parent)
        portions: list[str] = []
        for folder in package.folders if package else ():
            if (finder := pkgutil.get_importer(str(folder))) and (spec := finder.find_spec(name)):
                if spec.loader:
                    return spec
                portions += spec.submodule_search_locations or ()
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = portions
        return namespace if portions else None


def reach(roots: Iterable[Module], own: str | None) -> tuple[set[Module], set[str]]:
    """The first-party modules that these lead to, and the releases of the others."""
    modules: set[Module] = set()
    releases: set[str] = set()
    waiting = set(roots)
    while waiting:
        installed = {each for each in waiting if not each.is_first_party(own)}
        releases.update(*(each.releases for each in installed))
        modules |= (found := waiting - installed)
        waiting = set().union(*(each.imported for each in found)) - modules
    return modules, releases


def absolute_name(name: str, level: int, package: str) -> str:
    """Of an import in `package` that starts with `level` dots."""
    return f"{package.rsplit('.', level - 1)[0]}.{name}".strip(".") if level else name


def globals_of(modules: Iterable[Module]) -> Iterator[Any]:
    """The values that they hold now, if they have been imported."""
    for module in modules:
        yield from list(getattr(sys.modules.get(module.name), "__dict__", {}).values())


def module_name(scope: dict[str, Any]) -> str:
    """A script has the name by which others would import it."""
    name = str(scope.get("__name__"))
    if name not in ("__main__", "__mp_main__"):
        return name
    return getattr(scope.get("__spec__"), "name", None) or Path(scope.get("__file__") or name).stem
