"""The policy that also matches by meaning."""

from collections.abc import Callable
from typing import Any, Unpack

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.core.policy import EntryOptions, Exact, Seconds


class Semantic(Exact):
    """Exact, and the result also answers the same question in other words.

    argument: the parameter that holds a string or a chat `messages` list.
    threshold: the cosine that a real rewording needs; 1.0 allows only case and spacing.
    embedder: an `Embedder`; the default is a small local model.
    verify: a function of two texts that may vouch for a match which the rules refuse.
    shadow: always run the body, and record each would-be hit beside the real answer.
    """

    def __init__(
        self,
        argument: str,
        threshold: float = 0.95,
        ttl: Seconds | Callable[[Any], Seconds] = 3600,
        embedder: Any = None,
        verify: Callable[[str, str], Any] | None = None,
        shadow: bool = False,
        **options: Unpack[EntryOptions],
    ) -> None:
        from cache_middleware.semantic.embedding.embedder import (
            as_embedder,  # numpy is slow to import
        )

        super().__init__(ttl, **options)
        if not isinstance(argument, str):
            raise ConfigurationError(
                f"argument must name a parameter of the task, not {argument!r}"
            )
        if argument in self.ignore:
            raise ConfigurationError(f"argument {argument!r} cannot also be in ignore")
        if self.scope == "global":
            raise ConfigurationError(
                "Semantic cannot be global: it stores the texts that were asked"
            )
        self.argument = argument
        self.threshold = checks.fraction("threshold", threshold)
        self.embedder = as_embedder(embedder)
        self.verify = checks.function("verify", verify)
        self.shadow = checks.flag("shadow", shadow)
