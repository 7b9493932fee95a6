"""The bodies that every contender of the benchmarks runs. It imports no cache."""

import logging
import os
import time
from functools import cache
from pathlib import Path

from tests.support.app import FOLDER_VARIABLE

# The workers log at INFO to say that they are ready. By default, they log nothing for a task.
for name in ("celery.app.trace", "celery.worker.strategy"):
    logging.getLogger(name).setLevel(logging.WARNING)


@cache
def document(size):
    """Search results whose JSON is about `size` bytes long."""
    return [
        {
            "path": f"src/module_{n}.py",
            "line": n * 7,
            "text": f"def handler_{n}(request, user):  # ok",
        }
        for n in range(max(1, size // 84))
    ]


def work(key, size, seconds):
    if seconds:
        note_run()
        time.sleep(seconds)
        with Path(os.environ[FOLDER_VARIABLE], "ends").open("a") as file:
            print(time.time(), file=file)
    return document(size)


def answer(question, tenant, seconds):
    """The answer names what it was made for, so that a wrong one shows."""
    note_run()
    time.sleep(seconds)
    return {"question": question, "tenant": tenant, "sources": document(1000)}


def note_run():
    with Path(os.environ[FOLDER_VARIABLE], "runs").open("ab", buffering=0) as file:
        file.write(b".")


def take_run_count():
    runs = Path(os.environ[FOLDER_VARIABLE], "runs")
    count = runs.stat().st_size
    runs.write_bytes(b"")
    runs.with_name("ends").write_bytes(b"")
    return count


def first_run_ended():
    return float(Path(os.environ[FOLDER_VARIABLE], "ends").read_text().split()[0])
