"""What happened in a run, as the checker sees it. Times are the machine's monotonic clock."""

import json
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Policy:
    """What a task has declared."""

    ttl: float = 0
    scope: str = "user"
    stale_while_refresh: float = 0
    stale_if_error: float = 0
    error_ttl: float = 0
    is_cached: bool = True


@dataclass
class Call:
    """One result that somebody waits for: a plain call, a step of a canvas, or a body's read."""

    id: str
    way: str
    tenant: str
    user: str | None
    task: str
    doc: int
    made: float  # just before the call, or its canvas, was sent
    state: str = "PENDING"  # CANCELLED if its own caller gave up; LOST with the body that made it
    answered: float | None = None
    got: str | None = None  # the run that its value or error names
    error: str | None = None
    canvas: str | None = None
    after: str | None = None  # the write that comes before it in its chain
    reader: str | None = None  # the run of the body that made it


@dataclass
class Run:
    id: str
    tenant: str
    user: str | None
    task: str
    doc: int
    entered: float  # before the cache saw the call
    began: float
    call: str | None = None  # None for a renewal
    is_queued: bool = True
    is_bypassed: bool = False
    tags: list[str] = field(default_factory=list)
    pid: int = 0
    hostname: str | None = None
    ended: float | None = None  # None if it was killed
    left: float | None = None  # after the cache had done with its result
    error: str | None = None  # its class
    lifetime: float = 0  # for how long after its end no other run is needed
    holds_lease: bool = True  # False if its body keeps the process from renewing one


@dataclass
class Delivery:
    """A message that a worker has started, or finished with a final state."""

    call: str
    is_redelivered: bool = False
    is_final: bool = False


@dataclass
class Invalidation:
    """It covers the runs that match all of its fields. With none, it is a purge."""

    tenant: str
    sent: float
    returned: float | None  # None if it raised, or logged that it is still owed
    task: str | None = None
    doc: int | None = None
    tag: str | None = None
    user: str | None = None
    write: str | None = None  # the call whose `invalidates=` it is


@dataclass
class Fault:
    kind: str
    at: float
    victim: str | None = None  # the run of a leader that it hit while followers waited
    over: float = float("inf")


@dataclass
class Herd:
    """Equal calls of a task in trouble, timed without the cache and then with it."""

    task: str
    uncached: float
    cached: float
    hangs: bool = False  # its first run never ends by itself
    ended: float = 0


@dataclass
class History:
    lease: float
    max_wait: float
    policies: dict[str, Policy]
    calls: list[Call] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    invalidations: list[Invalidation] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    herds: list[Herd] = field(default_factory=list)
    cut_replies: int = 0
    # After expiry and a sweep: each key of the cache and of the waiting calls, and its TTL.
    keys: dict[str, int] = field(default_factory=dict)

    def save(self, path):
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path):
        fields = json.loads(path.read_text())
        fields["policies"] = {name: Policy(**each) for name, each in fields["policies"].items()}
        kinds = {"calls": Call, "runs": Run, "deliveries": Delivery, "faults": Fault}
        for name, kind in (kinds | {"invalidations": Invalidation, "herds": Herd}).items():
            fields[name] = [kind(**each) for each in fields[name]]
        return cls(**fields)
