"""`make chaos`: a run with faults, and one without. The exit code says whether both were clean."""

import argparse
import logging
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from rich.progress import Progress

from tests.chaos import checker
from tests.chaos.run import run_chaos


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--faults", type=int, nargs="+", default=[100, 0], help="one for each run")
    options = parser.parse_args()
    logging.getLogger("cache_middleware").setLevel(logging.ERROR)
    failed = [faults for faults in options.faults if not play(options.seed, options.calls, faults)]
    sys.exit(1 if failed else 0)


def play(seed, calls, faults):
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    with Progress(transient=True) as bars:
        call_bar, fault_bar = (
            bars.add_task("calls", total=calls),
            bars.add_task("faults", total=faults),
        )

        def show(history):
            bars.update(call_bar, completed=len(history.calls))
            bars.update(fault_bar, completed=len(history.faults))

        history = run_chaos(seed, calls, faults, show, logs=folder / "workers.log")
    findings = checker.check(history)
    print(f"Seed {seed}", *summary(history), sep="\n  ")
    for name, found in findings.items():
        print(f"  {name.replace('_', ' ')}: {len(found)}", *found[:5], sep="\n    ", flush=True)
    if any(findings.values()):
        history.save(folder / "history.json")
        print(f"  The history and the workers' logs are in {folder}")
        return False
    (folder / "workers.log").unlink()
    folder.rmdir()
    return True


def summary(history):
    def counted(names):
        return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))

    invalidations = {each.sent: each.returned for each in history.invalidations}
    yield f"{len(history.calls)} calls: {counted(call.way for call in history.calls)}"
    yield f"{len(history.runs)} runs, {sum(not run.ended for run in history.runs)} killed"
    yield f"{len(invalidations)} invalidations, {[*invalidations.values()].count(None)} raised"
    yield f"{len(history.faults)} faults: {counted(fault.kind for fault in history.faults)}"
    if seconds := [seconds for _, seconds in checker.takeovers(history)]:
        yield (
            f"{len(seconds)} takeovers of a {history.lease} s lease: "
            f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"
        )


if __name__ == "__main__":
    main()
