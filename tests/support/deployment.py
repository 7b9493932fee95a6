"""Servers, workers and a caller's app, all for one app module. Usable without pytest."""

import importlib
import inspect
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from celery import _state

from cache_middleware.store.store import flush_all_hits
from tests.support.app import FOLDER_VARIABLE, SETTINGS_VARIABLE, read_runs
from worker.local import RedisServer, Worker


def forget_shared_tasks(module_name):
    """Stop Celery from copying a module's tasks into every app that is created later."""
    for finalizer in list(_state._on_app_finalizers):
        function = inspect.getclosurevars(finalizer).nonlocals.get("fun")
        if function is not None and function.__module__ == module_name:
            _state._on_app_finalizers.discard(finalizer)


class Deployment:
    """Database 0 of `server` is the broker and database 1 the backend, unless `settings` differ.

    `cache_server` is True, or a list of server arguments, for a separate server as the cache.
    """

    def __init__(
        self,
        app,
        *,
        workers=1,
        pool="prefork",
        concurrency=2,
        arguments=(),
        settings=None,
        env=None,
        cache_server=False,
        flavour=None,
    ):
        self.module_name = app
        self.workers = []
        self._worker_count = workers
        self._worker_options = {"pool": pool, "concurrency": concurrency, "arguments": arguments}
        self._cleanup = ExitStack()
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "runs").touch()

        self.server = self.cache_server = RedisServer(flavour=flavour)
        self.settings = {
            "broker_url": self.server.database_url(0),
            "result_backend": self.server.database_url(1),
        }
        if cache_server:
            server_arguments = () if cache_server is True else cache_server
            self.cache_server = RedisServer(*server_arguments, flavour=flavour)
            self.settings["task_cache_url"] = self.cache_server.url
        self.settings.update(settings or {})
        self.env = {
            SETTINGS_VARIABLE: json.dumps(self.settings),
            FOLDER_VARIABLE: str(self.folder),
            **(env or {}),
        }

    def __enter__(self):
        try:
            for server in {self.server, self.cache_server}:
                self._cleanup.enter_context(server)
            for _ in range(self._worker_count):
                self.add_worker(wait=False)
            self._import_app()
            for worker in self.workers:
                worker.wait_until_ready()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def add_worker(self, *, app=None, settings=None, env=None, wait=True, **options):
        """Start one more worker, with the deployment's options unless others are given."""
        options = {**self._worker_options, **options}
        worker_settings = json.dumps({**self.settings, **(settings or {})})
        worker = Worker(
            app or self.module_name,
            *options.pop("arguments"),
            name=f"worker{len(self.workers) + 1}",
            env={**self.env, SETTINGS_VARIABLE: worker_settings, **(env or {})},
            **options,
        )
        self._cleanup.callback(worker.close)
        self.workers.append(worker)
        return worker.start(wait=wait)

    def runs(self, label=None):
        """Return the runs that bodies noted with `record_run`, oldest first."""
        return read_runs(self.folder, label)

    def worker_of(self, run):
        return next(worker for worker in self.workers if worker.hostname == run.hostname)

    def release(self, gate="gate"):
        (self.folder / f"{gate}.open").touch()

    def logs(self):
        return "\n".join(worker.log() for worker in self.workers)

    def activate(self):
        """Return a context in which this process has the workers' environment."""
        self.app.set_current()
        return mock.patch.dict(os.environ, self.env)

    def reset(self):
        """Forget runs, gates, results and entries, but not the queues' bindings and workers."""
        flush_all_hits()  # or the last test's would be counted in the next
        (self.folder / "runs").write_text("")
        for gate in self.folder.glob("*.open"):
            gate.unlink()
        with self.server.client(0) as broker, self.server.client(1) as backend:
            backend.flushdb()
            kept = (b"_kombu", b":waiting:workers")
            if keys := [key for key in broker.scan_iter() if not any(k in key for k in kept)]:
                broker.delete(*keys)
        if self.cache_server is not self.server:
            self.cache_server.flush()

    def _import_app(self):
        # An earlier deployment's copy of the module points at servers that are gone.
        sys.modules.pop(self.module_name, None)
        forget_shared_tasks(self.module_name)
        self._cleanup.callback(forget_shared_tasks, self.module_name)
        with mock.patch.dict(os.environ, self.env):
            self.tasks = importlib.import_module(self.module_name)
            self.app = self.tasks.app
            self.app.finalize()
        self._cleanup.callback(self._close_app)

    def _close_app(self):
        # A result that is collected later would try, for long, to unsubscribe from a dead server.
        if consumer := getattr(self.app.backend, "result_consumer", None):
            consumer.cancel_for = lambda task_id: None
            consumer.stop()
        self.app.close()
