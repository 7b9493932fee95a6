"""`celery cache warm`: fills the cache by making the calls of a file."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from celery.backends.base import DisabledBackend

from cache_middleware.admin import formats, names
from cache_middleware.admin.call_files import Failure, Line, read_calls
from cache_middleware.admin.commands import options, output
from cache_middleware.celery import awaiting
from cache_middleware.celery.cache import TaskCache
from cache_middleware.celery.task import CachedTask
from cache_middleware.core import context
from cache_middleware.core.errors import RequestError
from cache_middleware.core.outcomes import Outcome
from cache_middleware.engine.drivers import ASYNCIO


@click.command()
@click.argument("task")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-t", "--tenant", metavar="NAME", help="For the lines that name none.")
@click.option("-c", "--concurrency", default=8, type=click.IntRange(1, 10_000), show_default=True)
@click.option("--timeout", default=600.0, type=click.FloatRange(0), help="Seconds for each call.")
@options.json_option
def warm(
    task: str, file: Path, tenant: str | None, concurrency: int, timeout: float, as_json: bool
) -> None:
    """Have the workers run TASK for each line of FILE, so that later calls hit.

    A line is a JSON array of arguments, an object of keyword arguments, or an object with "args"
    or "kwargs" and perhaps "tenant" and "user". The exit code is 1 if any line failed.
    """
    cache = options.app_cache()
    tasks = names.cached_tasks(cache)
    warmer = _Warmer(cache, tasks[names.known_task(task, tasks)], tenant, timeout)
    with (
        file.open(encoding="utf-8-sig", errors="surrogateescape") as text,
        # A pipe has no size, and then the bar only counts.
        click.progressbar(
            read_calls(text), _count_lines(file), "Calls", show_pos=True, file=sys.stderr
        ) as lines,
    ):
        asyncio.run(warmer.run(iter(lines), concurrency))

    failures = sorted(warmer.failures)
    if as_json:
        output.print_json({"outcomes": warmer.outcomes, "failed": [f._asdict() for f in failures]})
    else:
        for failure in failures:
            output.say(f"Line {failure.line}: {failure.problem}.")
        ran, stored = warmer.outcomes[Outcome.MISS], warmer.outcomes.total()
        calls = formats.counted(stored, "call", "calls")
        output.say(f"Warmed {calls}, of which {ran:,} had to run. {len(failures):,} failed.")
    sys.exit(1 if failures else 0)


def _count_lines(file: Path) -> int | None:
    if not file.is_file():
        return None
    with file.open("rb") as lines:
        return sum(not line.isspace() for line in lines)


class _Warmer:
    def __init__(
        self, cache: TaskCache, task: CachedTask, tenant: str | None, timeout: float
    ) -> None:
        assert task.cache_pipeline  # it is among the cached tasks
        self._plan = task.cache_pipeline.plan
        if not self._plan.policy.ttl:
            raise RequestError(f"{task.name} has SingleFlight, which stores nothing")
        if isinstance(task.backend, DisabledBackend):
            raise RequestError("warming needs a result backend, to learn how each call has ended")
        self._cache, self._task, self._tenant, self._timeout = cache, task, tenant, timeout
        self.outcomes: Counter[Outcome] = Counter()
        self.failures: list[Failure] = []

    async def run(self, lines: Iterator[Line | Failure], concurrency: int) -> None:
        async def take_lines() -> None:
            for line in lines:
                if isinstance(line, Failure):
                    self.failures.append(line)
                elif problem := await self._warm(line):
                    self.failures.append(Failure(line.number, problem.rstrip(".")))

        await asyncio.gather(*(take_lines() for _ in range(concurrency)))

    async def _warm(self, line: Line) -> str | None:
        """What went wrong, if anything did."""
        task, tenant = self._task, self._tenant if line.tenant is None else line.tenant
        try:
            self._plan.parameters.bind(line.args, line.kwargs)
        except TypeError as error:
            return f"{task.name} does not take these arguments: {error}"
        with context.changed(tenant=tenant, user=line.user):
            if self._cache.tenant() is None and self._plan.policy.scope != "global":
                return "it has no tenant: give it one, or pass --tenant"
            wanted: dict[str, Any] = {"ignore_result": False} if task.ignore_result else {}
            try:
                result = await awaiting.send(task, line.args, line.kwargs, **wanted)
                await self._cache.wait(result, self._timeout)
            except Exception as error:
                return f"{type(error).__name__}: {error}"
            outcome = await ASYNCIO.work(self._cache.outcome, result)
            # What `vary` reads may be another here than in the worker.
            if outcome is Outcome.MISS and self._plan.policy.vary is None:
                next_call = await task.aexplain(*line.args, **line.kwargs)
                if next_call.outcome is Outcome.MISS:
                    return "it ran, but its result was not kept, as when `cache_if` refuses it"
        if outcome is Outcome.UNCACHED:
            return "it ran uncached; `celery cache stats` says why"
        self.outcomes[outcome or Outcome.MISS] += 1
        return None
