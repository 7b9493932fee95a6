"""What a cache is set up with."""

from dataclasses import dataclass, field

from cache_middleware.store.address import Address
from cache_middleware.store.encryption import PLAIN, Cipher
from cache_middleware.store.keyspace import STANDALONE_PREFIX
from cache_middleware.store.store import Limits

SHORTEST_LEASE = 0.1


@dataclass(frozen=True, kw_only=True)
class Settings:
    address: Address | None  # None where there is no Redis at all, as in unit tests
    prefix: str = STANDALONE_PREFIX
    default_tenant: str | None = None
    lease: float = 10
    max_wait: float = 300
    ignore_env: tuple[str, ...] = ()
    cipher: Cipher = PLAIN
    limits: Limits = field(default_factory=Limits)
