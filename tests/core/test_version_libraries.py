"""Which installed distributions are in a version."""

import importlib.util

import pytest

from cache_middleware.keys.modules import Project, reach


def installed(name, version, *modules, extra=()):
    """The files that pip would write, given modules as pairs of path and text."""
    info = f"site-packages/{name}-{version}.dist-info"
    record = "".join(f"{path},sha256={text.encode().hex()},1\n" for path, text in modules)
    return {f"site-packages/{path}": text for path, text in modules} | {
        f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{info}/RECORD": record,
        **{f"{info}/{file}": text for file, text in extra},
    }


FROM_FOLDER = [("direct_url.json", '{"url": "file:///lib", "dir_info": {}}')]
USER = {"proj/tasks.py": "def ask():\n    from space import lib"}
LIBRARY = USER | installed("lib", 1, ("space/lib.py", ""))
OWN = ("proj/__init__.py", ""), ("proj/tasks.py", "from . import b\ndef ask(): ...")
INSTALLS = {
    "upgraded": lambda n: USER | installed("lib", n, ("space/lib.py", "")),
    "rebuilt": lambda n: USER | installed("lib", 1, ("space/lib.py", n), extra=FROM_FOLDER),
    "editable": lambda n: USER | installed("lib", 1, ("pth", "")) | {"src/space/lib.py": f"x={n}"},
    "own package": lambda n: installed("proj", 1, *OWN, ("proj/b.py", f"x={n}")),
    "plug-in inside another's package": lambda n: (
        {"proj/tasks.py": "def ask():\n    from host.plugins import lib"}
        | installed("host", 1, ("host/__init__.py", ""))
        | installed("lib", n, ("host/plugins/lib.py", ""))
    ),
    "not imported": lambda n: LIBRARY | installed("b", n, ("space/b.py", ""), ("space/b.txt", n)),
}


@pytest.mark.parametrize("kind", INSTALLS)
def test_an_installed_distribution_counts_if_it_is_imported(releases, kind):
    path = ["", "src", "site-packages"]
    old, same, new = (releases.version(INSTALLS[kind](n), path=path) for n in "112")
    assert old == same
    assert (old == new) == (kind == "not imported")


@pytest.mark.parametrize("name", ["test", "_testcapi"])
def test_pythons_own_tests_are_not_first_party(name):
    if not importlib.util.find_spec(name):
        pytest.skip("this Python comes without its tests")
    assert reach([Project().find(name)], None) == (set(), {"python"})
