"""Lua scripts, each one file, with the library files that it names on its `-- uses:` line."""

import re
from hashlib import sha1
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_USES = re.compile(r"^-- uses: (.+)$", re.MULTILINE)


class Script:
    """`name` is "folder/file", for folder/lua/file.lua.

    A script that frees memory or ends a flight sets `when_full`, to run on a full server too.
    """

    def __init__(self, name: str, *, when_full: bool = False) -> None:
        shebang = "#!lua flags=allow-oom\n" if when_full else ""
        self.source = (shebang + "\n".join(_gather(name, {}).values())).encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


def _gather(name: str, sources: dict[str, str]) -> dict[str, str]:
    if name not in sources:
        folder, file = name.split("/")
        source = (_PACKAGE / folder / "lua" / f"{file}.lua").read_text(encoding="utf-8")
        for library in " ".join(_USES.findall(source)).split():
            _gather(library, sources)
        sources[name] = source
    return sources
