"""The package as users get it: from a wheel or a git URL, in an environment of its own."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.pages import python_blocks, run_blocks
from worker.local.binaries import PROJECT_ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed to a repository elsewhere."""
    copy = tmp_path_factory.mktemp("repository")
    ignore = shutil.ignore_patterns(".git", ".venv", ".local", ".*_cache", ".hypothesis")
    shutil.copytree(PROJECT_ROOT, copy, ignore=ignore, dirs_exist_ok=True)
    for arguments in [["init"], ["add", "."], ["commit", "--no-verify", "--message=copy"]]:
        run(*GIT, *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    run(*UV, "build", "--python", sys.executable, cwd=repository)  # By way of the sdist.
    [wheel] = repository.glob("dist/*.whl")
    return wheel


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, repository):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(run("git", "ls-files", "cache_middleware", cwd=repository).splitlines())
    assert "cache_middleware/py.typed" in packed
    assert any(name.endswith(".lua") for name in packed)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_first_example_reaches_a_hit_without_the_checkout(
    source, wheel, repository, start_redis, tmp_path
):
    requirement = {"wheel": wheel, "git": f"git+{repository.as_uri()}"}[source]
    python = tmp_path / "venv" / "bin" / "python"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", python, requirement, cwd=tmp_path)

    first_example = python_blocks(PROJECT_ROOT / "README.md")[0]
    check = f"""
import cache_middleware
assert cache_middleware.__file__.startswith({str(tmp_path.resolve())!r})
assert cache.stats().hits > 0
"""
    run_blocks([first_example, check], start_redis(), tmp_path, python=python)
    assert "purge" in run(python, "-m", "celery", "cache", "--help", cwd=tmp_path)
