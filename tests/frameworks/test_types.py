"""What users' type checkers see, with celery-types installed as users have it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from worker.local.binaries import PROJECT_ROOT

PROGRAM = Path(__file__).with_name("typed_program.py")
WRONG = {
    n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("# wrong")
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The stubs stay out of the project's environment, where they would hide Celery's insides."""
    folder = tmp_path_factory.mktemp("types")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--no-deps", "--target", folder / "site", "celery-types"], check=True)
    for stubs in (folder / "site").glob("*-stubs"):
        shutil.copytree(stubs, folder / "typings" / stubs.name.removesuffix("-stubs"))
    shutil.copy(PROGRAM, folder)
    return folder


def run(folder, *command):
    command = [sys.executable, "-m", *command, PROGRAM.name]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_mypy(folder):
    settings = f"[mypy]\nmypy_path = typings:{PROJECT_ROOT}\nfollow_imports = silent\n"
    (folder / "mypy.ini").write_text(settings + "ignore_missing_imports = true\n")
    printed = run(folder, "mypy", "--strict")
    assert {int(line) for line in re.findall(r":(\d+): error", printed)} == WRONG, printed


def test_pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(PROJECT_ROOT)]}))
    printed = run(folder, "pyright", "--pythonpath", sys.executable)
    assert {int(line) for line in re.findall(r":(\d+):\d+ - error", printed)} == WRONG, printed
