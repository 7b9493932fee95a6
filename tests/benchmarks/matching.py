"""Right and wrong semantic hits, beside bare cosine 0.95.

    python -m tests.benchmarks.matching [DATA_FOLDER] [--verify]

Each *.jsonl file holds labelled pairs; the folder's are read after the project's own.
banking77.csv (text, category) is replayed in order, storing each miss.
"""

import argparse
import csv
import statistics
import time
from pathlib import Path

import numpy as np

from cache_middleware import entailment_verifier, local_embedder
from cache_middleware.semantic.calibrate import calibrate
from cache_middleware.semantic.labelled_pairs import read_pairs
from cache_middleware.semantic.matching import Matcher, Verdict

OWN_PAIRS = Path(__file__).parents[1] / "semantic" / "pairs"
THRESHOLD = 0.95


def report(name, ours, bare):
    print(f"{name:42}{ours:>22}{bare:>22}", flush=True)


def score_pairs(path, verify):
    result = calibrate(read_pairs(path), verify=verify, thresholds=[THRESHOLD])
    (score,) = result.scores
    for label, total, counts in (
        ("different", result.different, (score.wrong_hits, score.cosine_wrong_hits)),
        ("same", result.same, (score.right_hits, score.cosine_right_hits)),
    ):
        shares = (f"{count}/{total} {count / total:6.1%}" for count in counts)
        report(f"{path.stem}: {label}, served", *shares)


def replay(rows, vectors, matcher, choose):
    """Right and wrong hits, and the seconds that each decision took."""
    stored, hits, seconds = [], [], []
    for number, row in enumerate(rows):
        cosines = (vectors[:number] @ vectors[number])[stored]
        nearest = [
            i for i in np.argsort(-cosines)[: matcher.candidates] if cosines[i] >= matcher.floor
        ]
        candidates = [(rows[stored[i]]["text"], float(cosines[i])) for i in nearest]
        began = time.perf_counter()
        verdict = choose(row["text"], candidates)
        seconds.append(time.perf_counter() - began)
        if verdict.served:
            hits.append(rows[stored[nearest[verdict.index]]]["category"] == row["category"])
        else:
            stored.append(number)
    return f"{sum(hits)} / {hits.count(False)}", seconds


def by_cosine(text, candidates):
    return Verdict(0, bool(candidates) and candidates[0][1] >= THRESHOLD, "")


def score_replay(path, verify):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    embedder, bare_vectors, embedding = local_embedder(), [], []
    for row in rows:
        began = time.perf_counter()
        bare_vectors.append(embedder.embed(row["text"]))
        embedding.append(time.perf_counter() - began)
    vectors = [embedder.embed_request(row["text"]) for row in rows]
    matcher = Matcher(THRESHOLD, verify)
    ours, deciding = replay(rows, np.array(vectors), matcher, matcher.choose)
    bare, _ = replay(rows, np.array(bare_vectors), matcher, by_cosine)
    report(f"{path.stem} replay: right / wrong", ours, bare)
    decision, embed = (statistics.median(times) * 1000 for times in (deciding, embedding))
    print(f"p50: decision {decision:.2f} ms, embedding {embed:.2f} ms ({decision / embed:.2f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--verify", action="store_true", help="with the entailment verifier")
    arguments = parser.parse_args()
    verify = entailment_verifier() if arguments.verify else None
    report("", "with the verifier" if verify else "default", f"cosine {THRESHOLD}")
    for folder in filter(None, [OWN_PAIRS, arguments.folder]):
        for path in sorted(folder.glob("*.jsonl")):
            score_pairs(path, verify)
    if arguments.folder:
        score_replay(arguments.folder / "banking77.csv", verify)


if __name__ == "__main__":
    main()
