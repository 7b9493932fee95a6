"""A policy, checked against its function: how each call gets a key."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from cache_middleware.core.errors import CacheError, ConfigurationError, is_interruption
from cache_middleware.core.lazy import cached_property
from cache_middleware.core.policy import SingleFlight
from cache_middleware.keys.arrivals import Arrivals, with_arrivals
from cache_middleware.keys.binding import Arguments, Parameters
from cache_middleware.keys.decorators import unknown_decorators
from cache_middleware.keys.digests import digest, short_digest
from cache_middleware.keys.signatures import signature_of
from cache_middleware.keys.templates import check_templates
from cache_middleware.keys.versions import Version, code_version
from cache_middleware.semantic.policy import Semantic
from cache_middleware.store.keyspace import tag_id


class OptionError(CacheError):
    """A function or template from the policy failed on one call."""


class Plan:
    """`function` is what the arguments are passed to; `owner` is a class-based task's class.

    `receiver` names the parameter of a method that takes its object. `shares_name` says that other
    functions may be cached under the same name, as a factory's are.
    """

    def __init__(
        self,
        task: str,
        policy: object,
        function: Callable[..., Any],
        owner: type | None = None,
        *,
        receiver: str | None = None,
        shares_name: bool = False,
        ignore_env: Callable[[], Collection[str]] = tuple,
    ) -> None:
        self.task, self.function, self.receiver = task, function, receiver
        self._owner, self._ignore_env, self._shares_name = owner, ignore_env, shares_name
        self._class_versions: WeakKeyDictionary[type, str] = WeakKeyDictionary()
        if not isinstance(policy, SingleFlight):
            self.refuse(f"cache= takes SingleFlight(), Exact() or Semantic(...), not {policy!r}")
        self.policy = policy
        self.is_shadow = isinstance(policy, Semantic) and policy.shadow
        self.parameters = Parameters(signature_of(function), policy.ignore, policy.sort_keys)
        self.task_tag = tag_id("task", task)
        self.unsafe_decorators = [] if policy.skip_decorators else unknown_decorators(function)
        # Converts the arguments for the options, where a wrapper converts them for the body.
        self.as_body_sees: Callable[[Arguments], Arguments] = dict
        self._check_names()
        self._picked = {name: self._check_option(name) for name in ("vary", "key")}

    @cached_property
    def version(self) -> str:
        """Computed on first use, when the function's module has defined all that it names."""
        return self.release.digest

    @cached_property
    def release(self) -> Version:
        """The version in its parts. Processes with equal `code` give each call the same name.

        An entry keeps the lifetime and tags that it was stored with, so they count too.
        """
        policy = self.policy
        ttl = "function" if callable(policy.ttl) else policy.ttl
        filter_mark = None if policy.cache_if is None else False  # as the format v1 has it
        rules = type(policy).__name__, ttl, policy.tags, filter_mark
        errors = {cls.__qualname__: seconds for cls, seconds in policy.cache_errors.items()}
        freshness = [policy.stale_while_refresh, policy.stale_if_error, errors, policy.each]
        rest = self.parameters.defaults, rules, *freshness * any(freshness)
        if policy.version is not None:
            held = [self._version_of(self.function)] if self._shares_name else []
            return Version(version := short_digest(policy.version, *rest, *held), version, {})
        options = filter(callable, [policy.cache_if, policy.ttl, policy.key, policy.vary])
        parts: list[Any] = [self.function, self._owner, *options]
        found = code_version(parts, self._ignore_env())
        code = short_digest(found.code, self.signature, *rest)
        return Version(short_digest(found.digest, code), code, found.settings)

    @cached_property
    def signature(self) -> str | None:
        """Digests all that decides how a call is named. Code with another cannot name our calls."""
        policy = self.policy
        parameters = [(p.name, p.kind.value) for p in self.parameters.signature.parameters.values()]
        argument = policy.argument if isinstance(policy, Semantic) else policy.each
        key = policy.version
        if policy.key and key is None:
            key = code_version([policy.key], self._ignore_env()).digest
        naming = sorted(policy.ignore), policy.sort_keys, argument, policy.key and [key]
        return short_digest(parameters, self.parameters.defaults, naming)[:16]

    def digest(self, tenant: str | None, passed: Arguments) -> str:
        """The name by which a call is invalidated. Raises EncodingError or OptionError."""
        if (
            self.receiver
            and self.receiver not in self.policy.ignore
            and not self._replaces_receiver
        ):
            passed = passed | {self.receiver: _state_of(passed[self.receiver])}
        if self.policy.key is None:
            return self.parameters.digest(tenant, self.task, passed)
        picked, value = self._picked["key"], self._call_option("key", passed)
        rest = {} if picked is None else {k: v for k, v in passed.items() if k not in picked}
        others = self.parameters.digest(tenant, self.task, rest)
        return digest(others, value, sort_keys=self.policy.sort_keys)

    def keyed_parts(self, passed: Arguments) -> Arguments:
        """What `digest` reads, by name. Raises OptionError."""
        parts, picked = dict(passed), self._picked["key"]
        if self.receiver:
            parts[self.receiver] = _state_of(parts[self.receiver])
        if self.policy.key:
            parts = {} if picked is None else {k: v for k, v in parts.items() if k not in picked}
            parts["key="] = self._call_option("key", passed)
        parts |= parts.pop(self.parameters.extra_keywords or "", {})
        return {name: value for name, value in parts.items() if name not in self.policy.ignore}

    def variant(self, passed: Arguments, arrivals: Arrivals, version: str | None = None) -> str:
        """Tells apart the entries of one call. Raises EncodingError or OptionError."""
        variant = version or self.version
        if self.receiver:  # a subclass may override what the method uses, in a module of its own
            cls = _class_of(passed[self.receiver])
            if cls not in self._class_versions:
                self._class_versions[cls] = self._version_of(cls)
            variant = short_digest(variant, self._class_versions[cls])
        if self.policy.vary:
            variant = short_digest(variant, self._call_option("vary", passed))
        return with_arrivals(variant, arrivals) if arrivals else variant

    def tags(self, passed: Arguments) -> tuple[str, ...]:
        """The task's own tag comes first. Raises OptionError."""
        if not self.policy.tags:
            return (self.task_tag,)
        arguments = self._shown_to("tags", passed)
        names = (guarded("tags", template.format_map, arguments) for template in self.policy.tags)
        return (self.task_tag, *(tag_id("tag", name) for name in names))

    def refuse(self, problem: str) -> NoReturn:
        raise ConfigurationError(f"task {self.task}: {problem}")

    def _version_of(self, part: Callable[..., Any]) -> str:
        is_fixed = self.policy.version is not None
        return code_version([part], self._ignore_env(), only_held=is_fixed).digest

    @property
    def _replaces_receiver(self) -> bool:
        picked = self._picked["key"]
        return self.policy.key is not None and (picked is None or self.receiver in picked)

    def _call_option(self, option: str, passed: Arguments) -> Any:
        function, picked = getattr(self.policy, option), self._picked[option]
        arguments = self._shown_to(option, passed)
        if picked is not None:
            return guarded(option, function, **{name: arguments[name] for name in picked})
        bound = inspect.BoundArguments(self.parameters.signature, arguments)
        return guarded(option, function, *bound.args, **bound.kwargs)

    def _shown_to(self, option: str, passed: Arguments) -> Arguments:
        return self.parameters.with_defaults(guarded(option, self.as_body_sees, passed))

    def _check_names(self) -> None:
        policy, parameters = self.policy, self.parameters
        if not parameters.extra_keywords:
            for name in policy.ignore:
                self._require("ignore", name, list(parameters.signature.parameters))
        if isinstance(policy, Semantic):
            self._require("Semantic", policy.argument, parameters.named)
        if policy.each is not None:
            self._require(
                "each", policy.each, [n for n in parameters.named if n not in policy.ignore]
            )
            if isinstance(policy, Semantic):
                self.refuse("each cannot match by meaning: use Exact")
        try:
            tagged = check_templates("tags", policy.tags, parameters.named)
        except ConfigurationError as error:
            self.refuse(str(error))
        if ignored := tagged & {*policy.ignore}:
            self.refuse(f"tags names {min(ignored)!r}, so take it out of ignore")

    def _check_option(self, option: str) -> list[str] | None:
        """The parameters that an option's function picks by name. None where it takes them all."""
        try:
            signature = inspect.signature(getattr(self.policy, option))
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
            self.refuse(f"{option}{signature} must take the task's arguments, or some of {named}")
        return None

    def _require(self, option: str, name: str, names: list[str]) -> None:
        if name not in names:
            self.refuse(f"{option} names the argument {name!r}, but the task has only {names}")


def guarded(option: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function from the policy. Its error's text is dropped: it may quote a prompt."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if is_interruption(error):
            raise
        raise OptionError(f"{option} raised {type(error).__name__}") from None


def _class_of(receiver: object) -> type:
    return receiver if isinstance(receiver, type) else type(receiver)


def _state_of(receiver: object) -> Any:
    """A method sees its object's class and attributes, unless the object keeps state elsewhere."""
    cls: Any = _class_of(receiver)
    if isinstance(receiver, type):
        return [cls.__module__, cls.__qualname__]
    has_only_attributes = cls.__new__ is object.__new__ and not any(
        vars(base).get("__slots__") for base in cls.__mro__
    )
    if not (has_only_attributes and hasattr(receiver, "__dict__")):
        return receiver
    return [cls.__module__, cls.__qualname__, vars(receiver)]
