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
# SORT_KEY and EOS_TOKEN are no secrets, so under these names the value must look like one.
_MAYBE_CREDENTIAL = re.compile(r"(^|_)(KEY|TOKEN|PASS)$")
_RANDOM = re.compile(r"\S*[A-Za-z0-9+/]{20}\S*")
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
    r"_|PATH|PYTHONPATH|VIRTUAL_ENV|HOME|(OLD)?PWD|USER|LOGNAME|SHELL|SHLVL|TERM|TE?MP(DIR)?|PORT"
    r"|_MP_FORK_.+|CELERY_LOG_.+"
)
# The SDKs and the clock read these themselves, so the user's code need not name them.
_READ_BY_OTHERS = re.compile(
    r".+_(BASE_URL|API_BASE)|(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|VERTEXAI|MISTRAL|COHERE|CO|HF"
    r"|OLLAMA|AWS|CLOUD_ML)_(.+_)?(ENDPOINT(_URL.*)?|API_(URL|VERSION|TYPE)|REGION(_NAME)?"
    r"|LOCATION|USE_VERTEXAI)|OLLAMA_HOST|TZ"
)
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
        or any(fnmatchcase(name.upper(), pattern.upper()) for pattern in ignored)
    )


def is_credential(name: str, value: object) -> bool:
    name = name.upper()
    is_random = type(value) is str and _RANDOM.fullmatch(value)
    return bool(
        _CREDENTIAL.search(name)
        or (is_random and _MAYBE_CREDENTIAL.search(name))
        or (_NAMES_KEYS.search(name) and _holds_only_keys(value))
    )


def without_password(text: str) -> str:
    return _PASSWORD_IN_URL.sub(r"\1@", text) if "@" in text else text


def variables(
    is_named: Names, fields: Collection[str], dotenvs: Iterable[Path]
) -> Iterator[tuple[str, str]]:
    """`fields` are the lower-case strings of the modules that define pydantic settings."""
    for name, value in [*os.environ.items(), *(pair for path in dotenvs for pair in _read(path))]:
        if not _OF_THE_SHELL.fullmatch(name) and (
            is_named(name)
            or _READ_BY_OTHERS.fullmatch(name)
            or _is_put_together(name, is_named)
            or (fields and _is_field(name.lower(), fields))
        ):
            yield name, value


def referred_to(text: bytes) -> set[str]:
    """The variables that a text would have filled in: $NAME, ${NAME} or ${oc.env:NAME}."""
    return {name.decode() for name in _REFERENCE.findall(text)}


def django_settings(is_named: Names) -> Iterator[tuple[str, Any]]:
    """Loads lazy settings, as the body would. Yields nothing where there are none."""
    if not ("django" in sys.modules or "DJANGO_SETTINGS_MODULE" in os.environ):
        return
    try:
        from django.conf import settings
    except ImportError:  # the variable is meant for another program
        return

    if settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE"):
        for name in filter(str.isupper, dir(settings) if is_named("settings") else ()):
            if is_named(name):
                yield name, getattr(settings, name)
        if any(map(is_named, ["render_to_string", "get_template", "select_template"])):
            yield "TEMPLATES", settings.TEMPLATES


def settings_classes() -> list[type]:
    """The subclasses of pydantic's BaseSettings that have been imported."""
    modules = (sys.modules.get(name) for name in ("pydantic_settings", "pydantic.v1"))
    classes: list[type] = [module.BaseSettings for module in modules if module]
    for cls in classes:
        classes += cls.__subclasses__()
    return classes


def _holds_only_keys(value: object) -> bool:
    texts = value if isinstance(value, list | tuple) and value else [value]
    return all(type(text) is str and _ONLY_KEYS.fullmatch(text) for text in texts)


def _is_put_together(name: str, is_named: Names) -> bool:
    """As by f"LLM_{option}", f"{provider}_MODEL" or "llm_model".upper()."""
    if "_" in name and is_named("upper") and is_named(name.lower()):
        return True
    cuts = [at for at, letter in enumerate(name[1:-1], 1) if letter == "_"]
    return any(is_named(name[: at + 1]) or is_named(name[at:]) for at in cuts)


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
