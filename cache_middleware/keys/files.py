"""Digests of the files that code ships with or names, as they were when the process started."""

# Unlike Path's, the tests of os.path never raise, and a literal may be any text.
# ruff: noqa: PTH112

import os
import re
import time
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from cache_middleware.core.errors import warn_once
from cache_middleware.keys.environment import referred_to

MAX_FILE_BYTES = 4 * 2**20
MAX_FOLDER_BYTES = 64 * 2**20
MAX_FOLDER_FILES = 20_000
# Stands for what cannot be known. Only this process and its forks have it.
THIS_PROCESS = uuid4().hex
# A thread has run for at least its CPU time, so this is never before the true start.
_STARTED = time.time() - time.thread_time()
_CODE = (".py", ".pyc", ".pyi", ".so", ".pyd")
_WRITTEN_AT_RUN_TIME = re.compile(
    r"\.(log|out|pid|lock|tmp|bak|swp|rdb|db|sqlite3?)([.-](\d[\d_-]*|gz|wal|shm|journal))*$|~$"
    r"|^(celerybeat.*|\.git|__pycache__|node_modules|\.?venv)$"
)
_RUN_TIME_FOLDERS = ("log", "logs", "tmp", "media", "uploads")
_OF_THE_HOST = re.compile(r"/(proc|sys|dev|run|var/run|var/log)/|/etc/(host|machine-id|resolv)")
_DOTENV = re.compile(r"\.env(\..+)?|.+\.env")
# A configuration names variables, files and modules, as code does.
_CONFIGURATIONS, _LARGEST_CONFIGURATION = (".yaml", ".yml", ".toml", ".ini", ".json"), 64 * 1024
_NAME = re.compile(rb"(?<![\w./-])(?:[A-Z][A-Z\d_]++\b|[\w-]++[./][\w./-]++)")
_FOLDER = re.compile(rb"(?i:dir|directory|folder|path)s?[\"']? *[:=] *[\"']?([\w-]+)")


def is_dotenv(path: Path) -> bool:
    return bool(_DOTENV.fullmatch(path.name))


def is_written_to(folder: Path) -> bool:
    return folder.name in _RUN_TIME_FOLDERS or bool(_WRITTEN_AT_RUN_TIME.search(folder.name))


class _Content(NamedTuple):
    digest: bytes
    size: int  # of what went into the digest
    names: Collection[str]


