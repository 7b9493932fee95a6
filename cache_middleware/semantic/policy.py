"""The policy that also matches by meaning."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

from cache_middleware.core import checks
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.core.policy import EntryOptions, Exact, Seconds

NOW_SECONDS = 60  # the longest that an answer about the present moment is served


class Semantic(Exact):
    """Exact, and the result also answers the same question in other words.

    argument: the parameter that holds a string or a chat `messages` list.
    threshold: the cosine that a real rewording needs; 1.0 allows only case and spacing.
    embedder: an `Embedder`; the default is a small local model.
    verify: a function of two texts that may vouch for a match which the rules refuse.
    shadow: always run the body, and record each would-be hit beside the real answer.
    max_error: also learn from the body's answers which requests may share one, and keep the share
        of wrong answers among those learned hits under this.
    same_answer: a function that says whether two results are the same answer; the default is
        equality. It runs in a background thread.
    max_judgements: the most calls of `same_answer` in a day, for each tenant.
    """

    def __init__(
        self,
        argument: str,
        threshold: float = 0.95,
        ttl: Seconds | Callable[[Any], Seconds] = 3600,
        embedder: Any = None,
        verify: Callable[[str, str], Any] | None = None,
        shadow: bool = False,
        *,
        max_error: float | None = None,
        same_answer: Callable[[Any, Any], Any] | None = None,
        max_judgements: int = 5000,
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
        self.max_error = None if max_error is None else error_budget(max_error)
        self.same_answer = checks.function("same_answer", same_answer)
        self.max_judgements = checks.count("max_judgements", max_judgements)
        if same_answer and max_error is None:
            raise ConfigurationError("same_answer is for learning: also set max_error, as to 0.02")
        if inspect.iscoroutinefunction(same_answer):
            raise ConfigurationError("same_answer runs in a thread, so it cannot be `async def`")


def error_budget(value: object) -> float:
    """Below the least, the evidence that is kept could never show that the budget holds."""
    if not isinstance(value, float) or not 0.01 <= value <= 0.25:
        raise ConfigurationError(
            f"max_error must be a share from 0.01 to 0.25, such as 0.02 for 2%, not {value!r}"
        )
    return value
