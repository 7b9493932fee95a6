"""A private Redis or Valkey server on loopback."""

from typing import Any

from redis import Redis

from worker.local.binaries import Flavour, server_binary
from worker.local.process import LOOPBACK, Process, free_port


class RedisServer(Process):
    """`arguments` are the server's own, such as `"--maxmemory", "8mb"`, and override ours."""

    def __init__(self, *arguments: str, flavour: Flavour | None = None) -> None:
        super().__init__()
        self.port = free_port()
        self.url = self.database_url(0)
        # A Sentinel needs a file to keep its state in.
        config = self.folder / "server.conf"
        config.write_text(f'bind {LOOPBACK}\nport {self.port}\ndir "{self.folder}"\n')
        self.command = [server_binary(flavour), config, "--save", "", *arguments]

    def database_url(self, database: int) -> str:
        return f"redis://{LOOPBACK}:{self.port}/{database}"

    def client(self, database: int = 0, **options: Any) -> Redis:
        return Redis(LOOPBACK, self.port, database, **options)

    def is_ready(self) -> bool:
        log = self.latest_log()
        return "Ready to accept connections" in log or "Sentinel ID is" in log

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()

    def save(self) -> None:
        """Write a snapshot, which the next `start` loads."""
        with self.client() as client:
            client.save()

    def restart(self, *, keep_data: bool = False) -> None:
        """Kill the server and start it again on its port."""
        if not keep_data:
            (self.folder / "dump.rdb").unlink(missing_ok=True)
        elif self.running:
            self.thaw()
            self.save()
        self.start()
