"""The environment variables and settings that code names, apart from secrets and host names."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

_CREDENTIAL = re.compile(
    r"(^|_)((API|ACCESS|SECRET|PRIVATE|SIGNING|ENCRYPTION|LICENSE)_?KEYS?(_ID|_FALLBACKS)?"
    r"|(API|ACCESS|AUTH|BEARER|REFRESH|SESSION)_TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$"
)
_PROVIDER = (
    r"(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|VERTEXAI|MISTRAL|COHERE|CO|HF|OLLAMA|AWS|CLOUD_ML)"
)
# EOS_TOKEN is no secret, so under these names the value must look random.
_MAYBE_CREDENTIAL = re.compile(rf"(^|_)(TOKEN|PASS|{_PROVIDER}_KEY)$")
_RANDOM = re.compile(r"\S*[A-Za-z0-9+/]{20}\S*")
# A SPREADSHEET_KEY looks random too, so any other key must say that it is a secret one.
_SECRET_KEY = ("sk-", "sk_")
# Nothing but keys of 32 bytes, such as the cache's own: rotating them must not give a new version.
_NAMES_KEYS = re.compile(r"(^|_)KEY(S|RING)?(_|\d|$)")
_ONLY_KEYS = re.compile(r"""[\s"'\[]*([\w+/-]{43}=[\s"',;:\]]*)+""", re.ASCII)
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*):[^/\s]*@")
# Kept narrow: BLOB_CONTAINER_NAME or a bare HOST may well choose the data.
_OF_THE_HOST = re.compile(
    r"HOSTNAME|COMPUTERNAME|DYNO|INVOCATION_ID|JOURNAL_STREAM|CUDA_VISIBLE_DEVICES"
    r"|((MY|K8S|KUBE|FLY|RENDER|RAILWAY|NOMAD|WEBSITE|GAE|CF|EC2|HEROKU)_)?"
    r"((POD|NODE)_NAME|(POD|NODE|HOST|CONTAINER|INSTANCE|MACHINE|REPLICA|ALLOC|DYNO|WORKER)"
    r"_(IP|U?ID|INDEX))|(KUBERNETES|ECS_CONTAINER|SSH|XDG)_.+|.+_PORT_\d+_(TCP|UDP).*"
)
# In the environment only: a Django setting TERM is no terminal.
_OF_THE_SHELL = re.compile(
    r"_|PATH|PYTHONPATH|VIRTUAL_ENV|HOME|(OLD)?PWD|SHELL|SHLVL|TERM|TE?MP(DIR)?"
    r"|_MP_FORK_.+|CELERY_LOG_.+"
)
# The SDKs and the clock read these themselves, so the user's code need not name them.
_READ_BY_OTHERS = re.compile(
    rf".+_(BASE_URL|API_BASE)|{_PROVIDER}_(.+_)?(ENDPOINT(_URL.*)?|API_(URL|VERSION|TYPE)"
    r"|REGION(_NAME)?|LOCATION|USE_VERTEXAI)|OLLAMA_HOST|TZ|DYNACONF_.+|.+_FOR_DYNACONF"
)
# Django reads these itself, as it translates, formats and makes links.
_READ_BY_DJANGO = re.compile(
    r"LANGUAGE(S|_CODE)|LOCALE_PATHS|TIME_ZONE|USE_(I18N|TZ|THOUSAND_SEPARATOR)|\w*(DATE|TIME)\w*_FORMATS?"
    r"|(DECIMAL|THOUSAND)_SEPARATOR|NUMBER_GROUPING|FIRST_DAY_OF_WEEK|(MEDIA|STATIC)_URL|STORAGES"
    r"|FORCE_SCRIPT_NAME|SITE_ID|AUTH_USER_MODEL"
)
RENDERING = ("render_to_string", "get_template", "select_template", "django.template")
_REFERENCE = re.compile(rb"\$\{?(?:[\w.]*env:)?([A-Za-z_]\w*)")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*"""
    r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\n]*?)[ \t]*(?:[ \t]\#[^\n]*)?$)""",
    re.MULTILINE | re.DOTALL,
)

Names = Callable[[str], bool]


def is_left_out(name: str, value: object, ignored: Collection[str]) -> bool:
    return (
        is_credential(name, value)
        or bool(_OF_THE_HOST.fullmatch(name.upper()))
        or (name == "PORT" and "DYNO" in os.environ)  # Heroku gives each dyno another
        or is_ignored(name, ignored)
    )


