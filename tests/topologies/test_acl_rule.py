"""The documented ACL rule against the code. The TLS topology runs under it too."""

import re

from tests.topologies.layouts import documented_acl_rule
from worker.local.binaries import PROJECT_ROOT

PACKAGE = PROJECT_ROOT / "cache_middleware"
# redis-py sends these for us, under names of its own.
IMPLIED = {"ping", "zscan"}


def words_in(files, pattern):
    return {word.lower() for file in files for word in re.findall(pattern, file.read_text())}


def granted():
    return {word[1:] for word in documented_acl_rule() if word.startswith("+")}


def test_the_rule_grants_every_command_of_the_scripts():
    # The scripts under celery/ run on the broker or the backend, as Celery's user.
    scripts = set(PACKAGE.rglob("*.lua")) - set(PACKAGE.glob("celery/lua/*"))
    assert words_in(scripts, r"call\('([A-Z]+)'") - granted() == set(), "add to docs/deployment.md"


def test_the_rule_grants_nothing_that_the_code_does_not_name():
    files = [*PACKAGE.rglob("*.lua"), *PACKAGE.rglob("*.py")]
    assert granted() - IMPLIED - words_in(files, r"\b[A-Z]+\b") == set()
