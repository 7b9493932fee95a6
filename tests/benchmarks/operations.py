"""The Flower page and the commands, from 1 to 10,000 tenants.

python -m tests.benchmarks.operations [TENANTS ...]
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from celery.bin.celery import celery
from click.testing import CliRunner
from rich.console import Console
from rich.progress import track
from rich.table import Table

from cache_middleware import tenant
from tests.operations.flower import WITH_LOGIN, Flower
from tests.operations.traffic import APP, ask_around
from tests.support.deployment import Deployment

SIZES = [1, 100, 1000, 10_000]
COMMANDS = [
    ["stats"],
    ["stats", "--json"],
    ["stats", "-t", "0"],
    ["flights"],
    ["matches"],
    ["matches", "parcel"],
    ["sweep"],
    ["invalidate", "--all-tenants", "--tag", "none"],
]


def populate(deployment, numbers):
    """Each tenant gets three tasks, tokens, and a full hour of the chart; one in ten, matches."""
    tasks, store = deployment.tasks, deployment.tasks.cache.store
    tokens = {f"llm:avoided_{way}_tokens:gpt-5": 100 for way in ("input", "output")}
    minute = int(time.time() // 60)
    slots = sorted(range(minute - 59, minute + 1), key=lambda each: each % 60)
    ring = b"".join(n.to_bytes(4) for slot in slots for n in (slot, 5, 4, 3, 2, 1))
    for number in track(numbers, "Filling", transient=True):
        (deployment.folder / "runs").write_text("")  # every body reads this file whole
        namespace = store.keyspace.of(str(number))
        with tenant(str(number)):
            tasks.read("a")
            tasks.read("a")
            if number % 10 == 0:
                ask_around(tasks)
        store.counter.count(namespace, "chat", "hit", 3, credits=tokens | {"saved_micros": 900_000})
        store.counter.count(namespace, "share", "shared", 2, credits={"saved_micros": 20_000})
        store.server.call("SETRANGE", namespace.prefix + "minutes", 0, ring)


def milliseconds(function):
    started = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - started)


def median(function, times):
    return statistics.median(milliseconds(function) for _ in range(times))


def measure_flower(deployment, flower):
    def get(path, **query):
        return lambda: flower.get(path, **query).raise_for_status()

    def first_load():
        deployment.tasks.cache.purge("nobody")  # makes Flower drop its snapshot
        get("/cache")()

    yield "Flower's own /workers", median(get("/workers"), 15)
    yield "/cache, first load", median(first_load, 3)
    yield "/cache, later loads", median(get("/cache"), 15)
    yield "/cache, search for a tenant", median(get("/cache", search="77"), 15)
    yield "/cache, search for a prompt", median(get("/cache", text="parcel"), 15)
    yield "/cache, one tenant", median(get("/cache", tenant="0"), 15)
    yield "/metrics, later scrapes", median(get("/metrics"), 15)
    with ThreadPoolExecutor(1) as pool:
        loading, others = pool.submit(first_load), [milliseconds(get("/healthcheck"))]
        while not loading.done():
            time.sleep(0.01)
            others.append(milliseconds(get("/healthcheck")))
        loading.result()
    yield "/healthcheck during a first load, worst", max(others)


def measure_commands():
    def run(arguments):
        result = CliRunner().invoke(celery, ["-A", APP, "cache", *arguments])
        assert result.exit_code == 0, result.output

    for arguments in COMMANDS:
        yield " ".join(arguments), median(lambda: run(arguments), 3)  # noqa: B023


def main(sizes):
    figures = {}
    with (
        Deployment(APP, workers=0) as deployment,
        deployment.activate(),
        Flower(APP, WITH_LOGIN, env=deployment.env) as flower,
    ):
        for before, size in zip([0, *sizes], sizes, strict=False):
            populate(deployment, range(before, size))
            for name, value in (*measure_flower(deployment, flower), *measure_commands()):
                figures.setdefault(name, []).append(f"{value:,.0f}")
    table = Table("Milliseconds, by tenants", caption="Commands: without Python's start-up.")
    for size in sizes:
        table.add_column(f"{size:,}", justify="right")
    for name, values in figures.items():
        table.add_row(name, *values)
    Console().print(table)


if __name__ == "__main__":
    main(sorted(map(int, sys.argv[1:])) or SIZES)
