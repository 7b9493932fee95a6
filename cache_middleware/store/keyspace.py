"""Where things live. The names below a tenant's namespace are listed in lua/namespace.lua."""

from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote

from cache_middleware.core import checks

FORMAT = "v1"
STANDALONE_PREFIX = "cache"
# Holds only the counts of calls that had no tenant. No digest equals it.
NO_TENANT_ID = "none"
# Holds the entries with `scope="global"`.
GLOBAL_ID = "0" * 32
_SHOWN_NAME_LENGTH = 200


class Namespace(NamedTuple):
    """One tenant's part of the keyspace."""

    id: str
    prefix: str  # of every key of the tenant; it holds the Cluster hash tag
    name: str = ""  # for display only; cut short, and empty where only the id is known


class Key(NamedTuple):
    """Names the entry and the flight of a call.

    `call` digests tenant, task and arguments, and is what an invalidation names. `variant`
    digests the version, the value of `vary`, and whatever else arrives with the call.
    """

    namespace: Namespace
    task: str
    call: str
    variant: str = "-"
    tags: tuple[str, ...] = ()  # digests from `tag_id`; a task's own tag comes first
    owner: str | None = None  # the tag of the user who makes the call
    signature: str | None = None  # see `Plan.signature`

    def args(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "call": self.call,
            "variant": self.variant,
            "tags": (*self.tags, self.owner) if self.owner else self.tags,
            "signature": self.signature,
        }


class Keyspace:
    def __init__(self, prefix: str) -> None:
        self.root = f"{quote(checks.text('prefix', prefix), safe=':')}:{FORMAT}:"
        self.fleet = self.root + "{fleet}:"
        self.shared = self.by_id(GLOBAL_ID)._replace(name="(global)")
        self.of = lru_cache(maxsize=16_384)(self._of)

    def _of(self, tenant: str | None) -> Namespace:
        if tenant is None:
            return self.by_id(NO_TENANT_ID)
        shown = tenant[:_SHOWN_NAME_LENGTH].encode(errors="replace").decode()
        return self.by_id(_digest(tenant))._replace(name=shown)

    def by_id(self, id: str) -> Namespace:
        return Namespace(id, f"{self.root}{{{id}}}:")


def tag_id(kind: str, name: str) -> str:
    """A tag may hold a prompt, so only its digest goes into a key's name."""
    return _digest(f"{kind}:{name}")


def global_owner(tenant: Namespace, user: str) -> str:
    """A user's tag among the global entries, where other tenants have users of the same name."""
    return tag_id(f"user of {tenant.id}", user)


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
