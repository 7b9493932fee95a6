"""Notices a planned Sentinel failover, which breaks no connection.

The old primary goes on answering for about ten seconds. A process that stayed with it would be
served entries that others have since invalidated on the new one.
"""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis import Redis, RedisError

_POLL_INTERVAL = 0.5


def watch_primary(client: Redis, on_change: Callable[[], None]) -> None:
    """Call the method `on_change` once the Sentinels name another primary than `client` has."""
    pool: Any = client.connection_pool
    arguments = [weakref.ref(client), pool.master_address, weakref.WeakMethod(on_change)]
    threading.Thread(target=_watch, args=arguments, name="cache-sentinel", daemon=True).start()


def _watch(
    client_reference: "weakref.ref[Redis]",
    primary: tuple[str, int],
    on_change: "weakref.WeakMethod[Callable[[], None]]",
) -> None:
    while client := client_reference():
        pool: Any = client.connection_pool
        with suppress(RedisError):  # without Sentinels there is no failover either
            if pool.sentinel_manager.discover_master(pool.service_name) != primary:
                if callback := on_change():
                    callback()
                return
        del client, pool  # the watch ends with the client
        time.sleep(_POLL_INTERVAL)
