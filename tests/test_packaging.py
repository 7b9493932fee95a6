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
REWORDING = """
import sys
from cache_middleware import SemanticCache

answers = SemanticCache(sys.argv[1])
answers.store("How do I delete my account?", "Open Settings.", tenant="acme")
assert answers.find("How can I delete my account?", tenant="acme").result == "Open Settings."
"""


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


def install(requirement, folder):
    python = folder / "venv" / "bin" / "python"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*UV, "pip", "install", "--python", python, requirement, cwd=folder)
    return python


def run_first_example(python, server, folder):
    first_example = python_blocks(PROJECT_ROOT / "README.md")[0]
    where = "import cache_middleware; print(cache_middleware.__file__)"
    *printed, location = run_blocks([first_example, where], server, folder, python=python).split()
    assert printed == ["6", "miss", "6", "hit"]
    assert location.startswith(str(folder.resolve()))


def test_the_wheel_alone_runs_the_readmes_first_example(wheel, start_redis, tmp_path):
    python = install(wheel, tmp_path)
    run_first_example(python, start_redis(), tmp_path)
    assert "purge" in run(python, "-m", "celery", "cache", "--help", cwd=tmp_path)


def test_a_git_url_with_the_extras_runs_it_too_and_matches_by_meaning(
    repository, start_redis, tmp_path
):
    requirement = f"celery-cache-middleware[semantic,flower] @ git+{repository.as_uri()}"
    python, server = install(requirement, tmp_path), start_redis()
    run_first_example(python, server, tmp_path)
    # The test tools hold some dependencies back, so only here do we meet the versions users get.
    run(python, "-c", REWORDING, server.url, cwd=tmp_path)
    run(python, "-c", "import cache_middleware.flower", cwd=tmp_path)
