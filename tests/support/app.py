"""What an app module under `tests/apps` uses, in the workers and in the test's own process."""

import json
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from celery import Celery, current_task

SETTINGS_VARIABLE = "TEST_APP_SETTINGS"
FOLDER_VARIABLE = "TEST_APP_FOLDER"


class Run(NamedTuple):
    label: object
    pid: int
    hostname: str | None
    task_id: str | None
    time: float


def make_app(name="tests", **options):
    """Return an app with the deployment's URLs and settings. Add `TaskCache(app)` yourself."""
    app = Celery(name, **options)
    app.conf.update(json.loads(os.environ[SETTINGS_VARIABLE]))
    return app


def record_run(label=None):
    """Note that a body ran, in a file, and return how often this label has now run."""
    request = current_task.request if current_task else None
    run = Run(label, os.getpid(), request and request.hostname, request and request.id, time.time())
    folder = Path(os.environ[FOLDER_VARIABLE])
    with (folder / "runs").open("ab", buffering=0) as file:
        file.write(json.dumps(run).encode() + b"\n")
    return len(read_runs(folder, label))


def read_runs(folder, label=None):
    # The last piece is empty, or a line still being written.
    lines = (folder / "runs").read_text().split("\n")[:-1]
    runs = [Run(*json.loads(line)) for line in lines]
    return [run for run in runs if label is None or run.label == label]


def hold(gate="gate", timeout=120):
    """Block a body until the test calls `release(gate)`."""
    deadline = time.monotonic() + timeout
    while not Path(os.environ[FOLDER_VARIABLE], f"{gate}.open").exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The test never released {gate!r}.")
        time.sleep(0.01 + threading.active_count() / 1000)  # or many would starve their worker
