"""Dependencies through the broker: a cached body depends on the cached calls behind each result.

A task that a cached body has started, however indirectly, notes what it reads from the cache. That
goes on to its next steps in a header, and back to the body with its result.
"""

import json
from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

from celery import Task, states
from celery.app.task import Context
from celery.result import GroupResult, ResultSet

from cache_middleware.celery import internals
from cache_middleware.celery.headers import SOURCES, message_headers
from cache_middleware.core import context
from cache_middleware.core.outcomes import Uncached
from cache_middleware.store.runs import Audience, Dependency, Host, Run, running
from cache_middleware.store.values import Source

UNKNOWN = Dependency(
    Audience(),
    veto=Uncached("dependency", "it read a task's result, and what that was made from is unknown"),
    is_shareable=False,
)

# The groups that each running body has sent, by id. None once their members have been read.
_groups: "WeakKeyDictionary[Run, dict[str, ResultSet | None]]" = WeakKeyDictionary()


class Readings(Run):
    """What a task's result is made from. It surrounds the task's handlers and next steps too."""

    def __init__(self, task: str, host: Host) -> None:
        super().__init__(task, host)
        self.credits = Counter()  # a run has credits only if a cached body will use its value
        # Celery gives a chord's callback its members' values only. The body that reads the
        # callback's result looks the members up itself, by these group ids.
        self.chords: set[str] = set()

    def packed(self, *chords: str) -> str:
        """As text, which every serializer leaves alone."""
        parts = [*self.sources], [*self.audiences], [*self.tags], self.veto, self.is_shareable
        return json.dumps([*parts, bool(self.last), [*self.chords, *chords]])


def enter_task(task: Task, **_: Any) -> None:
    """Receives `task_prerun`, after the context is set. An eager call reports to its caller."""
    request, cache = task.request, getattr(task.app, "task_cache", None)
    if cache and context.current.get().ancestors and not request.is_eager:
        readings = request.cache_readings = Readings(task.name, cache)
        request.cache_readings_token = running.set(readings)
        if packed := message_headers(request).get(SOURCES):
            readings.chords.update(_read(readings, packed))


def leave_task(task: Task, **_: Any) -> None:
    """Receives `task_postrun`."""
    if token := vars(task.request).pop("cache_readings_token", None):
        running.reset(token)


def stamp_message(headers: dict[str, Any], **_: Any) -> None:
    """Receives `before_task_publish`: a next step's arguments are made from what this task read."""
    run = outermost = running.get()
    if run and run.credits is not None:
        run.step.end()
    while outermost and outermost.outer:
        outermost = outermost.outer
    if isinstance(outermost, Readings) and not headers.get("retries"):
        # Celery sends the next step outside the body. A body's own thread has no request.
        request = internals.current_request() if run is outermost else Context()
        ends_a_chord = request.chord and request.group
        headers[SOURCES] = outermost.packed(*[request.group] if ends_a_chord else [])


def note_group(group: GroupResult) -> None:
    if (run := running.get()) and run.credits is not None:
        _groups.setdefault(run, {})[group.id] = group


def note_result(meta: Any) -> None:
    """Called whenever a result is looked at: a running cached body now depends on its sources."""
    run = running.get()
    if run is None or not isinstance(meta, dict) or meta.get("status") not in states.READY_STATES:
        return
    if run.credits is None:  # its step holds the calls that it has sent: see `CachedTask`
        if meta["status"] != states.SUCCESS:
            run.step.add(None)
        run.step.end()
        return
    groups = _groups.get(run, {})
    for chord in _read(run, meta.get(SOURCES)):
        if chord not in groups:
            run.read(UNKNOWN)
        elif (members := groups[chord]) is not None:
            groups[chord] = None
            _read_members(run, members)


def _read(run: Run, packed: Any) -> set[str]:
    """Returns the chords whose members are still to be read."""
    try:
        sources, audiences, tags, veto, is_shareable, is_entry, chords = json.loads(packed)
        sources = [Source(*source) for source in sources]
        for audience in audiences:
            run.read(Dependency(Audience(*audience)))
        if sources or veto or not is_shareable:
            veto = veto and Uncached(*veto)
            run.read(Dependency(Audience(), sources, veto, is_shareable, is_entry))
        run.add_tags(tags)
        return set(chords)
    except (TypeError, ValueError):
        run.read(UNKNOWN)
        return set()


def _read_members(run: Run, group: ResultSet) -> None:
    for member in group.results:
        if isinstance(member, ResultSet):
            _read_members(run, member)
        elif not member.ready():  # asking has noted it, if it has a result
            run.read(UNKNOWN)
