"""From the Redis URLs that Celery accepts to redis-py's options."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import CredentialProvider, Redis
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, UnixDomainSocketConnection, parse_url
from redis.retry import Retry

from cache_middleware.core import checks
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
SENTINEL_OPTIONS = ("master_name", "sentinel_kwargs")
# The breaker decides what follows a failure, and values are bytes.
_FIXED = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False}


class Node(NamedTuple):
    host: str
    port: int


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
            given = self._given()
        except ValueError:
            raise ConfigurationError("the cache's URL has a wrong port or query value") from None
        if self.is_sentinel and not given.get("master_name"):
            raise ConfigurationError("a sentinel:// URL needs ?master_name=NAME")
        for options in [self.client_options(), *self.sentinel_options()]:
            _check(options)

    @property
    def is_sentinel(self) -> bool:
        return self.url.startswith("sentinel://")

    @property
    def master_name(self) -> str:
        return str(self._given()["master_name"])

    def client_options(self, timeout: float = 1) -> dict[str, Any]:
        """For `Redis(**options)`. Under Sentinel, the primary's host and port must replace ours."""
        given = self._given()
        return _completed({k: v for k, v in given.items() if k not in SENTINEL_OPTIONS}, timeout)

    def sentinel_options(self, timeout: float = 1) -> list[dict[str, Any]]:
        """The same, for each Sentinel."""
        if not self.is_sentinel:
            return []
        given = self._given()
        options = given.get("sentinel_kwargs") or {}
        timeout = given.get("socket_timeout") or timeout
        return [
            _completed(
                {**options, "host": url.hostname, "port": url.port or _SENTINEL_PORT}, timeout
            )
            for url in map(urlsplit, self._urls())
        ]

    def _given(self) -> dict[str, Any]:
        options = dict(self.options)
        for url in reversed(self._urls()):
            options |= _parse(url)
        return options

    def _urls(self) -> list[str]:
        return [url for url in self.url.split(";") if url] if self.is_sentinel else [self.url]


def _parse(url: str) -> dict[str, Any]:
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    query = urlencode([("db" if k == "virtual_host" else k, v) for k, v in parse_qsl(query)])
    options: dict[str, Any] = parse_url(f"{_SCHEMES.get(scheme)}://{place}?{query}")
    return options


def _completed(given: dict[str, Any], timeout: float) -> dict[str, Any]:
    options: dict[str, Any] = {"host": "localhost", "port": 6379}
    options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    options |= {k: v for k, v in given.items() if v is not None or k == "ssl_cert_reqs"}
    connection_class = options.pop("connection_class", None)
    if connection_class is UnixDomainSocketConnection:
        options["unix_socket_path"] = options.pop("path", None)
    elif connection_class is SSLConnection or any(name.startswith("ssl_") for name in options):
        options["ssl"] = True
    if isinstance(requirement := options.get("ssl_cert_reqs"), str):
        options["ssl_cert_reqs"] = requirement.removeprefix("CERT_").lower()
    if provider := options.get("credential_provider"):
        # As in Celery, a provider may be named, and it replaces a user and password.
        if isinstance(provider, str):
            options["credential_provider"] = _named_provider(provider)
        options["username"] = options["password"] = None
    return options | _FIXED


@cache
def _named_provider(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)()
    except Exception as error:
        raise ConfigurationError(f"credential_provider {name} cannot be made: {error!r}") from None


def _check(options: dict[str, Any]) -> None:
    if unknown := options.keys() - inspect.signature(Redis).parameters.keys():
        raise ConfigurationError(f"redis-py has no option named {min(unknown)}")
    if not isinstance(options.get("credential_provider"), CredentialProvider | None):
        raise ConfigurationError("credential_provider must be a redis.CredentialProvider")
    if options.get("ssl_cert_reqs") not in (None, 0, 1, 2, "none", "optional", "required"):
        raise ConfigurationError("ssl_cert_reqs must be required, optional or none")
    if options.get("max_connections"):
        checks.count("max_connections", options["max_connections"])
    for name in ("socket_timeout", "socket_connect_timeout"):
        checks.seconds(name, options[name])
