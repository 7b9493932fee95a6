"""The lifetimes and the routing key that the user asked for, checked once."""

from dataclasses import dataclass
from typing import Literal

from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.prompt.models import LIFETIME_SECONDS

TOOLS, SYSTEM, MESSAGES = range(3)  # the sections, in prefix order
SECTION_OPTIONS = ("tools_ttl", "system_prompt_ttl", "messages_ttl")


@dataclass(frozen=True)
class Options:
    ttl: str | None
    sections: tuple[bool | str, bool | str, bool | str]
    cache_key: str | Literal[False] | None

    def __post_init__(self) -> None:
        if self.ttl is not None:
            _check_lifetime("ttl", self.ttl, "None")
        short = None
        for option, value in zip(SECTION_OPTIONS, self.sections, strict=True):
            if not isinstance(value, bool):
                _check_lifetime(option, value, "True, False")
            if short and value == "1h":
                raise ConfigurationError(
                    f"{short}='5m' lies ahead of {option}='1h', which providers refuse: "
                    "give the earlier section the longer lifetime"
                )
            short = option if value == "5m" else short
        key = self.cache_key
        if not (key is None or key is False or (isinstance(key, str) and key)):
            raise ConfigurationError("cache_key must be a non-empty string, False or None")

    def marks(self, section: int) -> bool:
        return self.sections[section] is not False

    def shared_lifetime(self, usable: tuple[str, ...], model: str) -> str | None:
        return _if_usable("ttl", self.ttl, usable, model)

    def own_lifetime(self, section: int, usable: tuple[str, ...], model: str) -> str | None:
        return _if_usable(SECTION_OPTIONS[section], self.sections[section], usable, model)


def _check_lifetime(option: str, value: object, others: str) -> None:
    if not isinstance(value, str) or value not in LIFETIME_SECONDS:
        raise ConfigurationError(
            f"{option}={value!r} is no provider's lifetime: "
            f"use {others} or one of {tuple(LIFETIME_SECONDS)}"
        )


def _if_usable(option: str, value: object, usable: tuple[str, ...], model: str) -> str | None:
    if not isinstance(value, str):
        return None
    if value not in usable:
        takes = " or ".join(usable) or "no lifetime"
        warn_once(f"PromptCache ignores {option}={value!r} for {model}, which takes {takes} there")
        return None
    return value
