"""Where the app's Redis servers are, with the credentials and TLS options that Celery uses."""

import inspect
import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from redis import Redis

from cache_middleware.core.errors import ConfigurationError
from cache_middleware.store.address import SENTINEL_OPTIONS, Address, is_redis_url

_BACKEND_OPTIONS = ("host", "port", "db", "username", "password", "credential_provider", "ssl_")


def cache_address(app: Celery, url: str | None, options: Any) -> Address | None:
    """From `task_cache_url` and `task_cache_redis_options`; else the backend's or the broker's."""
    if not isinstance(options, dict):
        raise ConfigurationError("task_cache_redis_options must be a dict of redis-py's options")
    try:
        if url:
            return Address(url, options)
        address = backend_address(app) or broker_address(app)
        return address and Address(address.url, {**address.options, **options})
    except ConfigurationError as error:
        raise ConfigurationError(f"task_cache_url: {error}") from None


def backend_address(app: Celery) -> Address | None:
    url = app.conf.result_backend
    url = "redis://" if url == "redis" else url
    if not is_redis_url(url):
        return None
    parameters = app.backend.connparams.items()  # the URL, merged with the redis_* settings
    options = {k: v for k, v in parameters if k.startswith(_BACKEND_OPTIONS) and v is not None}
    options["max_connections"] = app.backend.max_connections
    options.pop("hosts", None)  # the Sentinels, which the URL names too
    return _address(url, options, app.conf.result_backend_transport_options)


def broker_address(app: Celery) -> Address | None:
    """None unless the broker is one Redis, or one Sentinel group."""
    conf = app.conf
    url = conf.broker_write_url or ""
    url = ";".join(url) if isinstance(url, list | tuple) else url
    url = url if "://" in url else f"{conf.broker_transport}://{url}"
    if not is_redis_url(url) or ";redis" in url or conf.broker_read_url != conf.broker_write_url:
        return None
    broker = app.connection_for_write()  # the URL, merged with the broker_* settings; unconnected
    options = dict(broker.ssl) if isinstance(broker.ssl, dict) else {}
    options["credential_provider"] = getattr(broker, "credential_provider", None)  # kombu 5.6
    options["db"] = int(str(broker.virtual_host or "").strip("/") or 0)
    if "socket://" not in url:
        options |= {"username": broker.userid, "password": broker.password, "port": broker.port}
    return _address(url, options, conf.broker_transport_options)


def _address(url: str, options: dict[str, Any], transport_options: Any) -> Address:
    """A query may hold options that are Celery's alone, such as `heartbeat`."""
    ours = {*inspect.signature(Redis).parameters, "virtual_host", "master_name"}

    def kept(query: re.Match[str]) -> str:
        pairs = [(name, value) for name, value in parse_qsl(query[1]) if name in ours]
        return f"?{urlencode(pairs)}" if pairs else ""

    if url.startswith("sentinel://"):
        options |= {k: v for k, v in (transport_options or {}).items() if k in SENTINEL_OPTIONS}
    return Address(re.sub(r"\?([^;]*)", kept, url), options)
