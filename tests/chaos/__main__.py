"""`make chaos`: a run with faults, and one without. The exit code says whether both were clean."""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path

from rich.progress import Progress

from tests.chaos import checker, report
from tests.chaos.history import History
from tests.chaos.run import run_chaos


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--faults", type=int, nargs="+", default=[100, 0], help="one for each run")
    parser.add_argument("--check", type=Path, metavar="FILE", help="only check a saved history")
    options = parser.parse_args()
    logging.getLogger("cache_middleware").setLevel(logging.ERROR)
    if options.check:
        results = [is_clean(History.load(options.check), options.check.name)]
    else:
        results = [play(options.seed, options.calls, faults) for faults in options.faults]
    sys.exit(0 if all(results) else 1)


def play(seed, calls, faults):
    folder, started = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    with Progress(transient=True) as bars:
        tasks = bars.add_task("calls", total=calls), bars.add_task("faults", total=faults)

        def show(*counts):
            for task, count in zip(tasks, counts, strict=True):
                bars.update(task, completed=count)

        history = run_chaos(seed, calls, faults, show, logs=folder / "workers.log")
    history.save(folder / "history.json")
    print(f"The run took {time.monotonic() - started:.0f} s.")
    if not is_clean(history, f"Seed {seed}{'' if faults else ', no faults'}"):
        print(f"The history and the workers' logs are in {folder}", flush=True)
        return False
    for file in folder.iterdir():
        file.unlink()
    folder.rmdir()
    return True


def is_clean(history, title):
    findings = checker.check(history)
    print(*report.mix(history), "", report.table(history, findings, title), sep="\n")
    for name, found in findings.items():
        if found:
            print(f"{name.replace('_', ' ')}:", *found[:5], sep="\n  ")
    print(flush=True)
    return not any(findings.values())


if __name__ == "__main__":
    main()
