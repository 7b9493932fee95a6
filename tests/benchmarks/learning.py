"""What learning earns on a file of requests and answers."""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from celery import Celery

from cache_middleware import Semantic, TaskCache, local_embedder
from cache_middleware.semantic.calibrate import BUDGETS
from cache_middleware.semantic.labelled_pairs import read_labelled
from cache_middleware.semantic.learning.replay import Traffic
from cache_middleware.semantic.matching import Matcher
from cache_middleware.semantic.records import read_records
from tests.benchmarks import corpora
from worker.local import RedisServer

BUDGET = 0.02


def add_options(parser):
    parser.add_argument("--traffic", type=Path, help="for learning: text,answer rows")
    parser.add_argument("--processes", type=int, default=1, help="that learn at once")
    parser.add_argument("--shuffles", type=int, default=20, help="for learning_shuffles")


def _read(options):
    if options.traffic is None:
        raise SystemExit("This part needs --traffic FILE, with the columns text and answer.")
    local_embedder().prepare()
    return read_labelled(options.traffic)[1]


def _router(url):
    """A task whose body returns `answer`, which is no part of its key, and notes that it ran."""
    app, runs = Celery("router", broker=url), []
    cache = TaskCache(app)

    @app.task(cache=Semantic("text", max_error=BUDGET, ignore=["answer"], version=1), shared=False)
    def route(text, answer):
        runs.append(text)
        return answer

    return cache, route, runs


def _play(url, exchanges):
    """The hits, the wrong ones, and the wrong ones that were learned."""
    cache, route, runs = _router(url)
    wrong = learned_wrong = 0
    for text, answer in exchanges:
        if route(text, answer) != answer:
            wrong += 1
            latest = read_records(cache.store, cache.store.namespaces(), ["hit"])
            learned_wrong += any(r.text == text and r.reason.startswith("learned") for r in latest)
    return len(exchanges) - len(runs), wrong, learned_wrong


def learning(options):
    """The file in order, through a real task on a real server."""
    exchanges, count = _read(options), options.processes
    shares = [exchanges[start::count] for start in range(count)]
    fork = multiprocessing.get_context("fork")
    with RedisServer() as server, ProcessPoolExecutor(count, fork) as pool:
        hits, wrong, learned_wrong = np.sum([*pool.map(_play, [server.url] * count, shares)], 0)
        stats = _router(server.url)[0].stats("acme")
    print(f"\n{options.traffic.name}: {len(exchanges):,} calls, max_error={BUDGET}")
    print(f"  answered {hits / len(exchanges):.1%}, of which wrong {wrong / max(hits, 1):.2%}")
    share = learned_wrong / max(stats.learned_hits, 1)
    print(f"  learned hits {stats.learned_hits:,}, of which wrong {share:.2%}")
    print(f"  audits {stats.audits}, of which wrong {stats.wrong_audits}")
    return {}


def learning_shuffles(options):
    """The same learner in memory, on other orders of the file. Each order has its own audits."""
    texts, answers = zip(*_read(options), strict=True)
    traffic = Traffic(texts, corpora.embed(texts, as_requests=True), Matcher())
    orders = (
        np.random.default_rng(seed).permutation(len(texts)) for seed in range(options.shuffles)
    )
    replays = [
        traffic.replay(answers, [None, *BUDGETS], [0.95, 0.9], order=order, seed=seed)
        for seed, order in enumerate(orders)
    ]
    print(f"\n{options.traffic.name}: means of {options.shuffles} shuffles (least to most)")
    for results in zip(*replays, strict=True):
        budget = results[0].max_error
        answered = [result.hits / result.calls for result in results]
        counts = [
            (r.learned_wrong, len(r.learned)) if budget else (r.wrong, r.hits) for r in results
        ]
        errors = [wrong / max(hits, 1) for wrong, hits in counts]
        line = f"  {results[0].name:16}answered {_spread(answered)}, wrong {_spread(errors)}"
        held = budget and f" of learned hits, in budget {sum(e <= budget for e in errors)} times"
        print(line + (held or ""))
    return {}


def _spread(shares):
    return f"{statistics.mean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
