"""What reaches a body besides its arguments, and so belongs in the key."""

import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from cache_middleware.core.context import current
from cache_middleware.keys.digests import short_digest

Arrivals = Mapping[str, Any]  # by a name that `explain` can show


def surroundings() -> dict[str, Any]:
    """What a body that runs here and now could see."""
    return {**django_locale(), **current.get().headers}


def django_locale() -> dict[str, Any]:
    """The active language and time zone, where they are not Django's defaults."""
    settings = _imported("django.conf", "settings")
    if settings is None or not settings.configured:
        return {}
    found = {}
    get_language = _imported("django.utils.translation", "get_language")
    if get_language and (language := get_language()) != settings.LANGUAGE_CODE:
        found["language"] = language
    if _imported("django.utils.timezone", "activate"):
        timezone = sys.modules["django.utils.timezone"]
        if (zone := timezone.get_current_timezone()) is not timezone.get_default_timezone():
            found["time zone"] = repr(zone)
    return found


def _imported(module: str, name: str) -> Any:
    """What has not been imported, or is being imported in another thread, is not in use."""
    return getattr(sys.modules.get(module), name, None)


def with_arrivals(variant: str, arrivals: Arrivals) -> str:
    """Each gets a digest of its own, so that `differences` can name it. Raises EncodingError."""
    parts = (
        f"|{quote(name, errors='replace')}={short_digest(name, arrivals[name])}"
        for name in sorted(arrivals)
    )
    return variant + "".join(parts)


def differences(variant: str, other: str) -> list[str]:
    """The names of the parts in which two variants differ."""
    (version, *parts), (other_version, *other_parts) = variant.split("|"), other.split("|")
    names = sorted({unquote(part.partition("=")[0]) for part in {*parts} ^ {*other_parts}})
    return names + ["version of the code or value of `vary`"] * (version != other_version)
