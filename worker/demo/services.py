"""The demo's processes: a server, a stand-in provider, two workers, beat and Flower."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from worker.local import (
    LOOPBACK,
    Process,
    RedisServer,
    Worker,
    celery_command,
    free_port,
    is_listening,
)
from worker.local.binaries import PROJECT_ROOT
from worker.provider import StandInProvider

APP = "worker.app"
STAND_IN_LATENCY = 1.0


class Beat(Process):
    def __init__(self) -> None:
        super().__init__()
        schedule = f"--schedule={self.folder / 'schedule'}"
        self.command = [*celery_command(APP, "beat", "--loglevel=INFO", schedule)]

    def is_ready(self) -> bool:
        return "beat: Starting" in self.latest_log()


class Flower(Process):
    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}/cache"
        self.user, self.password = "demo", secrets.token_hex(8)
        super().__init__(
            celery_command(APP, "cache", "flower", f"--address={LOOPBACK}", f"--port={self.port}"),
            env={"FLOWER_BASIC_AUTH": f"{self.user}:{self.password}"},
        )

    def is_ready(self) -> bool:
        return is_listening(self.port)


@contextmanager
def _copy_of_project() -> Iterator[str]:
    """What the tools read, and all that they may write to."""
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("cache_middleware", "docs"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(PROJECT_ROOT / folder, f"{copy}/{folder}", ignore=ignore)
        yield copy


@contextmanager
def running_services() -> Iterator[Flower]:
    """Start everything, and point this process's environment at it, as the workers' is."""
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer())
        for name in list(os.environ):
            if name.startswith(("CELERY_", "FLOWER_", "TASK_CACHE_URL")):
                del os.environ[name]  # They would lead to the user's own servers.
        os.environ.update(
            CELERY_BROKER_URL=server.database_url(0),
            CELERY_RESULT_BACKEND=server.database_url(1),
            TOOLS_ROOT=stack.enter_context(_copy_of_project()),
        )
        if not os.environ.get("LLM_BASE_URL"):
            provider = stack.enter_context(StandInProvider(latency=STAND_IN_LATENCY))
            os.environ["LLM_BASE_URL"] = provider.openai_url

        flower = Flower()
        processes = [Worker(APP, name="worker1"), Worker(APP, name="worker2"), Beat(), flower]
        for process in processes:
            stack.callback(process.close)
            process.start(wait=False)
        for process in processes:
            process.wait_until_ready()
        yield flower
