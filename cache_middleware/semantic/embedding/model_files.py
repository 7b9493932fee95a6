"""A model's files: a folder that the user chose, or a pinned download that no task waits for."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from cache_middleware.core.errors import CacheError

_RETRY_DOWNLOAD_AFTER = 60.0
# In a process of its own, a download outlives a pool child, and a worker can fork at any moment
# without inheriting half an import. The hub's client lets only one process fetch each file.
_DOWNLOAD = """
import sys
from huggingface_hub import hf_hub_download

cache, repository, revision, *names = sys.argv[1:]
try:
    for name in names:
        hf_hub_download(repository, name, revision=revision, cache_dir=cache)
except Exception as error:
    print(type(error).__name__)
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


class Release(NamedTuple):
    """The files of one revision of a Hugging Face repository, and what it takes to run them."""

    repository: str
    revision: str
    names: Sequence[str]
    folder_variable: str
    extra: str
    modules: Sequence[str]

    def chosen_folder(self, folder: str | os.PathLike[str] | None) -> Path | None:
        """The folder given as an argument, else the one in the environment, if any."""
        choice = folder or os.environ.get(self.folder_variable)
        return Path(choice).expanduser().absolute() if choice else None


class ModelFiles:
    """A release's files in `folder`, or else in the hub's cache."""

    def __init__(self, release: Release, folder: Path | None) -> None:
        self._release, self._folder = release, folder
        self._downloading = PerProcess(threading.Lock)
        self._failure: str | None = None

    def folder(self) -> Path:
        """Where the files are. If they are not there yet, start fetching them and raise."""
        if folder := self._find():
            return folder
        message = self._failure or (
            f"{self._release.repository} is still downloading, and is used once it has arrived. "
            f"To skip the download, set {self._release.folder_variable} to a local copy."
        )
        if self._downloading.get().acquire(blocking=False):
            threading.Thread(target=self._download, name="cache-models", daemon=True).start()
        raise ModelError(message)

    def wait(self) -> None:
        """Block until the files are there, or raise if they cannot be had."""
        if self._find():
            return
        release, cache = self._release, _hub_cache()
        arguments = [str(cache), release.repository, release.revision, *release.names]
        download = subprocess.run(
            [sys.executable, "-P", "-c", _DOWNLOAD, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        if not self._find():
            cause = download.stdout.strip() or f"exit status {download.returncode}"
            self._failure = (
                f"{release.repository} could not be downloaded to {cache} ({cause}). "
                "Allow access to huggingface.co and to that folder, "
                f"or set {release.folder_variable} to a local copy."
            )
            raise ModelError(self._failure)

    def _download(self) -> None:
        with contextlib.suppress(ModelError, OSError):  # the next call of folder() reports it
            self.wait()
        time.sleep(_RETRY_DOWNLOAD_AFTER)
        self._downloading.get().release()

    def _find(self) -> Path | None:
        repository, revision, names, _, extra, modules = self._release
        for module in modules:
            if importlib.util.find_spec(module) is None:
                raise ModelError(
                    f"{repository} needs {module}, which is not installed. "
                    f'Install celery-cache-middleware with its "{extra}" extra.'
                )
        snapshot = _hub_cache() / f"models--{repository.replace('/', '--')}/snapshots/{revision}"
        folder = self._folder or snapshot
        missing = [name for name in names if not (folder / name).is_file()]
        if missing and self._folder:
            raise ModelError(
                f"The model folder {folder} lacks {' and '.join(missing)}. "
                f"Put a copy of {repository} there."
            )
        return None if missing else folder


def _hub_cache() -> Path:
    """The hub's documented cache folder, found without importing its client beside a fork."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or Path(caches, "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