def is_ignored(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)


def is_credential(name: str, value: object) -> bool:
    name = name.upper()
    random = value if type(value) is str and _RANDOM.fullmatch(value) else ""
    return bool(
        _CREDENTIAL.search(name)
        or (random and _MAYBE_CREDENTIAL.search(name))
        or (_NAMES_KEYS.search(name) and (random.startswith(_SECRET_KEY) or _only_keys(value)))
    )


def without_password(text: str) -> str:
    return _PASSWORD_IN_URL.sub(r"\1@", text) if "@" in text else text


def variables(
    is_named: Names, fields: Collection[str], dotenvs: Iterable[Path]
) -> Iterator[tuple[str, str]]:
    """`fields` are the lower-case strings of the modules that define pydantic settings."""
    for name, value in [*os.environ.items(), *(pair for path in dotenvs for pair in _read(path))]:
        if not _OF_THE_SHELL.fullmatch(name) and (
            _is_spelled(name, is_named)
            or _READ_BY_OTHERS.fullmatch(name)
            or (fields and _is_field(name.lower(), fields))
        ):
            yield name, value


def referred_to(text: bytes) -> set[str]:
    """The variables that a text would have filled in: $NAME, ${NAME} or ${oc.env:NAME}."""
    return {name.decode() for name in _REFERENCE.findall(text)}


def django_settings(is_named: Names, uses_django: bool) -> Iterator[tuple[str, Any]]:
    """Loads lazy settings, as the body would. Yields nothing where there are none."""
    if not ("django" in sys.modules or "DJANGO_SETTINGS_MODULE" in os.environ):
        return
    try:
        from django.conf import settings
    except ImportError:  # the variable is meant for another program
        return

    if settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE"):
        reads_settings = is_named("settings")
        for name in filter(str.isupper, dir(settings) if uses_django or reads_settings else ()):
            is_djangos = _READ_BY_DJANGO.fullmatch(name) and settings.is_overridden(name)
            is_read = is_djangos or (reads_settings and _is_spelled(name, is_named))
            if is_read and name != "SECRET_KEY":  # left out anyway, and it raises if it is empty
                yield name, getattr(settings, name)
        if any(map(is_named, RENDERING)):
            yield "TEMPLATES", settings.TEMPLATES


def root_of_urls() -> str:
    """Once `django_settings` has loaded them."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return (
        str(getattr(settings, "ROOT_URLCONF", "")) if getattr(settings, "configured", False) else ""
    )


def settings_classes() -> list[type]:
    """The subclasses of pydantic's BaseSettings that have been imported."""
    modules = (sys.modules.get(name) for name in ("pydantic_settings", "pydantic.v1"))
    classes: list[type] = [module.BaseSettings for module in modules if module]
    for cls in classes:
        classes += cls.__subclasses__()
    return classes


def _only_keys(value: object) -> bool:
    texts = value if isinstance(value, list | tuple) and value else [value]
    return all(type(text) is str and _ONLY_KEYS.fullmatch(text) for text in texts)


def _is_spelled(name: str, is_named: Names) -> bool:
    """Whole, or as by "model".upper(), f"LLM_{option}", f"{provider}_MODEL" or f"{APP}_{name}"."""
    if is_named(name) or (is_named(name.lower()) and is_named("upper")):
        return True
    cuts = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name[1:-1], 1) if letter == "_"]
    return any(
        is_named(f"{start}_")
        or is_named(f"_{end}")
        or (is_named(start) and (is_named(end) or is_named(end.lower())))
        for start, end in cuts
    )


def _is_field(name: str, fields: Collection[str]) -> bool:
    """A prefix or none, then a field, then perhaps the path into a nested model."""
    starts = [0, *(at for at in range(1, len(name)) if name[:at] in fields)]
    ends = [len(name), *(at for at, letter in enumerate(name) if not letter.isalnum())]
    return any(name[start:end] in fields for start in starts for end in ends if start < end)


def _read(dotenv: Path) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        if dotenv.is_file():
            for name, *values in _ASSIGNMENT.findall(dotenv.read_text("utf-8-sig", "replace")):
                yield name, "".join(values)
