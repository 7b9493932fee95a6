"""What happened in a run, as the checker sees it. Times are the machine's monotonic clock."""

import json
from dataclasses import asdict, dataclass, field


@dataclass
class Call:
    """One result that somebody waits for: a plain call, or a step of a canvas."""

    id: str
    way: str
    tenant: str
    task: str
    doc: int
    made: float  # just before the call, or its canvas, was sent
    state: str = "PENDING"
    stamp: dict | None = None  # from its value or error: the tenant, task, doc and run behind it


@dataclass
class Run:
    id: str
    tenant: str
    task: str
    doc: int
    entered: float  # before the cache saw the call
    began: float
    pid: int
    hostname: str | None
    ended: float | None = None  # None if it was killed
    lifetime: float = 0  # for how long after its end no other run is needed


@dataclass
class Invalidation:
    """It covers a tenant's calls, or only those of one task, one doc, or both."""

    tenant: str
    task: str | None
    doc: int | None
    sent: float
    returned: float | None  # None if it raised


@dataclass
class Fault:
    kind: str
    at: float
    victim: str | None = None  # the run of a leader that it hit while followers waited


@dataclass
class History:
    lease: float
    calls: list[Call] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    invalidations: list[Invalidation] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # After expiry and one sweep: each key of the cache and of the waiting room, and its TTL.
    keys: dict[str, int] = field(default_factory=dict)

    def save(self, path):
        path.write_text(json.dumps(asdict(self)))
