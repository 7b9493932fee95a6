"""The digest of compiled code ignores its layout, and nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

import kombu
import pytest

from cache_middleware.keys.bytecode import Summary

BY_LINES = pytest.mark.xfail(sys.version_info[:2] == (3, 12), reason="its jumps depend on lines")


@BY_LINES
def test_a_formatter_keeps_the_digests_of_a_real_package(tmp_path):
    digests = []
    for width in ("60", "120"):
        folder = shutil.copytree(Path(kombu.__file__).parent / "utils", tmp_path / width)
        ruff = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache"]
        subprocess.run([*ruff, "--line-length", width, folder], check=True)
        sources = [path.read_text() for path in sorted(folder.glob("*.py"))]
        digests.append([Summary(compile(each, "", "exec")).digest for each in sources])
    assert digests[0] == digests[1]
    assert len({*digests[0]}) > 10


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("if a:\n  b()\nc()", "if a:\n  b()\n  c()"),
        ("if a: b()", "if not a: b()"),
        ("for a in b:\n  if c: continue\n  d()", "for a in b:\n  if c: break\n  d()"),
        ("try:\n  a()\n  b()\nexcept E: c()", "try:\n  a()\nexcept E: c()\nelse:\n  b()"),
        ("a = 1", "a = 1.0"),
        ("a = 1", "a = True"),
        ("a in {1, 2}", "a in {1, 3}"),
        ("def f(a, b): return a - b", "def f(a, b): return b - a"),
        ("def f(a, b): ...", "def f(a, *, b): ..."),
        ("class A:\n  x = 1", "class A:\n  x = 2"),
        ("while True: pass", "while a: pass"),
    ],
)
def test_code_that_differs_slightly_has_another_digest(one, other):
    assert Summary(compile(one, "", "exec")).digest != Summary(compile(other, "", "exec")).digest
