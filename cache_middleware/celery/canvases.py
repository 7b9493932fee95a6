"""Answers the stored steps of groups, chords and chains at the caller, and publishes the rest.

Celery still prepares each canvas, so every step has its usual id, parent and place. Only its
message is left out, and its result is written as a worker would have written it.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from celery import Celery, Task, signature, states
from celery.app.task import Context
from celery.canvas import Signature
from celery.result import AsyncResult

from cache_middleware.celery import internals
from cache_middleware.celery.results import Answer, new_request
from cache_middleware.celery.shortcuts import HARMLESS_OPTIONS, Shortcuts
from cache_middleware.celery.task import CachedTask
from cache_middleware.core import context
from cache_middleware.core.errors import CacheUnavailableError, is_interruption
from cache_middleware.engine.callers import Call
from cache_middleware.engine.results import Result
from cache_middleware.engine.together import answer_together
from cache_middleware.store import values

# What Celery adds to a step to place it in its canvas. A hit fires no errback.
_PLACING_OPTIONS = frozenset(
    {"task_id", "reply_to", "root_id", "parent_id", "group_id", "group_index", "chord", "chain"}
    | {"link_error", "producer", "add_to_parent"}
)
_STEPS_PER_LOOKUP = 200
_LONGEST_GATHERING = 0.05

Member = tuple[Signature, AsyncResult, str]  # as Celery has frozen it, with its group's id


class _Step(NamedTuple):
    task: CachedTask
    shortcuts: Shortcuts
    call: Call
    options: Mapping[str, Any]


class _Hit(NamedTuple):
    step: _Step
    found: Result
    request: Context  # what a worker would have received


def answer_members(
    members: Iterable[Member], args: Any, kwargs: Any, options: dict[str, Any]
) -> Iterator[Member]:
    """A group's members, of which those that are stored no longer publish anything."""
    members, are_all_hits = iter(members), True
    for first in members:
        if _shortcuts_of(first[0]) is None:  # a generator of other tasks stays lazy
            are_all_hits = False
            yield first
            continue
        batch, app = _gather(first, members), first[0].app
        steps = [_step(sent, args, kwargs, options) for sent, _, _ in batch]
        steps = [
            step if step and step.task.app is app and not step.options.get("chain") else None
            for step in steps
        ]
        found = iter(_look_up([step for step in steps if step]))
        hits = {at: hit for at, step in enumerate(steps) if step and (hit := next(found))}
        # Only the last member can end a chord here. If another may fail, a worker must end it,
        # since whoever does so calls the errbacks.
        last = hits.get(len(batch) - 1)
        if last and (body := last.request.chord):
            is_certain = are_all_hits and len(hits) == len(batch)
            if not (is_certain and _may_send(signature(body, app=app), app)):
                _take_back([hits.pop(len(batch) - 1)])
        metas = _write([*hits.values()])
        are_all_hits &= len(metas) == len(batch)
        for (at, hit), meta in zip(hits.items(), metas, strict=False):
            sent, result, _ = batch[at]
            sent.apply_async = partial(_tell_chord, hit)
            internals.preload(result, meta)
        yield from batch


def _gather(first: Member, members: Iterator[Member]) -> list[Member]:
    """The members for one lookup. A slow generator does not hold back those that it has made."""
    batch, deadline = [first], time.monotonic() + _LONGEST_GATHERING
    for member in islice(members, _STEPS_PER_LOOKUP - 1):
        batch.append(member)
        if time.monotonic() > deadline:
            break
    return batch


def start_chain(first: Signature, results: Sequence[AsyncResult], /, **options: Any) -> Any:
    """In place of `first.apply_async`, whose option `chain` lists the later steps, last first."""
    if _shortcuts_of(first) is None:
        return first.apply_async(**options)
    later = [signature(each, app=first.app) for each in reversed(options.get("chain") or ())]
    hits = _stored_start([first, *later], options)
    for hit, following in zip(hits, later, strict=False):
        hit.request.children.append(first.app.AsyncResult(following.id))
    metas = {hit.request.id: meta for hit, meta in zip(hits, _write(hits), strict=False)}
    if not metas:
        return first.apply_async(**options)

    for result in results:
        if result.id in metas:
            internals.preload(result, metas[result.id])
    if (parent := first.app.current_worker_task) and options.get("add_to_parent", True):
        parent.add_trail(results[-1])
    if rest := later[len(hits) - 1 :]:
        rest[0].apply_async((hits[-1].found.value,), chain=rest[:0:-1], **_sent_by(hits[-1]))
    return results[-1]


