"""Lua scripts, each one file, with the library files that it names on its `-- uses:` line."""

import re
from functools import lru_cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parent.parent
_USES = re.compile(r"^-- uses: (.+)$", re.MULTILINE)
_FIRST = re.compile(r"^-- first: (.+)$", re.MULTILINE)


class Facts(NamedTuple):
    """What a script must know of its server. Hosted servers do not let it ask."""

    id: str = ""  # see status.py
    is_full: bool = False


class Compiled(NamedTuple):
    source: bytes
    sha: bytes


class Script:
    """`name` is "folder/file", for folder/lua/file.lua.

    A script that frees memory or ends a flight sets `when_full`, to run on a full server too.
    With that or `on_primary`, a replica refuses it even where it would not write.
    A script that is named on the `-- first:` line runs before the rest, and may reply in its place.
    """

    def __init__(self, name: str, *, when_full: bool = False, on_primary: bool = False) -> None:
        self._shebang = "#!lua flags=allow-oom\n" if when_full else "#!lua\n" if on_primary else ""
        self._body = "\n".join(_gather(name, {}).values())
        for first in _FIRST.findall(self._body):
            shortcut = f"local ok, shortcut = pcall(function()\n{_read(first)}end)\n"
            self._body = f"{shortcut}if ok and shortcut then return shortcut end\n{self._body}"
        self.needs_facts = "SERVER_ID" in self._body
        self.source, self.sha = _compiled(self._shebang + self._body)

    def compiled(self, facts: Facts) -> Compiled:
        """The facts are part of the source, and so of the SHA.

        A server that has restarted or taken over has lost its scripts. It therefore runs none with
        the id of its predecessor, whichever connection or proxy the command has come through.
        """
        return _with_facts(self, facts) if self.needs_facts else Compiled(self.source, self.sha)


@lru_cache(maxsize=1024)
def _with_facts(script: Script, facts: Facts) -> Compiled:
    constants = f"local SERVER_ID, SERVER_IS_FULL = '{facts.id}', {str(facts.is_full).lower()}\n"
    return _compiled(script._shebang + constants + script._body)


def _compiled(source: str) -> Compiled:
    encoded = source.encode()
    return Compiled(encoded, sha1(encoded, usedforsecurity=False).hexdigest().encode())


def _gather(name: str, sources: dict[str, str]) -> dict[str, str]:
    if name not in sources:
        source = _read(name)
        for library in " ".join(_USES.findall(source)).split():
            _gather(library, sources)
        sources[name] = source
    return sources


def _read(name: str) -> str:
    folder, file = name.split("/")
    return (_PACKAGE / folder / "lua" / f"{file}.lua").read_text(encoding="utf-8")
