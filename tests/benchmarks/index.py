"""Time the semantic index beside FAISS flat and Redis 8's VSIM, and measure what it finds.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python -m tests.benchmarks.index [--million]

`--corpus names` runs one corpus, and `--corpus --million` the million alone.
"""

import argparse
import statistics
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from unittest import mock

import faiss
import numpy as np
from rich import print
from rich.progress import track
from rich.table import Table

from cache_middleware import SemanticCache, entailment_verifier, local_embedder
from cache_middleware.engine.callers import Call
from cache_middleware.engine.standalone import Reader
from cache_middleware.keys.digests import digest
from cache_middleware.semantic.finder import form_tags
from cache_middleware.semantic.index.codes import Probe
from cache_middleware.semantic.index.local import local_indexes
from cache_middleware.semantic.index.search import Index
from cache_middleware.semantic.matching import Matcher
from cache_middleware.store.leases import Ending, put
from tests.benchmarks import corpora
from worker.local import RedisServer

TENANT = "acme"
MATCHER = Matcher()
COUNT = MATCHER.candidates
ROUNDS, QUERIES_A_ROUND = 15, 20
GB = 1024**3
CORPORA = "synthetic", "sentences", "orders", "names"


class Ours:
    """A SemanticCache with raised quotas, filled through its own store with ready vectors."""

    def __init__(self, server, corpus):
        self.url, self.client, self.corpus = server.url, server.client(), corpus
        self.cache = SemanticCache(server.url, ttl=86_400, max_bytes=8 * GB, max_total_bytes=8 * GB)
        self.store = self.cache._cache.store
        self.key = self.key_of("")
        self.partition = self.cache._query(self.key, "a text").partition
        self.index = Index(self.store)

    def key_of(self, text):
        return self.cache._admit(Call([text], {}, Reader(), tenant=TENANT)).key

    def fill(self, most=None, *, by_meaning=True):
        """Returns the bytes that the server has grown by, for each entry."""
        self.client.flushall()
        before, texts = self.client.info("memory")["used_memory"], self.corpus.texts[:most]

        def store(at):
            text = texts[at]
            meaning = by_meaning and self.partition.meaning(Probe(text, self.corpus.vectors[at]))
            key = self.key_of(text)
            form = form_tags(self.partition, text) if by_meaning else ()
            put(
                self.store,
                key._replace(tags=key.tags + form),
                Ending(digest(text), ttl=86_400, meaning=meaning or None),
            )

        for at in track(range(len(texts)), "Storing", transient=True):
            store(at)
        assert self.cache.stats(TENANT).entries == len(texts)
        return (self.client.info("memory")["used_memory"] - before) / len(texts)

    def search(self, at):
        probe = Probe(self.corpus.queries[at], self.corpus.query_vectors[at])
        return self.index.search(self.partition, probe, MATCHER.floor, COUNT)


class Flat:
    def __init__(self, corpus):
        faiss.omp_set_num_threads(1)
        self.corpus, self.index = corpus, faiss.IndexFlatIP(corpora.WIDTH)
        self.index.add(corpus.vectors)

    def search(self, at):
        return self.index.search(self.corpus.query_vectors[at : at + 1], COUNT)


class VectorSet:
    """Redis 8's defaults: an HNSW graph over vectors of a byte a dimension."""

    def __init__(self, server, corpus):
        self.client, self.corpus = server.client(single_connection_client=True), corpus

    def fill(self):
        self.client.flushall()
        for at, vector in enumerate(track(self.corpus.vectors, "Adding to VSIM", transient=True)):
            self.client.execute_command("VADD", "vectors", "FP32", vector.tobytes(), at)

    def search(self, at):
        return self.nearest(self.corpus.query_vectors[at])

    def nearest(self, vector):
        command = "VSIM", "vectors", "FP32", vector.tobytes(), "WITHSCORES", "COUNT", COUNT
        return self.client.execute_command(*command)

    def rows(self, at):
        reply = self.search(at)
        return [int(row) for row in (reply if isinstance(reply, dict) else reply[::2])]


def clocked(function, argument):
    """The time in ms, and the result."""
    started = time.perf_counter()
    result = function(argument)
    return 1000 * (time.perf_counter() - started), result


def timed(contenders, queries_a_round=QUERIES_A_ROUND):
    """For each contender, its median in ms in each round. They take turns, on the same queries."""
    medians = {name: [] for name in contenders}
    for turn in range(ROUNDS):
        for name, search in contenders.items():
            queries = range(turn * queries_a_round, (turn + 1) * queries_a_round)
            medians[name].append(statistics.median(clocked(search, at)[0] for at in queries))
    return {name: np.array(each) for name, each in medians.items()}


def ratio(slower, faster):
    low, middle, high = np.percentile(slower / faster, [10, 50, 90])
    return f"{np.median(slower):.2f} ms, {middle:.1f}x ({low:.1f} to {high:.1f})"


def recall(corpus, rows_found):
    """Of the queries whose nearest vector lies above the floor, for how many is it found? And for
    how many of those whose source lies there is the source, which may be in a crowd, found? And of
    the four nearest vectors that lie there, how many are found?"""
    nearest, sources, four = [], [], []
    for at in range(len(corpus.queries)):
        if at % 100 == 0:
            block = corpus.query_vectors[at : at + 100] @ corpus.vectors.T
        cosines = block[at % 100]
        rows = rows_found(at, cosines)
        if cosines.max() >= MATCHER.floor:
            nearest.append(cosines[rows].max(initial=0) >= cosines.max() - 1e-6)
        if cosines[corpus.sources[at]] >= MATCHER.floor:
            sources.append(corpus.sources[at] in rows)
        bar = max(MATCHER.floor, np.partition(cosines, -COUNT)[-COUNT] - 1e-6)
        due, found = (min(COUNT, np.sum(each >= bar)) for each in (cosines, cosines[rows]))
        four += [rank < found for rank in range(due)]
    shares = [f"{np.mean(each):.1%} of {len(each)}" for each in (nearest, sources, four)]
    return "the nearest {}\nthe source {}\nthe nearest four {}".format(*shares)


