"""The `task_cache_*` settings."""

from dataclasses import dataclass, fields
from difflib import get_close_matches

from celery import Celery

from cache_middleware.celery.addresses import cache_address
from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.engine.settings import SHORTEST_LEASE, Settings
from cache_middleware.store.encryption import cipher_for
from cache_middleware.store.store import Limits

_PREFIX = "task_cache_"
_LIMITS = [field.name for field in fields(Limits)]
_OTHERS = ["url", "prefix", "default_tenant", "lease", "max_wait", "sweep_interval", "sweep_queue"]
_NAMES = [*_OTHERS, *_LIMITS, "redis_options", "ignore_env", "ignore_headers", "encryption_keys"]


@dataclass(frozen=True, kw_only=True)
class TaskSettings(Settings):
    ignore_headers: tuple[str, ...]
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
        address=cache_address(app, text("url"), given.get("redis_options", {})),
        prefix=text("prefix") or f"{app.main or 'celery'}:cache",
        default_tenant=text("default_tenant"),
        lease=seconds("lease", Settings.lease),
        max_wait=seconds("max_wait", Settings.max_wait),
        ignore_env=checks.strings(_PREFIX + "ignore_env", given.get("ignore_env", ())),
        ignore_headers=checks.strings(_PREFIX + "ignore_headers", given.get("ignore_headers", ())),
        sweep_interval=seconds("sweep_interval", 60),
        sweep_queue=text("sweep_queue"),
        cipher=cipher_for(_PREFIX + "encryption_keys", given.get("encryption_keys")),
        limits=limits,
    )


def _refuse_unknown(app: Celery) -> None:
    for setting in app.conf:
        _, found, name = str(setting).lower().partition(_PREFIX)
        if found and name not in _NAMES:
            [nearest] = get_close_matches(name, _NAMES, n=1, cutoff=0)
            raise ConfigurationError(f"{setting} is no setting. Did you mean {_PREFIX}{nearest}?")
