"""From the Redis URLs that Celery accepts to a redis-py client."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import Redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, UnixDomainSocketConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from cache_middleware.core.errors import ConfigurationError

_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "sentinel": "redis",
    "unix": "unix",
    "socket": "unix",
    "redis+socket": "unix",
}
_SENTINEL_PORT = 26379


def is_redis_url(url: object) -> bool:
    return isinstance(url, str) and url.partition("://")[0] in _SCHEMES


@dataclass(frozen=True)
class Address:
    """A URL, with the redis-py options that a URL cannot carry. Both may hold passwords."""

    url: str = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not is_redis_url(self.url):
            schemes = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
            raise ConfigurationError(f"the cache's URL must start with one of {schemes}")
        try:
            options = self.client_options()
        except ValueError:
            raise ConfigurationError("the cache's URL has a wrong port or query value") from None
        known = {*inspect.signature(Redis).parameters, "master_name", "sentinel_kwargs"}
        if unknown := options.keys() - known:
            raise ConfigurationError(f"redis-py has no option named {min(unknown)}")
        if self.is_sentinel and "master_name" not in options:
            raise ConfigurationError("a sentinel:// URL needs ?master_name=NAME")

    @property
    def is_sentinel(self) -> bool:
        return self.url.startswith("sentinel://")

    def client_options(self, timeout: float = 1) -> dict[str, Any]:
        options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        options |= self.options
        for url in reversed(self._urls()):
            options |= _parse(url)
        connection_class = options.pop("connection_class", None)
        if connection_class is UnixDomainSocketConnection:
            options["unix_socket_path"] = options.pop("path")
        elif connection_class is SSLConnection or any(name.startswith("ssl_") for name in options):
            options["ssl"] = True
        if isinstance(requirement := options.get("ssl_cert_reqs"), str):
            options["ssl_cert_reqs"] = requirement.removeprefix("CERT_").lower()
        # The breaker decides what follows a failure, and values are bytes.
        return options | {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False}

    def client(self, timeout: float) -> Redis:
        """Connects on first use."""
        options = self.client_options(timeout)
        if not self.is_sentinel:
            return Redis(**options)
        del options["host"]
        options.pop("port", None)
        master_name = options.pop("master_name")
        quick = {name: options[name] for name in ("socket_timeout", "retry", "protocol")}
        sentinel_options = quick | (options.pop("sentinel_kwargs", None) or {})
        sentinels = [
            (url.hostname or "", url.port or _SENTINEL_PORT) for url in map(urlsplit, self._urls())
        ]
        manager = Sentinel(sentinels, sentinel_kwargs=sentinel_options, **options)
        master: Redis = manager.master_for(master_name)
        return master

    def _urls(self) -> list[str]:
        return self.url.split(";") if self.is_sentinel else [self.url]


def _parse(url: str) -> dict[str, Any]:
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    query = urlencode([("db" if k == "virtual_host" else k, v) for k, v in parse_qsl(query)])
    options: dict[str, Any] = parse_url(f"{_SCHEMES.get(scheme)}://{place}?{query}")
    return options
