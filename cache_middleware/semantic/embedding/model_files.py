"""A model's files: a folder that the user chose, or a pinned download that no task waits for.

The download runs in a process of its own, so it outlives a short-lived pool child, and a worker
can fork at any moment without inheriting half an import or a held lock.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Generic, TypeVar

from cache_middleware.core.errors import CacheError

_RETRY_DOWNLOAD_AFTER = 60.0
_POLL_INTERVAL = 0.2
_ANOTHER_PROCESS_DOWNLOADS = 75
_DOWNLOAD = f"""
import sys
from filelock import FileLock, Timeout
from huggingface_hub import hf_hub_download

lock, cache, repository, revision, *names = sys.argv[1:]
try:
    with FileLock(lock, timeout=0):
        for name in names:
            hf_hub_download(repository, name, revision=revision, cache_dir=cache)
except Timeout:
    sys.exit({_ANOTHER_PROCESS_DOWNLOADS})
except Exception as error:
    sys.exit(type(error).__name__)
"""

T = TypeVar("T")


class ModelError(CacheError):
    """A model cannot be used now. The message names the cause and the fix, never a text."""


class PerProcess(Generic[T]):
    """A value that each process makes for itself on first use, never one from before a fork."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._locks: dict[int, threading.Lock] = {}
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._values:
            with self._locks.setdefault(pid, threading.Lock()):
                if pid not in self._values:
                    self._values[pid] = self._make()
        return self._values[pid]


class _Download:
    """This process's latest attempt to fetch the files."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None
        self.output: IO[bytes] | None = None
        self.failure: str | None = None
        self.retry_at = 0.0

    def advance(self, arguments: Sequence[str]) -> None:
        """Collect the attempt if it has ended, or start one if it is time to."""
        if self.process is None or self.output is None:
            if time.monotonic() >= self.retry_at:
                self._start(arguments)
        elif (status := self.process.poll()) is not None:
            with self.output as output:
                output.seek(0)
                last_words = output.read().decode(errors="replace").split()[-1:]
            self.process = self.output = None
            busy = status in (0, _ANOTHER_PROCESS_DOWNLOADS)
            self.failure = None if busy else "".join(last_words) or f"exit status {status}"
            self.retry_at = time.monotonic() + (2.0 if busy else _RETRY_DOWNLOAD_AFTER)

    def _start(self, arguments: Sequence[str]) -> None:
        self.failure = None
        self.output = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the process ends
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _DOWNLOAD, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self.output,
            start_new_session=True,
        )


class ModelFiles:
    """The named files of one revision of a Hugging Face repository, or of a local copy."""

    def __init__(
        self,
        repository: str,
        revision: str,
        names: Sequence[str],
        *,
        folder: Path | None,
        folder_variable: str,
        extra: str,
        modules: Sequence[str],
    ) -> None:
        self._repository = repository
        self._revision = revision
        self._names = names
        self._folder = folder
        self._folder_variable = folder_variable
        self._extra = extra
        self._modules = modules
        self._download = PerProcess(_Download)
        self._found: Path | None = None

    def folder(self) -> Path:
        """Where the files are. If they are not there yet, start fetching them and raise."""
        if (folder := self._look()) is None:
            raise ModelError(
                f"{self._repository} is still downloading, and is used as soon as it has arrived. "
                f"To skip the download, set {self._folder_variable} to a local copy."
            )
        return folder

    def wait(self) -> None:
        """Block until the files are there, or raise if they cannot be had."""
        while self._look() is None:
            time.sleep(_POLL_INTERVAL)

    def _look(self) -> Path | None:
        if self._found is None:
            self._require_extra()
            self._found = self._in_folder(self._folder) if self._folder else self._in_hub_cache()
        return self._found

    def _require_extra(self) -> None:
        for module in self._modules:
            if importlib.util.find_spec(module) is None:
                raise ModelError(
                    f"{self._repository} needs {module}, which is not installed. "
                    f'Install celery-cache-middleware with its "{self._extra}" extra.'
                )

    def _missing_from(self, folder: Path) -> list[str]:
        return [name for name in self._names if not (folder / name).is_file()]

    def _in_folder(self, folder: Path) -> Path:
        if missing := self._missing_from(folder):
            raise ModelError(
                f"The model folder {folder} lacks {' and '.join(missing)}. "
                f"Put a copy of {self._repository} there."
            )
        return folder

    def _in_hub_cache(self) -> Path | None:
        cache = _hub_cache()
        stem = "models--" + self._repository.replace("/", "--")
        snapshot = cache / stem / "snapshots" / self._revision
        if not self._missing_from(snapshot):
            return snapshot
        lock = cache / ".locks" / stem / "cache_middleware.lock"
        download = self._download.get()
        with download.lock:
            download.advance(
                [str(lock), str(cache), self._repository, self._revision, *self._names]
            )
            if download.failure:
                raise ModelError(
                    f"{self._repository} could not be downloaded to {cache} ({download.failure}). "
                    f"Allow access to huggingface.co and to that folder, "
                    f"or set {self._folder_variable} to a local copy."
                )
        return None


def chosen_folder(folder: str | os.PathLike[str] | None, variable: str) -> Path | None:
    """The folder given as an argument, else the one in an environment variable, if any."""
    choice = folder or os.environ.get(variable)
    return Path(choice).expanduser().absolute() if choice else None


def _hub_cache() -> Path:
    """The hub's documented cache folder, found without importing its client beside a fork."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or Path(caches, "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
