"""A run's chunks on the server, and the pointers by which a task id finds them meanwhile."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgpack

from cache_middleware.core.outcomes import Uncached
from cache_middleware.keys.digests import short_digest
from cache_middleware.store.keyspace import Namespace
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Request, Store, to_ms
from cache_middleware.store.values import Stored

_READ = Script("store/read_chunks", when_full=True)
_POINT = Script("store/point", when_full=True)
_READ_POINTERS = Script("store/read_pointers", when_full=True)

POINTER_SECONDS = 60
MADE_FOR_A_TENANT = Uncached("dependency", "a global task that emits has read a tenant's call")
# Whether a pointer leads to the call's own run, or to the one that it follows.
Role = Literal["own", "followed"]
_ROLES: tuple[Role, Role] = ("own", "followed")


class Stream(NamedTuple):
    """All the chunks of a run that has ended."""

    namespace: str  # its id
    origin: str  # digests the run's key, which the chunks are sealed with
    token: str
    sent: int  # how many are on the server
    unsent: Sequence[bytes] = ()  # the rest, sealed, which only the run's own result carries
    problem: Uncached | None = None  # why no other call may be answered with it
    is_cut: bool = False  # the run emitted more than these

    @classmethod
    def of(cls, stored: Stored) -> "Stream | None":
        return cls(*stored.stream) if stored.stream else None

    @property
    def name(self) -> tuple[str, str, str, int]:
        """What a record keeps."""
        return self.namespace, self.origin, self.token, self.sent

    def problem_in(self, namespace: Namespace) -> Uncached | None:
        """Why no record of that namespace may name it."""
        return self.problem or (None if namespace.id == self.namespace else MADE_FOR_A_TENANT)


class Pointer(NamedTuple):
    """To the chunks of one run, or to those of whichever run leads a flight."""

    namespace: str
    origin: str
    token: str | None = None
    flight: str | None = None
    leader: str | None = None  # the task id whose progress the follower may be shown


class Position(NamedTuple):
    """How far a reader has come, and in which run's chunks."""

    token: str | None = None
    read: int = 0


def read_chunks(
    store: Store, wanted: Sequence[tuple[Pointer, Position]]
) -> list[tuple[str | None, list[bytes]]]:
    """For each, the run's token and its next chunks: its first, if the position is another's."""
    requests = [
        Request(
            _READ,
            store.keyspace.by_id(namespace),
            {"token": token, "flight": flight, "origin": origin, "known": known, "read": read},
        )
        for (namespace, origin, token, flight, _), (known, read) in wanted
    ]
    return [(token and token.decode(), chunks) for token, chunks in store.run_many(requests)]


def write_pointers(
    store: Store, writer: str, role: Role, ids: Sequence[str], pointer: Pointer | None
) -> None:
    """None removes those that are still this writer's."""
    args = {"writer": writer, "role": role, "lifetime": to_ms(POINTER_SECONDS)}
    nobody, packed = store.keyspace.of(None), msgpack.packb(pointer)
    sealed = [store.cipher.seal(packed, nobody, role, id) if pointer else b"" for id in ids]
    store.server.run_many(
        [(_POINT, _key(store, id), args, data) for id, data in zip(ids, sealed, strict=True)]
    )


def read_pointers(store: Store, ids: Sequence[str]) -> list[list[bytes | None]]:
    """For each id, what `open_pointers` takes."""
    return store.server.run_many([(_READ_POINTERS, _key(store, id), {}) for id in ids])


def open_pointers(store: Store, id: str, sealed: Sequence[Any]) -> list[Pointer | None]:
    """The own pointer and the followed one. Raises DecodingError."""
    nobody = store.keyspace.of(None)
    return [
        Pointer(*msgpack.unpackb(store.cipher.open(data, nobody, role, id))) if data else None
        for role, data in zip(_ROLES, sealed, strict=True)
    ]


def _key(store: Store, id: str) -> str:
    return f"{store.keyspace.root}reader:{short_digest(id)}"
