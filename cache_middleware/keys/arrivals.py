"""What reaches a body besides its arguments, and so belongs in the key."""

import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from cache_middleware.keys.digests import short_digest

Arrivals = Mapping[str, Any]  # by a name that `explain` can show


def django_locale() -> dict[str, Any]:
    """The active language and time zone, where they are not Django's defaults."""
    conf = sys.modules.get("django.conf")
    if conf is None or not conf.settings.configured:
        return {}
    found = {}
    # What has not been imported cannot have been activated.
    translation = sys.modules.get("django.utils.translation")
    if translation and (language := translation.get_language()) != conf.settings.LANGUAGE_CODE:
        found["language"] = language
    timezone = sys.modules.get("django.utils.timezone")
    if (
        timezone
        and (zone := timezone.get_current_timezone()) is not timezone.get_default_timezone()
    ):
        found["time zone"] = repr(zone)
    return found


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
