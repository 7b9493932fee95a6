"""`make bench`: us and the peers, interleaved. Run it alone on an idle machine."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from cache_middleware import tenant
from tests.benchmarks import (
    awaited,
    batches,
    chart,
    crowds,
    distant,
    headline,
    learning,
    outage,
    overhead,
    processor,
    replay,
    streams,
    versions,
    wide,
    wrapped,
)
from tests.support.deployment import Deployment

ON_SHARED_WORKERS = [headline.hits, headline.first_hits, headline.misses, headline.herd]
ON_SHARED_WORKERS += [replay.replay, wide.sizes, wide.ways, wide.growth]
ON_SHARED_WORKERS += [processor.processor]
ON_THEIR_OWN = [crowds.crowds, awaited.awaited, overhead.overhead, headline.scaling, wide.costs]
ON_THEIR_OWN += [versions.versions, wrapped.wrapped]
ON_THEIR_OWN += [batches.batches, distant.distant, outage.outage, streams.streams]
ON_A_FILE = [learning.learning, learning.learning_shuffles]
PARTS = {part.__name__: part for part in ON_SHARED_WORKERS + ON_THEIR_OWN + ON_A_FILE}
DEFAULT = ["hits", "first_hits", "misses", "herd", "overhead", "scaling"]


def run(part):
    if part in ON_A_FILE:
        return part(arguments)
    if part in ON_THEIR_OWN:
        return part()
    # Only a million entries need more than the defaults.
    settings = {"task_cache_max_total_bytes": 2**32} if part is wide.growth else {}
    deployment = Deployment("tests.apps.peers", workers=2, settings=settings)
    with deployment, deployment.activate():
        return part(deployment)


parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
parser.add_argument("--chart", help="also draw the results into this PNG file")
learning.add_options(parser)
arguments = parser.parse_args()
if unknown := set(arguments.parts) - PARTS.keys():
    parser.error(f"no part is named {min(unknown)}")

print("Ratios say how many times faster we are: the median round (10th to 90th percentile).")
results = {}
with tenant("acme"):
    for name in arguments.parts or DEFAULT:
        # A process each: some peers remember their first server for good.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            results |= pool.submit(run, PARTS[name]).result()
if arguments.chart:
    chart.draw(results, arguments.chart)
