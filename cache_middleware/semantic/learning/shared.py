"""What a task has learned, in Redis, where all workers add to it. lua/learning.lua has the layout.

Methods raise CacheUnavailableError.
"""

import json
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import msgpack

from cache_middleware.core.codec import DecodingError
from cache_middleware.semantic.finder import Decision, Query
from cache_middleware.semantic.index.copies import LocalCopies, LocalCopy
from cache_middleware.semantic.index.search import Candidate
from cache_middleware.semantic.learning import forgetting
from cache_middleware.semantic.learning.examples import MAX_EXAMPLES, Examples, Proposal, Request
from cache_middleware.semantic.learning.learner import ALARM, Lesson
from cache_middleware.semantic.learning.model import (
    MAX_EVIDENCE,
    NOT_YET,
    REFIT_EVERY,
    TOO_FEW_CHECKS,
    Model,
    fit,
)
from cache_middleware.semantic.learning.reports import Status
from cache_middleware.semantic.matching import is_about_now
from cache_middleware.semantic.policy import NOW_SECONDS, Semantic
from cache_middleware.store import values
from cache_middleware.store.keyspace import tag_id
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store, to_ms
from cache_middleware.store.texts import load_text
from cache_middleware.store.values import Stored

_FOLLOW = Script("semantic/learning_follow", when_full=True)
_FETCH = Script("semantic/learning_fetch", when_full=True)
_ADD = Script("semantic/learning_add", when_full=True)
_JUDGE = Script("semantic/learning_judge", when_full=True)
_KEEP_MODEL = Script("semantic/learning_model", when_full=True)

_PAGE_BYTES = 128 * 1024  # of vectors, for one script to read


class _LocalExamples(LocalCopy):
    def __init__(self, name: Hashable, max_bytes: int) -> None:
        super().__init__(name, max_bytes)
        self.examples, self.cursor = Examples(0), 0

    @property
    def footprint(self) -> int:
        return self.examples.footprint


local_examples = LocalCopies(_LocalExamples, 64_000_000)


class Knowledge(NamedTuple):
    """What is known about one request."""

    is_enlisted: bool
    is_barred: bool  # the call has been invalidated, and has not run since
    evidence: bytes  # its serial
    model: Model | None
    suspicion: float
    judged_today: int
    proposal: Proposal | None


