"""Run a two-tenant workload over this repository's files, and show what the cache saved."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from itertools import chain

from celery import Celery
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from cache_middleware import CacheError, local_embedder, tenant
from cache_middleware.core.reasons import REASONS
from worker.demo.report import savings_table
from worker.demo.scenes import RESULT_TIMEOUT, show_agent, show_stream
from worker.demo.services import STAND_IN_LATENCY, running_services
from worker.demo.workload import Call, rounds

console = Console(highlight=False, markup=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m worker.demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="stay up until Ctrl-C, for Flower")
    keep = parser.parse_args().keep
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    fetch_model()
    if os.environ.get("LLM_BASE_URL"):
        console.print("`ask` talks to the provider at LLM_BASE_URL.")
    else:
        console.print(
            f"`ask` talks to a stand-in provider: no model, {STAND_IN_LATENCY:g} s a call."
        )
    console.print("Starting a private server, two workers, beat and Flower on loopback...\n")
    with running_services() as flower:
        from worker.app import app, cache  # Its settings are read from the environment just set.

        workload = rounds()
        run(app, workload)
        console.print(savings_table(cache, chain.from_iterable(workload.values())))
        for reason, count in cache.stats().uncached_reasons.items():
            console.print(f"{count} calls met a fault: {REASONS[reason]}", style="yellow")
        console.print("A refused near miss resembles a stored question but asks another; it ran.")
        show_agent(app, cache, console)
        show_stream(app, cache, console)
        if keep:
            console.print(f"\nFlower: {flower.url}")
            console.print(f"User {flower.user}, password {flower.password}. Ctrl-C stops it all.")
            with suppress(KeyboardInterrupt):
                signal.pause()
    console.print("Stopped." if keep else "Stopped. To look at Flower: make demo KEEP=1")


def fetch_model() -> None:
    """Workers never wait for the download, so without this a first demo would match nothing."""
    try:
        with console.status("Fetching the embedding model (first run only)"):
            local_embedder().prepare()
    except CacheError as error:
        console.print(f"There will be no semantic hits. {error}", style="yellow")


def run(app: Celery, workload: dict[str, list[Call]]) -> None:
    app.loader.import_default_modules()
    with Progress(
        "{task.description}", BarColumn(30), MofNCompleteColumn(), console=console
    ) as bar:
        for title, calls in workload.items():
            row = bar.add_task(title, total=len(calls))
            results = []
            for call in calls:
                with tenant(call.tenant):
                    results.append(app.tasks[call.task].delay(call.argument))
            for result in results:
                result.get(timeout=RESULT_TIMEOUT)
                bar.advance(row)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
