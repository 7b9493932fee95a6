"""Which installed distribution a module's file belongs to."""

from functools import cache, cached_property
from hashlib import sha256
from importlib import metadata
from pathlib import Path


def releases_of(root: Path, file: Path) -> frozenset[str]:
    """Who installed a file that lies under this entry of `sys.path`. Empty for the user's own.

    An editable install lists only a pointer to its source, so that source is the user's own too.
    """
    relative = file.relative_to(root).as_posix()
    return frozenset(each.release for each in _installed(root) if each.holds(relative))


def is_library_folder(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


class _Installed:
    """`metadata.packages_distributions` is slow, and blind to who shares a namespace package."""

    def __init__(self, distribution: metadata.Distribution, root: Path) -> None:
        self._distribution = distribution
        self._record = "\n" + (distribution.read_text("RECORD") or "")
        # Debian lists no files. Outside a library folder, this is what a build left in a checkout.
        is_unlisted = self._record == "\n" and is_library_folder(root)
        self._top_level = is_unlisted and (distribution.read_text("top_level.txt") or "").split()

    def holds(self, relative: str) -> bool:
        if self._top_level:
            return relative.partition("/")[0].partition(".")[0] in self._top_level
        return f"\n{relative}," in self._record

    @cached_property
    def release(self) -> str:
        fields = self._distribution.metadata
        release = f"{fields['Name']}=={fields['Version']}"
        if not self._distribution.read_text("direct_url.json"):
            return release
        # From a folder, a repository or a file: its content may change under one version number.
        rows = (row for row in self._record.splitlines() if "sha256=" in row)
        shipped = sorted(row for row in rows if not row.startswith("../") and "-info/" not in row)
        return f"{release}+{sha256(' '.join(shipped).encode()).hexdigest()}"


@cache
def _installed(root: Path) -> list[_Installed]:
    return [_Installed(each, root) for each in metadata.distributions(path=[str(root)])]
