"""Flower as a local process, with a client for it."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from worker.local import Process, celery_command, free_port, is_listening

USER = ("operator", "secret")
WITH_LOGIN = f"--basic-auth={':'.join(USER)}"


class Flower(Process):
    def __init__(self, app, *options, env, command=("cache", "flower"), port=None, store=None):
        """`store` is this process's. The hits that it has gathered are sent before each request."""
        self._store = store
        self.port = port or free_port()
        address = ["--address=127.0.0.1", f"--port={self.port}"]
        super().__init__(celery_command(app, *command, *address, *options), env=env)
        self.url = f"http://127.0.0.1:{self.port}"
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self._user = USER if WITH_LOGIN in options else None

    def is_ready(self):
        return is_listening(self.port)

    def close(self):
        self._client.close()
        super().close()

    def request(self, method, path, **options):
        if self._store:
            self._store.flush_hits()
        return self._client.request(method, path, **{"auth": self._user} | options)

    def get(self, path, **query):
        return self.request("GET", path, params=query)

    def overview(self, **query):
        return self.get("/api/cache", **query).raise_for_status().json()

    def act(self, action, **body):
        return self.request("POST", f"/api/cache/{action}", json=body)

    def metrics(self):
        """Our samples, as {(name, *label values): value}."""
        text = self.request("GET", "/metrics", auth=None).raise_for_status().text
        return {
            (sample.name.removeprefix("celery_cache_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name.startswith("celery_cache_")
        }
