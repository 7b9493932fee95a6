"""The body that is running now: what it has read from the cache, and what it has spent."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, Protocol

from cache_middleware.core import checks, context
from cache_middleware.core.outcomes import Uncached
from cache_middleware.store.keyspace import tag_id
from cache_middleware.store.steps import LastStep
from cache_middleware.store.store import Store
from cache_middleware.store.upkeep import discard
from cache_middleware.store.values import Source

# Every hit checks them all, in one script.
MOST_SOURCES, MOST_TAGS = 256, 256
_TOO_MANY = Uncached("dependency", f"more than {MOST_SOURCES} calls or {MOST_TAGS} tags")
_UNFINISHED = Uncached("dependency", "a stream that it did not read to the end")


class Host(Protocol):
    """The cache that a task or function belongs to."""

    @property
    def store(self) -> Store: ...

    def tenant(self) -> str | None:
        """The current tenant, or else the default."""


class Audience(NamedTuple):
    """Who may see a value. With neither field, everybody may."""

    tenant: str | None = None
    user: str | None = None

    def may_see(self, other: "Audience") -> bool:
        """Whether all of this audience may see what is meant for the other."""
        return other in (self, Audience(), Audience(self.tenant))


class Dependency(NamedTuple):
    """What a cached call's value means for a body that reads it."""

    audience: Audience
    sources: Sequence[Source] = ()  # its own record comes last, if it has one
    veto: Uncached | None = None  # why the reader's value must not be stored
    is_shareable: bool = True  # False if nothing would tell that the value has been invalidated
    is_entry: bool = False  # its own record is a stored value


class Run:
    """Surrounds a body. That of an uncached task passes what it has read on to its caller's."""

    def __init__(
        self, task: str, host: Host, *, is_cached: bool = False, output: object = None
    ) -> None:
        self.task, self.host, self._is_cached = task, host, is_cached
        self.outer = running.get()
        # Where its chunks go: see engine/emitting.py. A hit could not repeat a nested call's.
        self.output: object = output or (
            self.outer.output if self.outer and not is_cached else None
        )
        # What a hit on the result will save, by counter. None where no cached body is running.
        inherited = self.outer.credits if self.outer else None
        self.credits: Counter[str] | None = Counter() if is_cached else inherited
        self.sources: dict[Source, None] = {}  # in the order of their last reading
        self.audiences: set[Audience] = set()
        self.tags: set[str] = set()
        self.last: Source | None = None  # the entry of the last cached call, if it has one
        self.step: LastStep = self.outer.step if self.outer and not is_cached else LastStep()
        self.veto: Uncached | None = None  # why the result must not be stored
        self.is_shareable = True
        self.model: object = None  # what the body returned, where Celery passes on its dump
        self.has_begun = False  # its task's `run` has been entered: see celery/raw_runs.py
        self._open_streams: set[object] = set()

    def __enter__(self) -> "Run":
        # A mode covers the call itself, but not the calls of its body.
        self._mode = context.changed(mode=None) if context.current.get().mode else None
        if self._mode:
            self._mode.__enter__()
        self._token = running.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        running.reset(self._token)
        if self._open_streams:
            self.refuse_sharing(_UNFINISHED)
        if self._mode:
            self._mode.__exit__(None, None, None)
        if self._is_cached and self.credits and self.outer and self.outer.credits is not None:
            self.outer.credits.update(self.credits)
        if self._is_cached or self.credits is None:  # or runs that start each other would pile up
            self.outer = None

    def read(self, dependency: Dependency) -> None:
        self.last = dependency.sources[-1] if dependency.is_entry else None
        self.veto = self.veto or dependency.veto
        self.is_shareable &= dependency.is_shareable
        if len(self.sources) <= MOST_SOURCES:
            self.audiences.add(dependency.audience)
            for source in dependency.sources:
                self.sources.pop(source, None)
                self.sources[source] = None
        if len(self.sources) > MOST_SOURCES:
            self.veto, self.is_shareable = _TOO_MANY, False
        if self.outer and not self._is_cached:
            self.outer.read(dependency)
        elif dependency.sources or dependency.veto:
            self.step.add(self.last and partial(discard, self.last))

    def begin_reading(self) -> Callable[[], None]:
        """Of a cached stream, which is no dependency until it ends. Call the result then."""
        self._open_streams.add(stream := object())
        # What an uncached run reads may reach its caller at any moment.
        end_outer = self.outer.begin_reading() if self.outer and not self._is_cached else None

        def end() -> None:
            self._open_streams.discard(stream)
            if end_outer:
                end_outer()

        return end

    def may_be_seen_by(self, audience: Audience) -> bool:
        """Whether that is known of all that it has read so far."""
        is_known = self.is_shareable and not self._open_streams
        return is_known and all(map(audience.may_see, [*self.audiences]))

    def add_tags(self, tags: Sequence[str]) -> None:
        if len(self.tags) <= MOST_TAGS:
            self.tags.update(tags)
        if len(self.tags) > MOST_TAGS:
            self.veto, self.is_shareable = _TOO_MANY, False
        if self.outer and not self._is_cached:
            self.outer.add_tags(tags)

    def refuse_storing(self, why: Uncached) -> None:
        """Keep the result of this body, and of each around it, from being stored."""
        self.veto = self.veto or why
        if self.outer and not self._is_cached:
            self.outer.refuse_storing(why)

    def refuse_sharing(self, why: Uncached) -> None:
        """Keep the result from the followers too, who then run for themselves."""
        self.read(Dependency(Audience(), veto=why, is_shareable=False))


running: ContextVar[Run | None] = ContextVar("cache_middleware_run", default=None)


def depends_on(*tags: str) -> None:
    """Add tags to the cached call that is running, for what only its body knows.

    Outside a cached call it does nothing.
    """
    ids = [tag_id("tag", checks.text("tag", tag)) for tag in tags]
    if run := running.get():
        run.add_tags(ids)
