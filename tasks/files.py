"""File tools for an agent. They see only the folder TOOLS_ROOT, by default this repository."""

import codecs
import hashlib
import itertools
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import re2
from celery import shared_task

from cache_middleware import Exact, depends_on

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
    return version_of(lambda root: [confine(root, path)])


def tree_version(path: str = ".") -> str:
    return version_of(lambda root: walk(root, confine(root, path)))


@shared_task(cache=Exact(ttl=3600, vary=file_version))
def read_file(path: str) -> str:
    """Return a UTF-8 text file."""
    name = confine(root := tools_root(), path)
    depends_on(f"path:{name}")
    try:
        return read_confined(root, name).decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (see byte {error.start}).") from None


@shared_task(cache=Exact(ttl=3600, vary=tree_version))
def search_code(pattern: str, limit: int = 20, path: str = ".") -> list[Match]:
    """Return the first lines under `path` that match an RE2 regular expression.

    Hidden files, symbolic links, binary files and files past the size limit are left out.
    """
    if not 1 <= limit <= MAX_MATCHES:
        raise ValueError(f"limit must be between 1 and {MAX_MATCHES}, not {limit}.")
    root, expression = tools_root(), compile_pattern(pattern)
    top = confine(root, path)
    depends_on(f"path:{top}")
    matches = (match for name in walk(root, top) for match in search_file(root, name, expression))
    return list(itertools.islice(matches, limit))


def tools_root() -> Path:
    return Path(os.environ.get("TOOLS_ROOT") or Path(__file__).parents[1]).resolve()


def confine(root: Path, path: str) -> str:
    """Follow every link in `path`, and return its name below the root, if that is where it ends."""
    resolved = Path(os.path.realpath(root / path))
    if not resolved.is_relative_to(root):
        raise PermissionError(f"{path} is outside the folder that the tools may read.")
    name = resolved.relative_to(root)
    if any(SECRET_NAME.match(part) for part in name.parts):
        raise PermissionError(f"{path} may hold secrets, so the tools do not read it.")
    return str(name)


def read_confined(root: Path, name: str) -> bytes:
    with open_confined(root, name, os.O_RDONLY) as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is larger than the limit of {MAX_FILE_BYTES} bytes.")
        return file.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


@contextmanager
def open_confined(root: Path, name: str, flags: int) -> Iterator[BinaryIO]:
    """Open a name from `confine`, following no link that was put into it since."""
    descriptor, parts = os.open(root, os.O_RDONLY), name.split("/")
    try:
        for part, how in zip(parts, [*[os.O_RDONLY] * (len(parts) - 1), flags], strict=True):
            # O_NONBLOCK, because opening a named pipe would wait for its other end.
            inner = os.open(part, how | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise ValueError(f"{name} is not a regular file.")
        with open(descriptor, "rb" if flags == os.O_RDONLY else "wb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def walk(root: Path, top: str) -> Iterator[str]:
    """Yield `top`, then the names of the folders and files to search in it, in a fixed order."""
    (root / top).lstat()  # A missing path is an error, not an empty tree.
    yield top
    for folder, folders, files in os.walk(root / top):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in SKIPPED_FOLDERS)
        prefix = f"{Path(folder).relative_to(root)}/".removeprefix("./")
        yield from (prefix + name for name in folders + sorted(files) if name[0] != ".")


def version_of(list_names: Callable[[Path], Iterable[str]]) -> str:
    """Return a value that is never the same again once one of the files has changed.

    Every write moves a file's ctime, which no program can set back, unless it falls into the same
    clock tick as the write before. So a state counts only once that tick is over. A state that is
    still moving, or cannot be read, gets a value that matches no other call.
    """
    for _ in range(2):
        root, started = tools_root(), time.time_ns()
        try:
            states = [(name, os.lstat(f"{root}/{name}")) for name in list_names(root)]
        except (OSError, ValueError):
            break
        if all(has_settled(status.st_ctime_ns, started) for _, status in states):
            facts = [(n, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in states]
            return hashlib.sha256(ascii([root, facts]).encode()).hexdigest()
        time.sleep(FINE_TICK_NS / SECOND_NS)
    return uuid.uuid4().hex


def has_settled(changed_ns: int, now_ns: int) -> bool:
    return now_ns - changed_ns >= (FINE_TICK_NS if changed_ns % SECOND_NS else COARSE_TICK_NS)


def compile_pattern(pattern: str) -> Any:
    """RE2 takes time linear in the text, so no pattern can hang a worker."""
    if not isinstance(pattern, str):
        raise TypeError(f"The pattern must be a string, not {type(pattern).__name__}.")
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


def search_file(root: Path, name: str, expression: Any) -> Iterator[Match]:
    try:
        content = read_confined(root, name)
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
        yield Match(path=name, line=line, text=text)
        position, line = end + 1, line + 1
