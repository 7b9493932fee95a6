"""What it takes for Celery itself to lose no call on Redis, so that each loss is the cache's.

Settings bring a dead worker's messages back, but two short windows remain, with or without a
cache. kombu pops a message and only then lists it as unacknowledged. Celery stores a chord
member's result, tells the chord in later steps, and never repeats a task whose result is stored.
So workers are hit outside those windows. That leaves every moment of the cache's own work open.
"""

import fcntl
import os
import signal
from contextlib import contextmanager, nullcontext

import psutil
from celery import signals
from celery.backends.redis import RedisBackend

from worker.local import wait_until


def settings(visibility_timeout):
    return {
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "worker_lost_wait": 1,
        "broker_transport_options": {
            "visibility_timeout": visibility_timeout,
            # By default a worker looks for such messages every 100 s, and one that is killed
            # while it looks keeps the others from it for 300 s.
            "unacked_restore_interval": 1,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": 2,
        },
    }


def mark_safe_moments(folder):
    """For the app's module, and so for its workers."""

    def outside_faults(mark):
        def guarded(self, *args, **options):
            request = options.get("request") or args[2]
            with _lock(folder, fcntl.LOCK_SH) if request and request.chord else nullcontext():
                return mark(self, *args, **options)

        return guarded

    RedisBackend.mark_as_done = outside_faults(RedisBackend.mark_as_done)

    @signals.task_received.connect(weak=False)
    def stop_if_asked(**_):
        if (folder / f"stop{os.getpid()}").exists():
            os.kill(os.getpid(), signal.SIGSTOP)


def between_chord_steps(folder):
    """A context in which no worker is telling a chord of a result."""
    return _lock(folder, fcntl.LOCK_EX)


def stop_between_messages(folder, worker, send_message):
    """Stop a worker's main process when it has listed one message, and not asked for the next."""
    request, process = folder / f"stop{worker.pid}", psutil.Process(worker.pid)
    request.touch()

    def has_stopped():
        if process.status() == psutil.STATUS_STOPPED:
            return True
        return send_message() and False

    wait_until(has_stopped, 60, "the worker to receive a message")
    request.unlink()


@contextmanager
def _lock(folder, kind):
    with (folder / "chords.lock").open("w") as file:
        fcntl.flock(file, kind)
        yield
