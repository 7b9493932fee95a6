"""A process whose files change under it never takes the version of code that it does not run."""

import importlib
import os
from functools import partial
from pathlib import Path

import pytest

from cache_middleware.keys import files
from cache_middleware.keys.versions import code_version


def edit_then_version(name):
    function = importlib.import_module("proj.tasks").ask
    while Path(name).stat().st_ctime <= files._STARTED:  # a file's clock ticks slowly
        Path(name).write_text("X = 'new'")
    return code_version([function])


def relink_then_version():
    function = importlib.import_module("proj.tasks").ask
    while Path("current").lstat().st_ctime <= files._STARTED or os.readlink("current") == "old":  # noqa: PTH115
        Path("current").unlink()
        Path("current").symlink_to("new")
    return code_version([function])


@pytest.mark.parametrize("name", ["proj/m.py", "proj/prompt.txt"])
def test_a_file_edited_under_a_process_does_not_lend_it_the_new_version(releases, name):
    old = {"proj/tasks.py": "from . import m\ndef ask(): ...", "proj/m.py": "", name: "X = 'old'"}
    running = releases.run(old, partial(edit_then_version, name))
    assert running not in (releases.version(old), releases.version(old | {name: "X = 'new'"}))


def test_nor_does_a_link_that_is_pointed_at_another_release(releases, monkeypatch):
    contents = {f"{word}/proj/tasks.py": f"X = '{word}'\ndef ask(): ..." for word in ("old", "new")}
    write = releases.write

    def write_with_link(contents):
        (folder := write(contents)).joinpath("current").symlink_to("old")
        return folder

    monkeypatch.setattr(releases, "write", write_with_link)
    running = releases.run(contents, relink_then_version, path=["current"])
    assert running != releases.version(contents, path=["new"])


def reload_after_edit():
    tasks = importlib.import_module("proj.tasks")
    before = code_version([tasks.ask])
    Path("proj/m.py").write_text("X = 'longer'")
    importlib.reload(tasks.m)
    return before, code_version([tasks.ask])


def test_a_reloaded_module_is_read_again(releases):
    contents = {"proj/tasks.py": "from . import m\ndef ask(): ...", "proj/m.py": "X = 1"}
    before, after = releases.run(contents, reload_after_edit)
    assert before != after