def cold_start(ours):
    """A first search in ms, and the most bytes that the process then holds for the index."""
    local_indexes.start_anew()
    milliseconds, _ = clocked(ours.search, 0)
    local_indexes.start_anew()
    tracemalloc.start()
    for at in range(20):
        ours.search(at)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert local_indexes.footprint > len(ours.corpus.texts), (
        "the partition that was filled is searched"
    )
    return milliseconds, peak


def fill(ours, vector_set):
    plain_bytes = ours.fill(100_000, by_meaning=False) if ours.corpus.name == "synthetic" else None
    entry_bytes = ours.fill()
    if vector_set:
        vector_set.fill()
    share = f", {entry_bytes - plain_bytes:.0f} of them for the index" if plain_bytes else ""
    return {"Redis bytes an entry": f"{entry_bytes:.0f}{share}"}


def speed(ours, vector_set):
    corpus = ours.corpus
    ours.client.slowlog_reset()
    first_search, peak = cold_start(ours)
    contenders = {"ours": ours.search, "FAISS flat": Flat(corpus).search}
    if vector_set:
        contenders["Redis 8 VSIM"] = vector_set.search
    times = timed(contenders, QUERIES_A_ROUND if vector_set else 5)
    own = times.pop("ours")
    figures = {
        "search, with its round trips": f"{np.median(own):.3f} ms",
        **{name: ratio(each, own) for name, each in times.items()},
        "a cold process's first search": f"{first_search:.0f} ms",
        "most memory in the process": f"{peak / 1e6:.1f} MB",
        **(whole_lookups(ours, vector_set) if corpus.prompts else {}),
    }
    slow = [each["duration"] for each in ours.client.slowlog_get(128)]
    return figures | {"longest command": f"{max(slow) / 1000:.1f} ms" if slow else "under 1 ms"}


def findings(ours, vector_set):
    corpus = ours.corpus
    row_of = {text: at for at, text in enumerate(corpus.texts)}
    finders = {
        "ours": lambda at, _: [row_of[each.text] for each in ours.search(at)],
        "exact search": lambda _, cosines: np.argpartition(-cosines, COUNT)[:COUNT],
    }
    if vector_set:
        finders["VSIM"] = lambda at, _: vector_set.rows(at)
    return {f"found by {name}": recall(corpus, finder) for name, finder in finders.items()}


def whole_lookups(ours, vector_set):
    """SemanticCache.find, from the text to the result. No prompt is asked twice."""
    prompts, verifier = ours.corpus.prompts, mock.Mock(wraps=entailment_verifier())
    verified = SemanticCache(ours.url, verify=verifier)
    for cache in ours.cache, verified:
        cache.find(ours.corpus.queries[-1] + " Thanks!", TENANT)  # fills its local index
    verifier("Is the model loaded?", "Has the model been loaded?")

    def peer(text):
        return vector_set.nearest(local_embedder().embed(text))

    def outcome(cache, text):
        verifier.call_count = 0
        served = cache.find(text, TENANT) is not None
        return "put to it" if verifier.call_count else "a hit" if served else "a miss"

    return {
        **against(peer, "whole lookup", partial(outcome, ours.cache), prompts[::2]),
        **against(peer, "with the verifier", partial(outcome, verified), prompts[1::2]),
    }


def against(peer, name, look_up, prompts):
    """Lookups by their outcome, against embedding the prompt and asking VSIM, by turns."""
    times = defaultdict(list)
    for start in range(0, len(prompts), QUERIES_A_ROUND):
        texts = prompts[start : start + QUERIES_A_ROUND]
        alone = [clocked(peer, text)[0] for text in texts]
        for text, theirs in zip(texts, alone, strict=True):
            lookup, outcome = clocked(look_up, text)
            times[outcome].append((lookup, theirs))
    figures = {}
    for outcome, pairs in sorted(times.items()):
        lookup, theirs = np.median(pairs, axis=0)
        figures[f"{name}, {outcome}"] = (
            f"{lookup:.2f} ms, {theirs / lookup:.2f}x the peer ({len(pairs)} prompts)"
        )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--corpus", nargs="*", choices=CORPORA, default=CORPORA)
    parser.add_argument("--million", action="store_true", help="also 1,000,000 synthetic vectors")
    options = parser.parse_args()
    size = options.size
    makers = [getattr(corpora, name) for name in options.corpus]
    makers += [lambda _: corpora.synthetic(1_000_000)] * options.million
    slow_log = "--slowlog-log-slower-than", "1000"
    with RedisServer(*slow_log, flavour="redis8") as server, RedisServer(flavour="redis8") as other:
        for make in makers:
            corpus = make(size)
            table = Table(f"{len(corpus.texts):,} {corpus.name}", "")
            ours = Ours(server, corpus)
            vector_set = VectorSet(other, corpus) if len(corpus.texts) <= size else None
            for step in fill, speed, findings:
                for row in step(ours, vector_set).items():
                    table.add_row(*row)
            print(table)


if __name__ == "__main__":
    main()
