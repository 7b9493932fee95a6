"""The modules that code can reach by its imports. Nothing is imported to find them."""

# Unlike Path's, the tests of os.path never raise, and a literal may be any text.
# ruff: noqa: PTH110, PTH113

import importlib.util
import os
import pkgutil
import re
import sys
import sysconfig
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib.machinery import ModuleSpec, SourceFileLoader
from operator import attrgetter, is_
from pathlib import Path
from types import CodeType
from typing import Any

from cache_middleware.keys.bytecode import Import, Summary
from cache_middleware.keys.distributions import is_library_folder, releases_of
from cache_middleware.keys.environment import referred_to
from cache_middleware.keys.files import Files
from cache_middleware.keys.paths import LONGEST_PATH as LONGEST_PATH
from cache_middleware.keys.paths import named_paths
from cache_middleware.keys.registries import registrants

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_DYNAMIC_IMPORTS = frozenset(
    {"import_module", "__import__", "import_string", "symbol_by_name", "resolve_name"}
)
_DOTTED_NAME = re.compile(r"[A-Za-z_][\w.]*")
_WORD = re.compile(r"[\w.-]+")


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
        if self.top in sys.stdlib_module_names and (
            not self.file or self.file.is_relative_to(_STANDARD_LIBRARY)
        ):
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
        if self.file and os.path.exists(self.file):  # not so in a zip file
            total.update(files.doubt(self.file))
        for digest in sorted({*map(files.digest, [*self.shipped, *self.paths])} - {b""}):
            total.update(digest)
        return total.digest()

    @cached_property
    def shipped(self) -> list[Path]:
        """The folders of a top-level package."""
        return [
            folder
            for folder in ([] if self._package else self.folders)
            if self.file or not is_library_folder(self.root)  # not all of a shared namespace
        ]

    @cached_property
    def paths(self) -> set[Path]:
        """The files and folders that it names."""
        above = self.file.parents[: self.name.count(".") + 1] if self.file else ()
        return self._project.paths(self.summary, self.root, above) if self.file else set()

    @cached_property
    def imported(self) -> set["Module"]:
        package = self.name if self.folders else self.name.rpartition(".")[0]
        found = self._project.imported(self.summary, package) | {*self._project.along(package)}
        # A plug-in imports the module that it registers with, so no import leads back to it.
        plugins = filter(None, map(self._project.find, registrants(self.name)))
        return found | {each for each in plugins if each.top == self.top or not each.releases}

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

    def _code(self) -> CodeType:
        loader: Any = self._spec.loader
        if self.file and self.file.suffix in (".py", "") and os.path.isfile(self.file):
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
        self._known_bases: dict[Path, set[Path]] = {}
        self._loaded: dict[str, object] = {}
        self._users: defaultdict[str, list[Module]] = defaultdict(list)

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

    def along(self, name: str) -> Iterator[Module]:
        """All that `import name` runs, as far as it exists."""
        parts = name.split(".") if name else []
        for count in range(1, len(parts) + 1):
            if not (module := self.find(".".join(parts[:count]))):
                return
            yield module

    def imported(self, summary: Summary, package: str) -> set[Module]:
        found: set[Module] = set()
        imports, top = [*summary.imports], package.partition(".")[0]
        if not _DYNAMIC_IMPORTS.isdisjoint(summary.names):
            # It may import anything in its own package, or in one that it names.
            named = (match[0] for text in summary.strings if (match := _DOTTED_NAME.match(text)))
            for name in {top, *named}:
                imports.append(Import(name.rstrip("."), 0, ("*",)))
        if "config_from_object" in summary.names:  # Celery's and Flask's, as of "celeryconfig"
            named = (match[0] for text in summary.strings if (match := _DOTTED_NAME.match(text)))
            imports += [Import(name.rstrip("."), 0, ()) for name in named if "conf" in name]
        for name, level, names in imports:
            if level:
                name = f"{package.rsplit('.', level - 1)[0]}.{name}".strip(".")
            found.update(modules := [*self.along(name)])
            if modules and names:
                found.update(self._below(modules[-1], names, summary.names, top))
            for module in () if names else modules:
                found.update(self._below(module, summary.names, summary.names, top))
        return found

    def paths(self, summary: Summary, root: Path, above: Sequence[Path] = ()) -> set[Path]:
        """What literals name: absolutely, or from `above`, the project or the working directory."""
        folders = [each for each in {*above, *self._bases(root)} if not is_library_folder(each)]
        return named_paths(summary, root, folders, self.files)

    def remember(self, module: Module, summary: Summary) -> None:
        if spec := getattr(sys.modules.get(module.name), "__spec__", None):
            self._loaded[module.name] = spec  # a reload keeps the module, but gives it a new spec
        variables = referred_to(" ".join(summary.strings).encode(errors="replace"))
        for word in summary.names.union(filter(_WORD.fullmatch, summary.strings), variables):
            self._users[word].append(module)

    def users(self, word: str) -> Collection[Module]:
        """The modules read so far that have this word, as a name or as a string."""
        return self._users.get(word, ())

    def _below(
        self, package: Module, names: Collection[str], used: set[str], own: str
    ) -> Iterator[Module]:
        """Submodules that are imported from a package, or reached as its attributes."""
        if package.folders and (package.top == own or not package.releases):
            is_all = "*" in names
            for name in package.submodules if is_all else package.submodules.intersection(names):
                if module := self.find(f"{package.name}.{name}"):
                    yield module
                    yield from self._below(module, names if is_all else used, used, own)

    def _bases(self, root: Path) -> set[Path]:
        if root not in self._known_bases:
            bases = {root, root.parent if root.name == "src" else root, Path.cwd()}
            self._known_bases[root] = {base for base in bases if base != base.parent}
        return self._known_bases[root]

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
    """The first-party modules that these lead to, and the releases of the others.

    `own` is the task's top-level package, which is first-party even where it is installed.
    """
    modules: set[Module] = set()
    releases: set[str] = set()
    waiting = set(roots)
    while waiting:
        installed = {each for each in waiting if each.releases and each.top != own}
        releases.update(*(each.releases for each in installed))
        modules |= (found := waiting - installed)
        waiting = set().union(*(each.imported for each in found)) - modules
    return modules, releases


def module_name(scope: dict[str, Any]) -> str:
    """A script has the name by which others would import it."""
    name = str(scope.get("__name__"))
    if name not in ("__main__", "__mp_main__"):
        return name
    return getattr(scope.get("__spec__"), "name", None) or Path(scope.get("__file__") or name).stem
