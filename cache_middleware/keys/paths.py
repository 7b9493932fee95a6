"""The files and folders that a module's literals name, whole or in part."""

# Unlike Path's, the tests of os.path never raise, and a literal may be any text.
# ruff: noqa: PTH100, PTH111, PTH112

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cache_middleware.keys.distributions import is_library_folder
from cache_middleware.keys.files import Files, is_written_to

LONGEST_PATH = 255
_OPENS_FILES = frozenset(
    {"open", "read_text", "read_bytes", "jinja2", "glob", "rglob", "iterdir", "listdir", "scandir"}
)
_MAKES_PATHS = _OPENS_FILES | {"os", "pathlib", "BASE_DIR"}
# A name that starts or ends with a separator, or that has a wildcard or a placeholder.
_PARTIAL = re.compile(r"[._-]\S++|[\w.-]*+(?:[*?[{%]\S*+|(?<=[._-]))")
_GAP = re.compile(r"^(?=[._-])|[*?]+|\[.+?]|\{.*?}|%(\(\w+\))?\d*[sd]|(?<=[._-])$")
_SPECIFIC = re.compile(r"\.[^\W_]|[^\W_]{2}")  # "*" and "%s_%s" are seldom about files


def bases(root: Path, folder: Path | None, depth: int) -> list[Path]:
    """Where a relative path may start: the code's packages, the project, the working directory."""
    found = {root, root.parent if root.name == "src" else root, Path.cwd()}
    found = {each for each in found if each != each.parent}
    if folder:
        found.update([folder, *folder.parents[:depth]])
    return [each for each in found if not is_library_folder(each)]


def named_paths(
    strings: set[str], names: set[str], root: Path, folders: list[Path], files: Files
) -> set[Path]:
    """Absolutely, or from one of `folders`. A path's last part may be a pattern, as `*.md`."""
    texts = [text for text in strings if "/" in text and len(text) < LONGEST_PATH]
    segments = strings.union(*(text.split("/") for text in texts))
    absolute = {_expanded(text) for text in texts if text.startswith(("/", "../", "~/"))}
    found = {*map(Path, filter(os.path.exists, absolute))}
    found.update(*(files.named(folder, segments) for folder in folders))
    paths = {*filter(os.path.isfile, found)}
    # In a module that opens nothing, a word is more likely a dict's key than a folder.
    if texts or not _MAKES_PATHS.isdisjoint(names):
        paths.update(own := [each for each in found if os.path.isdir(each) and _is_own(each, root)])
        folders = folders + [each for each in own if not is_written_to(each)]
    if not _OPENS_FILES.isdisjoint(names):
        for pattern in _patterns(segments):
            paths.update(each / pattern for each in folders if files.matching(each, pattern))
        for parent, name in map(os.path.split, absolute):
            patterns = (Path(parent, pattern) for pattern in _patterns([name]))
            paths.update(each for each in patterns if not _is_shared(each.parent, root))
    return paths


def _patterns(segments: Iterable[str]) -> Iterator[str]:
    """With a star for whatever the code fills in: f"prompt_{style}.txt" gives two."""
    for segment in filter(_PARTIAL.fullmatch, segments):
        pattern = _GAP.sub("*", segment[:LONGEST_PATH])
        if "*" in pattern and "/" not in pattern and _SPECIFIC.search(pattern):
            yield pattern


def _expanded(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def _is_own(folder: Path, root: Path) -> bool:
    return not (root.is_relative_to(folder) or _is_shared(folder, root))


def _is_shared(folder: Path, root: Path) -> bool:
    """By all programs, as /tmp and /usr are."""
    return len(folder.parts) <= 2 and not folder.is_relative_to(root)