def _stored_start(links: list[Signature], options: dict[str, Any]) -> list[_Hit]:
    """A chain's hits before its first miss. Steps that take no value are looked up together."""

    def step_at(at: int, *args: Any) -> _Step | None:
        if not all(_may_send(following, links[0].app) for following in links[at + 1 : at + 2]):
            return None
        step = _step(links[at], args, {}, {} if at else options)
        return None if step and step.options.get("chord") else step  # it may be the one to end it

    hits: list[_Hit] = []
    step = step_at(0)
    while step:
        independent = takewhile(lambda at: links[at].immutable, range(len(hits) + 1, len(links)))
        ahead = takewhile(bool, map(step_at, independent))
        found = _look_up([*filter(None, islice(chain([step], ahead), _STEPS_PER_LOOKUP))])
        reached = [*filter(None, takewhile(bool, found))]
        _take_back([*filter(None, found[len(reached) :])])
        for hit in reached:
            if hits:
                hit.request.parent_id = hits[-1].request.id
                hit.request.root_id = hits[-1].request.root_id
            hits.append(hit)
        if len(reached) < len(found) or len(hits) == len(links):
            break
        step = step_at(len(hits), hits[-1].found.value)
    return hits


def _may_send(following: Signature, app: Celery) -> bool:
    """Whether a hit's next step, sent from here, is sure to be the message that a worker sends."""
    task = app.tasks.get(following.task) if type(following) is Signature else None
    if task is None or following.app is not app or following.id is None:
        return False
    args = following.args if following.immutable else (None, *following.args)
    return (
        not app.conf.task_inherit_parent_priority
        and type(task).apply_async in (Task.apply_async, CachedTask.apply_async)
        # The value is known to pass through the backend's serializer only.
        and following.options.get("serializer", task.serializer) == app.backend.serializer
        and internals.accepts(task, args, following.kwargs)
    )


def _shortcuts_of(sent: Signature) -> Shortcuts | None:
    """A task's own `apply_async` may add to its message, and a cached body notes what it reads."""
    task = sent.app.tasks.get(sent.task) if type(sent) is Signature else None
    if not isinstance(task, CachedTask) or type(task).apply_async is not CachedTask.apply_async:
        return None
    shortcuts = task.cache_shortcuts if task.cache is not None else None
    is_read = context.current.get().ancestors
    return shortcuts if shortcuts and shortcuts.fits_canvases and not is_read else None


def _step(sent: Signature, args: Any, kwargs: Any, options: dict[str, Any]) -> _Step | None:
    """None where the step must go to a worker."""
    # An id that was known before may have been revoked, which only workers know.
    if (shortcuts := _shortcuts_of(sent)) is None or not internals.has_new_id(sent):
        return None
    args, kwargs, options = internals.merged(sent, args, kwargs, options)
    own = {name: options[name] for name in options.keys() - _PLACING_OPTIONS}
    call = shortcuts.call_for(args, kwargs, own) if own.keys() <= HARMLESS_OPTIONS else None
    return call and _Step(sent.type, shortcuts, call, options)


def _look_up(steps: Sequence[_Step]) -> list[_Hit | None]:
    if not steps:
        return []
    calls = [(step.shortcuts.pipeline, step.call) for step in steps]
    results = answer_together(steps[0].task.app.task_cache.store, calls)
    hits = [
        _Hit(step, found, _request_of(step, found)) if found.stored else None
        for step, found in zip(steps, results, strict=True)
    ]
    # Only a worker fails a call as Celery does.
    _take_back([hit for hit in hits if hit and hit.found.error is not None])
    return [hit if hit and hit.found.error is None else None for hit in hits]


def _request_of(step: _Step, found: Result) -> Context:
    options, parent = step.options, step.task.app.current_worker_task
    id, outer = options["task_id"], parent.request if parent else None
    return new_request(
        id,
        Answer.of(found),
        task=step.task.name,
        parent_id=options.get("parent_id") or (outer and outer.id),
        root_id=options.get("root_id") or (outer and (outer.root_id or outer.id)) or id,
        group=options.get("group_id"),
        group_index=options.get("group_index"),
        chord=options.get("chord"),
    )


def _write(hits: Sequence[_Hit]) -> list[dict[str, Any]]:
    """Each result's meta. If they cannot be written there are none, and workers do the steps."""
    if not hits:
        return []
    try:
        writer = hits[0].step.shortcuts.writer
        return writer.write_steps([(Answer.of(hit.found), hit.request) for hit in hits])
    except Exception as error:
        if is_interruption(error):
            raise
    _take_back(hits)
    return []


def _take_back(hits: Sequence[_Hit]) -> None:
    for step, found, _ in hits:
        assert found.key
        assert found.stored
        with suppress(CacheUnavailableError):
            values.take_back(step.task.app.task_cache.store, found.key, found.stored, drop=False)


def _tell_chord(hit: _Hit, **_: Any) -> None:
    """The member that completes a chord sends its body."""
    if body := (request := hit.request).chord:
        own = {name: value for name, value in body["options"].items() if value is not None}
        request.chord = {**body, "options": _sent_by(hit) | own}
        hit.step.task.backend.on_chord_part_return(request, states.SUCCESS, hit.found.value)


def _sent_by(hit: _Hit) -> dict[str, Any]:
    """The options that make a next step the child of this hit, and not of a task that runs here."""
    return {"parent_id": hit.request.id, "root_id": hit.request.root_id, "add_to_parent": False}