class Files:
    """Reads each file and folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, frozenset[str]] = {}
        self._data_files: dict[Path, list[str]] = {}
        self._digests: dict[Path, bytes] = {}
        self._contents: dict[object, _Content] = {}
        self._new_links: dict[Path, bool] = {}
        self._names: defaultdict[Path, set[str]] = defaultdict(set)

    def listing(self, folder: Path) -> frozenset[str]:
        if folder not in self._listings:
            self._listings[folder] = frozenset(entry.name for entry in _entries(folder))
        return self._listings[folder]

    def named(self, folder: Path, segments: set[str]) -> Iterator[Path]:
        """What these names lead to, in any order: code joins them as it likes."""
        for name in self.listing(folder) & segments:
            if not name.endswith(_CODE):
                yield folder / name
                yield from filter(os.path.isfile, self.named(folder / name, segments - {name}))

    def matching(self, folder: Path, pattern: str) -> list[Path]:
        """The files in it that fit, but for code, logs and the like."""
        if folder not in self._data_files:
            entries = filter(os.path.isfile, _data(folder))
            self._data_files[folder] = [entry.name for entry in entries]
        piece = max(pattern.split("*"), key=len)  # most patterns then need not be compiled
        names = self._data_files[folder]
        return [folder / name for name in names if piece in name and fnmatchcase(name, pattern)]

    def digest(self, path: Path) -> bytes:
        """Of a file, a folder's text files or a pattern's matches. Empty if it does not count."""
        if path not in self._digests:
            content = self._place(path)
            self._digests[path] = content and sha256(os.fsencode(path.name) + content).digest()
        return self._digests[path]

    def names_in(self, places: Container[Path]) -> set[str]:
        """What the text files at these places refer to, once `digest` has read them."""
        return set().union(*(names for place, names in self._names.items() if place in places))

    def doubt(self, path: Path) -> bytes:
        """Empty, unless this process may hold other content than the file has now."""
        with suppress(OSError):
            if not (_is_new(path.stat()) or self._has_new_link(path.parent)):
                return b""
        warn_once(
            f"{path} changed after this process started, so the tasks that use it share no "
            "entries with other processes. Restart it, or set version=."
        )
        return THIS_PROCESS.encode()

    def _has_new_link(self, folder: Path) -> bool:
        """A deploy may point a link at another release, whose files are old."""
        if folder not in self._new_links:
            self._new_links[folder] = folder != folder.parent and (
                (folder.is_symlink() and _is_new(folder.lstat()))
                or self._has_new_link(folder.parent)
            )
        return self._new_links[folder]

    def _place(self, place: Path) -> bytes:
        if _OF_THE_HOST.match(str(place)) or _WRITTEN_AT_RUN_TIME.search(place.name):
            return b""
        if os.path.isdir(place):
            paths = () if is_written_to(place) else _walk(place, set())
            return self._several(place, paths, only_text=True)
        if "*" in place.name:
            return self._several(place, self.matching(place.parent, place.name), only_text=False)
        return self._file(place, place, MAX_FILE_BYTES, only_text=False).digest

    def _several(self, place: Path, paths: Iterable[Path], only_text: bool) -> bytes:
        paths, digests, room = iter(paths), [], MAX_FOLDER_BYTES
        for path in islice(paths, MAX_FOLDER_FILES):
            digest, size, _ = self._file(place, path, min(room, MAX_FILE_BYTES), only_text)
            if digest:
                digests.append(os.fsencode(path.relative_to(place.parent)) + digest)
                room -= size
        if not room or next(paths, None):
            warn_once(f"{place} is too large for all of it to be in a version: use vary=.")
        return b"".join(digests)

    def _file(self, place: Path, path: Path, most: int, only_text: bool) -> _Content:
        if (key := (path, most, only_text)) not in self._contents:  # places overlap
            self._contents[key] = self._read(*key)
        if names := self._contents[key].names:
            self._names[place].update(names)
        return self._contents[key]

    def _read(self, path: Path, most: int, only_text: bool) -> _Content:
        with suppress(OSError, ValueError):
            if path.is_file() and not is_dotenv(path):  # that one is read as variables
                with path.open("rb") as file:
                    head = file.read(min(most, 1024))
                    is_text = b"\0" not in head or head.startswith((BOM_UTF16_BE, BOM_UTF16_LE))
                    if is_text or not only_text:
                        content = head + file.read(most - len(head))
                        rest = b"%d%s" % (path.stat().st_size, self.doubt(path))
                        names = _names(path, content) if is_text else ()
                        return _Content(sha256(content).digest() + rest, len(content), names)
        return _Content(b"", 0, ())


def _names(path: Path, text: bytes) -> set[str]:
    names = referred_to(text)
    if path.suffix in _CONFIGURATIONS and len(text) <= _LARGEST_CONFIGURATION:
        names.update(map(bytes.decode, _NAME.findall(text) + _FOLDER.findall(text)))
    return names


def _is_new(status: os.stat_result) -> bool:
    """By ctime, which a copy cannot carry over. One in the future is from another host's clock."""
    return _STARTED < status.st_ctime < time.time() + 1


def _walk(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """Follows links, as a mounted ConfigMap needs, but enters no folder twice."""
    with suppress(OSError):
        status = folder.stat()
        if (identity := (status.st_dev, status.st_ino)) not in seen:
            seen.add(identity)
            is_top = len(seen) == 1  # further down, `logs` may be a topic, as in prompts/logs
            for entry in (each for each in _data(folder) if not (is_top and each.name == "logs")):
                path = folder / entry.name
                yield from _walk(path, seen) if os.path.isdir(entry) else [path]


def _data(folder: Path) -> Iterator[os.DirEntry[str]]:
    """In order, and without code, hidden files and what programs write."""
    for entry in sorted(_entries(folder), key=lambda entry: entry.name):
        name = entry.name
        if not (name.endswith(_CODE) or name.startswith(".") or _WRITTEN_AT_RUN_TIME.search(name)):
            yield entry


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return list(entries)
    return []
