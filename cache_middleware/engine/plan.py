"""A task's policy, checked against its signature: how each of its calls gets a key."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from string import Formatter
from typing import Any, NoReturn

from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption
from cache_middleware.core.policy import SingleFlight
from cache_middleware.keys.binding import Arguments, Parameters
from cache_middleware.keys.digests import short_digest
from cache_middleware.keys.fingerprint import fingerprint
from cache_middleware.keys.signatures import signature_of
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.keyspace import Key, Namespace, tag_id

_MAX_TAGS = 16


class OptionError(CacheError):
    """A function or template from the task's options failed on one call."""


class Plan:
    """`function` is what the arguments are passed to; `owner` is a class-based task's class."""

    def __init__(
        self, task: str, policy: object, function: Callable[..., Any], owner: type | None = None
    ) -> None:
        self.task, self._function, self._owner = task, function, owner
        if not isinstance(policy, SingleFlight):
            self._refuse(f"cache= takes SingleFlight(), Exact() or Semantic(...), not {policy!r}")
        self.policy = policy
        self.parameters = Parameters(signature_of(function), policy.ignore, policy.sort_keys)
        self.task_tag = tag_id("task", task)
        self._check_function()
        self._check_names()
        self._vary_names = self._check_vary()

    @cached_property
    def version(self) -> str:
        """Computed on first use, when the task's module has defined all that it names.

        An entry keeps the lifetime and tags that it was stored with, so they count too.
        """
        policy = self.policy
        code = (
            fingerprint(self._function, self._owner) if policy.version is None else policy.version
        )
        filter_code = policy.cache_if and policy.version is None and fingerprint(policy.cache_if)
        rules = type(policy).__name__, policy.ttl, policy.tags, filter_code
        return short_digest(code, self.parameters.defaults, rules)

    def key(self, namespace: Namespace, tenant: str, passed: Arguments) -> Key:
        """Raises EncodingError or OptionError."""
        call = self.parameters.digest(tenant, self.task, passed)
        return Key(namespace, self.task, call, self.variant(passed), self._tags(passed))

    def variant(self, passed: Arguments) -> str:
        if (vary := self.policy.vary) is None:
            return self.version
        arguments = self.parameters.with_defaults(passed)
        if self._vary_names is not None:
            named = {name: arguments[name] for name in self._vary_names}
            return short_digest(self.version, guarded("vary", vary, **named))
        bound = inspect.BoundArguments(self.parameters.signature, arguments)
        return short_digest(self.version, guarded("vary", vary, *bound.args, **bound.kwargs))

    def calls_to_invalidate(
        self, tenant: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> set[str]:
        """The call as this code names it, and as code with other defaults would."""
        passed = self.parameters.bind(args, kwargs)
        return {self.parameters.digest(tenant, self.task, passed, omit) for omit in (True, False)}

    def _tags(self, passed: Arguments) -> tuple[str, ...]:
        if not self.policy.tags:
            return (self.task_tag,)
        arguments = self.parameters.with_defaults(passed)
        names = (guarded("tags", template.format_map, arguments) for template in self.policy.tags)
        return (self.task_tag, *(tag_id("tag", name) for name in names))

    def _check_function(self) -> None:
        function = inspect.unwrap(self._function, stop=_is_users)  # theirs may run a coroutine
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            self._refuse("`async def` cannot be cached: call asyncio.run in a plain function")
        if inspect.isgeneratorfunction(function):
            self._refuse("a generator cannot be cached: return a list")

    def _check_names(self) -> None:
        policy, parameters = self.policy, self.parameters
        if not parameters.extra_keywords:
            for name in policy.ignore:
                self._require("ignore", name, list(parameters.signature.parameters))
        if isinstance(policy, Semantic):
            self._require("Semantic", policy.argument, parameters.named)
        if len(policy.tags) > _MAX_TAGS:
            self._refuse(f"tags takes at most {_MAX_TAGS} templates")
        for template in policy.tags:
            try:
                fields = [field for _, field, _, _ in Formatter().parse(template)]
            except ValueError as error:
                self._refuse(f"tags: {template!r} is not a format string ({error})")
            for name in (re.split(r"[.\[]", field)[0] for field in fields if field is not None):
                self._require("tags", name, parameters.named)
                if name in policy.ignore:
                    self._refuse(f"tags names {name!r}, so take it out of ignore")

    def _check_vary(self) -> list[str] | None:
        """The parameters that `vary` picks by name. None where it takes the whole call."""
        try:
            signature = inspect.signature(self.policy.vary)  # type: ignore[arg-type]
        except (TypeError, ValueError):  # no function, or a built-in that keeps it to itself
            return None
        wanted = signature.parameters.values()
        named = self.parameters.named
        if all(each.name in named and each.kind is not each.POSITIONAL_ONLY for each in wanted):
            return list(signature.parameters)
        example = inspect.BoundArguments(self.parameters.signature, dict.fromkeys(named))
        try:
            signature.bind(*example.args, **example.kwargs)
        except TypeError:
            self._refuse(f"vary{signature} must take the task's arguments, or some of {named}")
        return None

    def _require(self, option: str, name: str, names: list[str]) -> None:
        if name not in names:
            self._refuse(f"{option} names the argument {name!r}, but the task has only {names}")

    def _refuse(self, problem: str) -> NoReturn:
        raise ConfigurationError(f"task {self.task}: {problem}")


def _is_users(function: Callable[..., Any]) -> bool:
    """False for what Celery wraps a task's function in, for `autoretry_for` or `pydantic`."""
    return not getattr(function, "__globals__", {}).get("__name__", "").startswith("celery.")


def guarded(option: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function from the options. Its error's text is dropped: it may quote a prompt."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if is_interruption(error):
            raise
        raise OptionError(f"{option} raised {type(error).__name__}") from None
