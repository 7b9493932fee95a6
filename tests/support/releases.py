"""Releases of a user's project, each in a folder of its own and run by a process of its own."""

import importlib
import itertools
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from textwrap import dedent
from uuid import uuid4

from cache_middleware.keys import captured, files, versions


class Releases:
    def __init__(self, folder):
        self._folders = (folder / f"release{number}" for number in itertools.count())

    def write(self, contents):
        folder = next(self._folders)
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            (folder / name).write_bytes(dedent(content).encode() if is_text else content)
        return folder

    def run(self, contents, action, env=(), path=("",)):
        """What a module-level function returns in a new process that has this release."""
        folder = self.write(contents)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(_start, folder, action, dict(env), path).result(timeout=60)

    def version(self, contents, **options):
        """Of the function `ask` in the module `proj.tasks`."""
        return self.run(contents, _version, **options)


def _start(folder, action, env, path):
    """A fork stands in for a new interpreter, which would take a second to start."""
    files._STARTED = time.time()
    files.THIS_PROCESS = captured.THIS_PROCESS = uuid4().hex
    versions._process = versions._Process()
    os.chdir(folder)
    os.environ.pop("AWS_DEFAULT_REGION", None)  # the tests of the SDKs set it
    os.environ.update({name: value.format(folder=folder) for name, value in env.items()})
    sys.path[:0] = [str(folder / each) for each in path]
    for name in [name for name in sys.modules if name.startswith("django")]:
        del sys.modules[name]  # another test may have configured it
    return action()


def _version():
    return versions.code_version([importlib.import_module("proj.tasks").ask], ["IGNORED", "CI_*"])
