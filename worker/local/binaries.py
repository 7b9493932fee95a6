"""Find a server on PATH, or else install conda-forge's build under `.local/`, without root."""

import asyncio
import fcntl
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

PROJECT_ROOT = Path(__file__).resolve().parents[2]
PROGRAMS_FOLDER = PROJECT_ROOT / ".local"

Flavour = Literal["valkey", "redis8", "redis7"]


class Build(NamedTuple):
    program: str
    version_pattern: str
    conda_spec: str


BUILDS: dict[Flavour, Build] = {
    "valkey": Build("valkey-server", r" v=\d", "valkey-server"),
    "redis8": Build("redis-server", r"^Redis server v=8\.", "redis-server 8.*"),
    "redis7": Build("redis-server", r"^Redis server v=7\.", "redis-server 7.*"),
}


@cache
def server_binary(flavour: Flavour | None = None) -> Path:
    """Return the server of that flavour; without one, any that is supported."""
    for build in [BUILDS[flavour]] if flavour else BUILDS.values():
        found = shutil.which(build.program)
        if found and re.search(
            build.version_pattern, subprocess.check_output([found, "--version"], text=True)
        ):
            return Path(found)
    build = BUILDS[flavour or "valkey"]
    return fetch_program(build.program, build.conda_spec)


def fetch_program(program: str, conda_spec: str) -> Path:
    """Return `program` from a conda-forge package, which is installed on first use."""
    prefix = PROGRAMS_FOLDER / re.sub(r"\W+", "-", conda_spec).strip("-")
    prefix.mkdir(parents=True, exist_ok=True)
    finished = prefix / ".finished"
    with (prefix / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            asyncio.run(_install(conda_spec, prefix))
            finished.touch()
    return prefix / "bin" / program


async def _install(conda_spec: str, prefix: Path) -> None:
    import rattler  # Slow to import, and most runs install nothing.

    packages = await rattler.solve(
        ["conda-forge"], [conda_spec], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)
