"""The `task_cache_*` settings, and where the app's own Redis servers are."""

from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from celery import Celery

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.engine.settings import SHORTEST_LEASE, Settings
from cache_middleware.store.address import Address, is_redis_url
from cache_middleware.store.store import Limits

_PREFIX = "task_cache_"
_LIMITS = [field.name for field in fields(Limits)]
_OTHERS = ["url", "prefix", "default_tenant", "lease", "max_wait", "sweep_interval", "sweep_queue"]
_NAMES = [*_OTHERS, *_LIMITS, "redis_options", "ignore_env"]
_SENTINEL_OPTIONS = ("master_name", "sentinel_kwargs")
_BACKEND_OPTIONS = ("host", "port", "db", "username", "password", "credential_provider", "ssl_")


@dataclass(frozen=True, kw_only=True)
class TaskSettings(Settings):
    sweep_interval: float
    sweep_queue: str | None


def read_settings(app: Celery) -> TaskSettings:
    _refuse_unknown(app)
    given = {name: app.conf.get(_PREFIX + name) for name in _NAMES}
    given = {name: value for name, value in given.items() if value is not None}

    def text(name: str) -> str | None:
        return checks.text(_PREFIX + name, given[name]) if name in given else None

    def seconds(name: str, default: float) -> float:
        return checks.seconds(_PREFIX + name, given.get(name, default), least=SHORTEST_LEASE)

    try:
        limits = Limits(**{name: given[name] for name in _LIMITS if name in given})
    except ConfigurationError as error:
        raise ConfigurationError(f"{_PREFIX}{error}") from None
    return TaskSettings(
        address=_cache_address(app, text("url"), given.get("redis_options", {})),
        prefix=text("prefix") or f"{app.main or 'celery'}:cache",
        default_tenant=text("default_tenant"),
        lease=seconds("lease", Settings.lease),
        max_wait=seconds("max_wait", Settings.max_wait),
        ignore_env=checks.strings(_PREFIX + "ignore_env", given.get("ignore_env", ())),
        sweep_interval=seconds("sweep_interval", 60),
        sweep_queue=text("sweep_queue"),
        limits=limits,
    )


def backend_address(app: Celery) -> Address | None:
    url = app.conf.result_backend
    if not is_redis_url(url):
        return None
    if url.startswith("sentinel://"):
        options = _sentinel_options(app.conf.result_backend_transport_options)
        return Address(url, options | (app.conf.get("redis_backend_use_ssl") or {}))
    parameters = app.backend.connparams.items()  # the URL, merged with the redis_* settings
    options = {k: v for k, v in parameters if k.startswith(_BACKEND_OPTIONS) and v is not None}
    return Address(url, options)


def broker_address(app: Celery) -> Address | None:
    """None unless the broker is one Redis, or one Sentinel group."""
    conf = app.conf
    url = conf.broker_write_url
    url = ";".join(url) if isinstance(url, list | tuple) else url
    if not is_redis_url(url) or conf.broker_read_url != conf.broker_write_url:
        return None
    options = dict(conf.broker_use_ssl) if isinstance(conf.broker_use_ssl, dict) else {}
    if url.startswith("sentinel://"):
        return Address(url, options | _sentinel_options(conf.broker_transport_options))
    return None if ";redis" in url else Address(url, options)


def _cache_address(app: Celery, url: str | None, options: Any) -> Address | None:
    if not isinstance(options, dict):
        raise ConfigurationError(f"{_PREFIX}redis_options must be a dict of redis-py's options")
    try:
        if url:
            return Address(url, options)
        address = backend_address(app) or broker_address(app)
        return address and Address(address.url, {**address.options, **options})
    except ConfigurationError as error:
        raise ConfigurationError(f"{_PREFIX}url: {error}") from None


def _sentinel_options(transport_options: dict[str, Any] | None) -> dict[str, Any]:
    return {k: v for k, v in (transport_options or {}).items() if k in _SENTINEL_OPTIONS}


def _refuse_unknown(app: Celery) -> None:
    for setting in app.conf:
        _, found, name = str(setting).lower().partition(_PREFIX)
        if found and name not in _NAMES:
            [nearest] = get_close_matches(name, _NAMES, n=1, cutoff=0)
            raise ConfigurationError(f"{setting} is no setting. Did you mean {_PREFIX}{nearest}?")
