"""File tools for an agent. They see only the folder TOOLS_ROOT, by default this repository."""

import codecs
import hashlib
import itertools
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

import re2
from celery import shared_task

from cache_middleware import Exact

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_PATTERN_LENGTH = 2000
MAX_MATCHES = 1000
MAX_LINE_LENGTH = 500
SKIPPED_FOLDERS = {"__pycache__", "node_modules"}
SECRET_NAME = re2.compile(r"(?i)\.env|\.git$")

# How far apart two writes can be and still get one timestamp: the kernel's coarse clock with a
# margin, and a file system that keeps whole or even seconds.
SECOND_NS = 1_000_000_000
FINE_TICK_NS = SECOND_NS // 20
COARSE_TICK_NS = 2 * SECOND_NS + FINE_TICK_NS


class Match(TypedDict):
    path: str
    line: int
    text: str


def file_version(path: str) -> str:
    return version_of(lambda: [confine(path)])


def tree_version(path: str = ".") -> str:
    return version_of(lambda: walk(confine(path)))


@shared_task(cache=Exact(ttl=3600, vary=file_version))
def read_file(path: str) -> str:
    """Return a UTF-8 text file."""
    try:
        return read_confined(confine(path)).decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start}).") from None


@shared_task(cache=Exact(ttl=3600, vary=tree_version))
def search_code(pattern: str, limit: int = 20, path: str = ".") -> list[Match]:
    """Return the first lines under `path` that match an RE2 regular expression.

    Hidden files, symbolic links, binary files and files past the size limit are left out.
    """
    if not 1 <= limit <= MAX_MATCHES:
        raise ValueError(f"limit must be between 1 and {MAX_MATCHES}, not {limit}.")
    expression = compile_pattern(pattern)
    matches = (match for file in walk(confine(path)) for match in search_file(file, expression))
    return list(itertools.islice(matches, limit))


def root() -> Path:
    return Path(os.environ.get("TOOLS_ROOT") or Path(__file__).parents[1]).resolve()


def confine(path: str) -> Path:
    """Follow every link in `path`, and refuse it if it ends outside the root."""
    resolved = Path(os.path.realpath(root() / path))
    if not resolved.is_relative_to(root()):
        raise PermissionError(f"{path} is outside the folder that the tools may read.")
    if any(SECRET_NAME.match(part) for part in resolved.relative_to(root()).parts):
        raise PermissionError(f"{path} may hold secrets, so the tools do not read it.")
    return resolved


def read_confined(file: Path) -> bytes:
    """Read a path from `confine`, following no link that was put into it since."""
    name = file.relative_to(root())
    descriptor = os.open(root(), os.O_RDONLY)
    try:
        for part in name.parts:
            # O_NONBLOCK, because opening a named pipe would wait for a writer.
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{name} is not a regular file.")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is larger than the limit of {MAX_FILE_BYTES} bytes.")
        with os.fdopen(descriptor, "rb", closefd=False) as stream:
            return stream.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    finally:
        os.close(descriptor)


def walk(top: Path) -> Iterator[Path]:
    """Yield `top`, then the folders and files to search under it, in a fixed order."""
    top.lstat()  # A missing path is an error, not an empty tree.
    yield top
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in SKIPPED_FOLDERS)
        yield from (Path(folder, name) for name in folders + sorted(files) if name[0] != ".")


def version_of(list_paths: Callable[[], Iterable[Path]]) -> str:
    """Return a value that is never the same again once one of the paths has changed.

    Every write moves a file's ctime, which no program can set back, unless it falls into the same
    clock tick as the write before. So a state counts only once that tick is over. A state that is
    still moving, or cannot be read, gets a value that matches no other call.
    """
    for _ in range(2):
        started = time.time_ns()
        try:
            states = [(path, path.lstat()) for path in list_paths()]
        except (OSError, ValueError):
            break
        if all(has_settled(status.st_ctime_ns, started) for _, status in states):
            facts = [(str(p), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in states]
            return hashlib.sha256(ascii([str(root()), facts]).encode()).hexdigest()
        time.sleep(FINE_TICK_NS / SECOND_NS)
    return uuid.uuid4().hex


def has_settled(changed_ns: int, now_ns: int) -> bool:
    return now_ns - changed_ns >= (FINE_TICK_NS if changed_ns % SECOND_NS else COARSE_TICK_NS)


def compile_pattern(pattern: str) -> Any:
    """RE2 takes time linear in the text, so no pattern can hang a worker."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"The pattern is longer than {MAX_PATTERN_LENGTH} characters.")
    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(b"(?m)" + pattern.encode(), options)
    except re2.error as error:
        # RE2 quotes the pattern after a colon, and errors end up in the worker's log.
        reason = error.args[0].decode().partition(":")[0]
        raise ValueError(f"The pattern is not an RE2 regular expression: {reason}.") from None


def search_file(file: Path, expression: Any) -> Iterator[Match]:
    try:
        content = read_confined(file)
    except (OSError, ValueError):
        return
    if b"\0" in content:
        return
    position, line = 0, 1
    while position < len(content) and (found := expression.search(content, position)):
        start = content.rfind(b"\n", 0, found.start()) + 1
        if start == len(content):
            return
        end = content.find(b"\n", start)
        end = len(content) if end < 0 else end
        line += content.count(b"\n", position, start)
        text = content[start:end].decode(errors="replace")[:MAX_LINE_LENGTH]
        yield Match(path=str(file.relative_to(root())), line=line, text=text)
        position, line = end + 1, line + 1
