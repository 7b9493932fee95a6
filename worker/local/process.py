"""A child process that can be frozen, killed and restarted, and never outlives its starter."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil

from worker.local.binaries import PROJECT_ROOT

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 120.0

# Each child shares a process group with a guard, which reads a pipe that only the starter holds
# open. However the starter ends, the read returns and the guard kills the group.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]
_lifeline = list(os.pipe())

T = TypeVar("T")


def _replace_inherited_lifeline() -> None:
    for end in _lifeline:
        os.close(end)
    _lifeline[:] = os.pipe()


os.register_at_fork(after_in_child=_replace_inherited_lifeline)

_ports_given: set[int] = set()


def free_port() -> int:
    """Return a loopback port that is free now and that no earlier call has returned."""
    while True:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(
    condition: Callable[[], T | None], timeout: float = 30.0, message: str = "a condition"
) -> T:
    """Poll `condition` and return its first true value, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {message}.")
        time.sleep(0.01)
    return value


class Process:
    """A command with a private scratch folder. `with` starts it and later removes every trace."""

    def __init__(
        self,
        command: Sequence[str | Path] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path = PROJECT_ROOT,
    ) -> None:
        self.command = list(command)
        self.env = dict(env or {})
        self.cwd = cwd
        self._scratch = tempfile.TemporaryDirectory(prefix="task-cache-")
        self.folder = Path(self._scratch.name)
        self._log_file = self.folder / "output.log"
        self._log_file.touch()
        self._log_start = 0
        self._guard: subprocess.Popen[bytes] | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._started_child().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *, wait: bool = True) -> Self:
        """Start the command, first killing whatever is left of an earlier start."""
        self.kill()
        self._log_start = self._log_file.stat().st_size
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=_lifeline[0],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with self._log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.cwd,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **self.env},
                process_group=self._guard.pid,
            )
        if wait:
            self.wait_until_ready()
        return self

    def is_ready(self) -> bool:
        """Subclasses say here when the program has begun to serve."""
        return True

    def wait_until_ready(self) -> None:
        with suppress(TimeoutError):
            wait_until(lambda: self.is_ready() or not self.running, START_TIMEOUT)
        if not self.is_ready():
            command = " ".join(map(str, self.command))
            raise RuntimeError(f"`{command}` did not start. It printed:\n{self.latest_log()}")

    def log(self) -> str:
        """Return all that the command has printed, over every start."""
        return self._log_file.read_text(errors="replace")

    def latest_log(self) -> str:
        return self._log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.pid).children(recursive=True) if self.running else []

    def freeze(self) -> None:
        """Pause the process and its children. Their sockets stay open and answer nothing."""
        self._signal_tree(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_tree(signal.SIGCONT)

    def wait(self, timeout: float = START_TIMEOUT) -> int:
        """Wait for the command to end by itself, and return its exit code."""
        return self._started_child().wait(timeout)

    def stop(self, timeout: float = 30.0) -> None:
        """Ask for a clean shutdown, and kill what remains after `timeout`."""
        if self.running:
            self.thaw()
            os.kill(self.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.wait(timeout)
        self.kill()

    def kill(self) -> None:
        """SIGKILL the process and its children."""
        if self._guard is not None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.wait()
            self._guard = None
        if self.running:
            self.wait()

    def close(self) -> None:
        self.kill()
        self._scratch.cleanup()

    def _started_child(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError("The process has not been started.")
        return self._child

    def _signal_tree(self, number: signal.Signals) -> None:
        if self.running:
            os.kill(self.pid, number)
        for child in self.children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)
