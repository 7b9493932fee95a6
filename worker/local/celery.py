"""Celery's programs as local processes."""

import sys
from collections.abc import Mapping

from worker.local.process import Process


def celery_command(app: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "celery", "-A", app, *arguments]


class Worker(Process):
    """`arguments` are further options of `celery worker`."""

    def __init__(
        self,
        app: str,
        *arguments: str,
        name: str = "worker",
        pool: str = "prefork",
        concurrency: int = 2,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.hostname = f"{name}@localhost"
        command = celery_command(
            app,
            "worker",
            f"--hostname={self.hostname}",
            f"--pool={pool}",
            f"--concurrency={concurrency}",
            "--loglevel=INFO",
            "--without-mingle",
            "--without-gossip",
            *arguments,
        )
        super().__init__(command, env=env)

    def is_ready(self) -> bool:
        return f"{self.hostname} ready." in self.latest_log()
