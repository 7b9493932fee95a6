"""One Flower's view of the cache. Redis is only ever used from this module's threads."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from celery import Celery

from cache_middleware.admin.actions import task_cache_of
from cache_middleware.admin.details import waiting_calls
from cache_middleware.admin.names import cached_tasks
from cache_middleware.celery.cache import TaskCache
from cache_middleware.core.errors import CacheError
from cache_middleware.flower.metrics import Exporter
from cache_middleware.flower.snapshot import Snapshot, take_snapshot
from cache_middleware.store.activity import read_purge_mark
from cache_middleware.store.upkeep import PURGE_MARK_SECONDS

TENANT_METRICS = "cache_tenant_metrics"
_DASHBOARD = "cache_dashboard"
# A fleet of up to this many tenants is read for every request, and nothing of it is kept.
_FEW_TENANTS = 200
# A larger one is read again once its snapshot is this many times as old as it took to read.
_REST = 5
_KEPT_SECONDS = PURGE_MARK_SECONDS / 2

T = TypeVar("T")


class Dashboard:
    def __init__(self, app: Celery, tenant_metrics: bool) -> None:
        self._app = app
        self._exporter = Exporter(tenant_metrics)
        # Not Flower's own threads, which a frozen cache server would then hold up.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="cache-dashboard")
        self._kept: Snapshot | None = None
        self._reading: asyncio.Task[Snapshot] | None = None

    def start(self) -> None:
        """The first reading is where the exported counters begin."""
        self._read_once()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` with the app's TaskCache and `args`, off the event loop."""
        cache = task_cache_of(self._app)
        return await asyncio.wrap_future(self._threads.submit(function, cache, *args))

    async def snapshot(self, *, patient: bool = False) -> Snapshot:
        """Never one from before a purge.

        While a large fleet is being read again, it returns the last one, unless `patient`.
        """
        asked = time.monotonic()
        mark = await self.run(lambda cache: read_purge_mark(cache.store))
        while True:
            if self._kept and self._kept.purge_mark != mark:
                self._kept = None
            if self._kept and not _is_due(self._kept):
                return self._kept
            reading = self._read_once()
            if self._kept and not patient:
                return self._kept
            if (snapshot := await reading).started >= asked:
                return snapshot

    async def metrics(self) -> bytes:
        snapshot = None
        with suppress(CacheError):
            snapshot = await self.snapshot(patient=True)
        waiting: dict[str, int] = {}
        with suppress(CacheError):  # an app without a TaskCache
            waiting = await self.run(_waiting_by_queue)
        text = self._threads.submit(self._exporter.text, snapshot, waiting)
        return await asyncio.wrap_future(text)

    def forget(self) -> None:
        """After a purge or a new quota, let go of all that was read of the tenant."""
        self._kept = None
        self._read_once()

    def _read_once(self) -> asyncio.Task[Snapshot]:
        if self._reading is None:
            self._reading = asyncio.create_task(self._read())
            # Reads its error, which asyncio would log if no request were waiting for it.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._reading

    async def _read(self) -> Snapshot:
        try:
            snapshot = await self.run(self._take)
        finally:
            self._reading = None
        self._kept = snapshot if len(snapshot.records) > _FEW_TENANTS else None
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._expire, snapshot.started)
        return snapshot

    def _take(self, cache: TaskCache) -> Snapshot:
        snapshot = take_snapshot(cache.store)
        self._exporter.advance(snapshot, cached_tasks(cache))
        return snapshot

    def _expire(self, started: float) -> None:
        if self._kept and self._kept.started == started:
            self._kept = None


def dashboard_of(flower: Any) -> Dashboard:
    settings = flower.settings
    if _DASHBOARD not in settings:
        settings[_DASHBOARD] = Dashboard(flower.capp, settings.get(TENANT_METRICS, False))
    dashboard: Dashboard = settings[_DASHBOARD]
    return dashboard


def _is_due(snapshot: Snapshot) -> bool:
    return snapshot.age > _REST * snapshot.seconds


def _waiting_by_queue(cache: TaskCache) -> dict[str, int]:
    if (waiting := waiting_calls(cache)) is None:
        return {}
    return dict.fromkeys(cache.app.amqp.queues, 0) | waiting
