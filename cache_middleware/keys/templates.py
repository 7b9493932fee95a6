"""Tags such as "doc:{doc_id}", which a call's arguments fill in."""

import re
from collections.abc import Collection, Sequence
from string import Formatter

from cache_middleware.core.errors import ConfigurationError

_MOST_TEMPLATES = 16


def check_templates(option: str, templates: Sequence[str], names: Collection[str]) -> set[str]:
    """The parameters that they use. Raises ConfigurationError unless all are among `names`."""
    if len(templates) > _MOST_TEMPLATES:
        raise ConfigurationError(f"{option} takes at most {_MOST_TEMPLATES} templates")
    used: set[str] = set()
    for template in templates:
        try:
            fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
        except ValueError as error:
            problem = f"{option}: {template!r} is not a format string ({error})"
            raise ConfigurationError(problem) from None
        used.update(re.split(r"[.\[]", field)[0] for field in fields)
    if unknown := used - {*names}:
        problem = f"{option} names the argument {min(unknown)!r}, but the task has only {names}"
        raise ConfigurationError(problem)
    return used