class SharedLearning:
    """As one request meets it. `version` gives that of the task."""

    def __init__(
        self, store: Store, policy: Semantic, version: Callable[[], str], query: Query
    ) -> None:
        assert policy.max_error
        self._store, self._policy, self._max_error = store, policy, policy.max_error
        self.query, self.request = query, Request.of(query.probe)
        key, partition = query.key, query.partition
        self._args = {
            "task": key.task,
            "scope": partition.scope,
            "partition": partition.id,
            "evidence": tag_id("evidence", f"{key.task} {version()} {partition.model.hex()}"),
            "examples": tag_id("examples", partition.scope + partition.id.hex()),
            "permit": tag_id("permit", partition.scope),
            "barrier": forgetting.barrier_tag(key.call),
        }

    def consult(self, flight: str | None = None) -> Knowledge:
        """It enlists the flight in the same round trip. See lua/enlisting.lua."""
        width = len(self.request.vector)
        with local_examples.hold((self._store.server, self.query.partition)) as local:
            is_behind = True
            while is_behind:
                args = {"epoch": local.epoch, "cursor": local.cursor, "serial": flight}
                reply = self._run(_FOLLOW, args | {"page": min(256, _PAGE_BYTES // width + 1)})
                *state, epoch, cursor, is_behind, rows = reply
                if epoch != local.epoch:
                    local.examples, local.epoch = Examples(width), epoch
                local.examples.extend([self._open(row) for row in rows if row])
                local.cursor = cursor
            proposal = local.examples.propose(self.request)
        is_enlisted, is_barred, evidence, packed, suspicion, judged = state
        model = packed and Model(*msgpack.unpackb(packed))
        if model and model.max_error != self._max_error:
            model = None
        return Knowledge(
            is_enlisted, is_barred, evidence, model, float(suspicion), int(judged), proposal
        )

    def fetch(self, entry: int, reason: str = "", counter: str | None = None) -> Decision | None:
        """The entry with its value, if it may give a learned hit."""
        store, (key, partition, probe) = self._store, self.query
        args = self._args | self._source_args(entry) | {"counter": counter}
        keys = partition.entry_keys([entry])
        *reply, [meaning] = store.run(_FETCH, key.namespace, args, then=lambda: keys)
        if not (meaning and (stored := Stored.read(reply))):
            return None
        vector, rest = meaning[: len(probe.vector)], meaning[len(probe.vector) :]
        if (opened := load_text(store, *partition, vector, rest)) is None:
            return None
        call, variant = opened.entry or (key.call, key.variant)
        try:
            loaded = values.load(store, key._replace(call=call, variant=variant), stored)
        except DecodingError:
            return None  # the body runs, and its entry takes this one's place
        similarity = min(probe.similarities([vector])[0], 1.0)
        candidate = Candidate(str(entry), probe.text_of(vector + opened.text), similarity)
        return loaded and Decision(candidate, True, reason, loaded.value, stored)

    def add(
        self, lesson: Lesson, knowledge: Knowledge, flight: str, obstacle: str | None, **counts: Any
    ) -> None:
        """`counts` go to lua/learning_add.lua. Every so often, it also fits the model again.

        `obstacle` is why nothing is served, whatever the model says.
        """
        key, proposal = self.query.key, knowledge.proposal
        args = {
            "serial": flight,
            "seen": knowledge.evidence,
            "surprise": lesson.surprise,
            "alarm": ALARM,
            "status": self._status(knowledge.model, obstacle),
            "first_status": self._status(None, obstacle),
            "most_examples": MAX_EXAMPLES,
            "most_evidence": MAX_EVIDENCE,
            **self._store.quota_args,
            **(self._source_args(proposal.answer.entry) if proposal else {}),
            **counts,
        }
        if self._policy.scope == "user":
            args["owner"] = key.owner
        else:
            args["shared"] = forgetting.SHARED_EXAMPLES
        example = lesson.example and forgetting.owner_mark(key.owner) + self._seal(lesson.example)
        match self._run(_ADD, args, example, lesson.evidence):
            case [evidence, int(checks)] if checks % REFIT_EVERY == 0:
                self._refit(evidence, checks, obstacle)

    def take_judgement(self) -> bool:
        """False once today's `max_judgements` are spent, by whichever workers."""
        return bool(self._run(_JUDGE, {"most": self._policy.max_judgements}))

    def _seal(self, example: bytes) -> bytes:
        namespace, scope, id = self.query.partition
        return self._store.cipher.seal(example, namespace, "example", scope, id)

    def _open(self, row: bytes) -> bytes:
        """Empty where it cannot be read."""
        namespace, scope, id = self.query.partition
        try:
            return self._store.cipher.open(
                row[forgetting.MARK_BYTES :], namespace, "example", scope, id
            )
        except DecodingError:
            return b""

    def _refit(self, evidence: bytes, checks: int, obstacle: str | None) -> None:
        log = f"{self.query.key.namespace.prefix}v:learning{evidence.decode()}"
        rows = self._store.server.call("HMGET", log, *range(max(0, checks - MAX_EVIDENCE), checks))
        if model := fit([row for row in rows if row], self._max_error):
            args = {"seen": evidence, "status": self._status(model, obstacle)}
            self._run(_KEEP_MODEL, args, msgpack.packb(model))

    def _status(self, model: Model | None, obstacle: str | None) -> str:
        not_yet = TOO_FEW_CHECKS if self._policy.same_answer else NOT_YET
        is_serving, reason = (model.cut > 0, model.reason) if model else (False, not_yet)
        if obstacle:
            is_serving, reason = False, obstacle
        return json.dumps(Status(self._max_error, self._policy.shadow, is_serving, reason))

    def _source_args(self, entry: int) -> dict[str, Any]:
        return {"source": str(entry), "max_age": self._max_age}

    @cached_property
    def _max_age(self) -> int | None:
        return to_ms(NOW_SECONDS) if is_about_now(self.query.probe.text) else None

    def _run(self, script: Script, args: dict[str, Any], *blobs: bytes) -> list[Any]:
        return self._store.run(script, self.query.key.namespace, self._args | args, *blobs)
