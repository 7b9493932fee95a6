"""From a text to the entry that answers it: by its normal form, or else embed, search and judge."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from cache_middleware.core.codec import DecodingError
from cache_middleware.core.errors import CacheError, is_interruption, warn_once
from cache_middleware.semantic.embedding.embedder import Embedder, EmbeddingError, TextTooLongError
from cache_middleware.semantic.index.codes import Probe
from cache_middleware.semantic.index.search import Candidate, Index, Partition, model_id
from cache_middleware.semantic.matching import Matcher, Verify, findings, normal_form
from cache_middleware.semantic.matching.passages import SHORT_TEXT
from cache_middleware.store import values
from cache_middleware.store.keyspace import Key, Namespace, tag_id
from cache_middleware.store.scripts import Script
from cache_middleware.store.store import Store
from cache_middleware.store.texts import load_text
from cache_middleware.store.values import Stored

_FETCH = Script("semantic/fetch", when_full=True)
_FETCH_FORM = Script("semantic/fetch_form", when_full=True)
# An invalidation looks past the candidates of today, to those that their expiry would uncover.
_INVALIDATION_REACH = 8

Proposed = Callable[[Partition, Probe], list[str]]  # the serials that learning might serve


class Query(NamedTuple):
    key: Key
    partition: Partition
    probe: Probe


class Decision(NamedTuple):
    """The candidate that is served, or the nearest that was refused."""

    candidate: Candidate
    is_served: bool
    reason: str
    value: Any = None
    stored: Stored | None = None  # the entry that is served


class Finder:
    """Its methods raise CacheUnavailableError."""

    def __init__(
        self, store: Store, embedder: Embedder, threshold: float, verify: Verify | None
    ) -> None:
        self._store, self._embedder, self._index = store, embedder, Index(store)
        self._matcher = Matcher(threshold, verify)
        self._width = 0  # of the vectors, once one has been made
        self._invalidator = Matcher(threshold, verify and partial(_might_vouch, verify))

    def prepare(self) -> None:
        """Block until the models' files are there, without loading them."""
        try:
            self._embedder.prepare()
            self._matcher.prepare()
        except CacheError as error:
            warn_once(f"Matching by meaning lacks a model. {error}")

    def query(self, key: Key, scope: str, text: str) -> Query:
        """Raises EmbeddingError."""
        probe, model = self._embed(text)
        return Query(key, _partition(key, scope, model), probe)

    def recognize(
        self, key: Key, scope: str, text: str, *, counts_hit: bool = False
    ) -> Decision | None:
        """A stored text with the same normal form. Nothing is embedded, so its similarity is 1."""
        if not self._width or self._matcher.threshold == 1:
            return None
        store, width = self._store, self._width
        partition = _partition(key, scope, model_id(self._embedder.name, width))
        if not (tags := form_tags(partition, text)):
            return None
        args = {"form": tags[0], "task": key.task, "is_served": counts_hit}
        if not (reply := store.run(_FETCH_FORM, key.namespace, args)):
            return None
        meaning, stored = reply[0], Stored.read(reply[1:])
        assert stored  # the script has answered
        opened = load_text(store, *partition, meaning[:width], meaning[width:])
        stored_text = opened.text.decode(errors="surrogatepass") if opened else ""
        candidate = Candidate(stored.serial, stored_text, 1.0, opened.entry if opened else None)
        # Encryption vouches for the stored text, but not for the tag that led to it.
        if not opened or (store.cipher.is_on and _form(stored_text) != _form(text)):
            if counts_hit:
                values.take_back(store, key, stored, drop=False)
            return None
        if not (fetched := self._load(key, candidate, stored, counts_hit)):
            self._index.drop(partition, [stored.serial])
            return None
        finding = findings.EQUAL if stored_text == text else findings.HARMLESS
        return Decision(candidate, True, finding.reason, *fetched)

    def decide(self, query: Query, *, counts_hit: bool = False) -> Decision | None:
        """None where no stored text is near."""
        matcher, probe = self._matcher, query.probe
        search = partial(self._index.search, query.partition, probe, matcher.floor)
        while candidates := search(matcher.candidates, query.key.task):
            verdict = matcher.choose(probe.text, [(c.text, c.similarity) for c in candidates])
            candidate = candidates[verdict.index]
            if not verdict.served:
                return Decision(candidate, False, verdict.reason)
            if fetched := self._fetch(query.key, candidate, counts_hit):
                return Decision(candidate, True, verdict.reason, *fetched)
            self._index.drop(query.partition, [candidate.serial])  # so that it hides no other
        return None

    def forget(
        self,
        namespace: Namespace,
        scope: str,
        text: str,
        spare: str | None = None,
        proposed: Proposed | None = None,
    ) -> int:
        """Drop what would answer `text` in any partition of a scope, and return the count.

        A partition that this process cannot judge, for want of its model, goes whole. The
        entry with the serial `spare` stays in any case.
        """
        forget = partial(self._forget, namespace, scope, text, spare, proposed)
        return self._store.server.everywhere(forget)

    def _forget(
        self,
        namespace: Namespace,
        scope: str,
        text: str,
        spare: str | None,
        proposed: Proposed | None,
    ) -> int:
        index, dropped = Index(self._store, ignore_breaker=True), 0
        partitions = list(index.partitions(namespace, scope))
        try:
            embedded = self._embed(text) if partitions else None
        except TextTooLongError:  # no worker with this embedder could look it up either
            embedded, model = None, self._embed("text")[1]
            partitions = [partition for partition in partitions if not partition.has_model(model)]
        except EmbeddingError:
            embedded = None
        for partition in partitions:
            if not (embedded and partition.has_model(embedded[1])):
                dropped += index.drop_all(partition, spare)
                continue
            while matches := self._matches(index, partition, embedded[0]) - {spare}:
                dropped += index.drop(partition, list(matches))
            for tag in form_tags(partition, text):
                dropped += index.drop(partition, list(index.tagged(partition, tag) - {spare}))
            if proposed:
                dropped += index.drop(partition, proposed(partition, embedded[0]))
        return dropped

    def _embed(self, text: str) -> tuple[Probe, bytes]:
        vector = self._embedder.embed_request(text)
        self._width = len(vector)
        return Probe(text, vector), model_id(self._embedder.name, len(vector))

    def _matches(self, index: Index, partition: Partition, probe: Probe) -> set[str]:
        matcher = self._invalidator
        count = matcher.candidates * _INVALIDATION_REACH
        candidates = index.search(partition, probe, matcher.floor, count)
        return {
            c.serial for c in candidates if matcher.judge(probe.text, c.text, c.similarity).served
        }

    def _fetch(self, key: Key, candidate: Candidate, counts_hit: bool) -> tuple[Any, Stored] | None:
        """The entry's value, or None where nothing vouches for it or it cannot be read."""
        args = {"serial": candidate.serial, "task": key.task, "is_served": counts_hit}
        stored = Stored.read(self._store.run(_FETCH, key.namespace, args))
        return stored and self._load(key, candidate, stored, counts_hit)

    def _load(
        self, key: Key, candidate: Candidate, stored: Stored, counts_hit: bool
    ) -> tuple[Any, Stored] | None:
        store, namespace = self._store, key.namespace
        call, variant = candidate.entry or (key.call, key.variant)
        try:
            if loaded := values.load(store, key._replace(call=call, variant=variant), stored):
                return loaded.value, stored
        except DecodingError as error:
            store.counter.note(namespace, key.task, "corrupt", str(error))
        if counts_hit:
            values.take_back(store, key, stored, drop=False)
        return None


def form_tags(partition: Partition, text: str) -> tuple[str, ...]:
    """The tag by which an entry is found from its text's normal form, if the text has one."""
    form = _form(text)
    return (tag_id("form", f"{partition.scope} {partition.id.hex()} {form}"),) if form else ()


def _form(text: str) -> str | None:
    return _short_form(text) if len(text) <= SHORT_TEXT else None


_short_form = lru_cache(maxsize=64)(normal_form)  # a miss needs it again to store its entry


def _partition(key: Key, scope: str, model: bytes) -> Partition:
    return Partition.of(key.namespace, scope, model, key.variant, *key.tags)


def _might_vouch(verify: Verify, text: str, stored: str) -> bool:
    """A verifier that fails here may work in a worker, and let that entry answer."""
    try:
        return verify(text, stored)
    except Exception as error:
        if is_interruption(error):
            raise
        return True
