"""What each model's prompt cache can do, in one table."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, get_args

from cache_middleware.core.errors import ConfigurationError, warn_once
from cache_middleware.prompt.request import Request, as_sent

Provider = Literal["anthropic", "bedrock", "openai", "litellm"]
Family = Literal["claude", "nova", "openai", "openai-breakpoints", "none"]

LIFETIME_SECONDS = {
    "5m": 300,
    "1h": 3600,
    "in_memory": 300,
    "24h": 86400,
    "30m": 1800,
    "12h": 43200,
}


@dataclass(frozen=True)
class Model:
    """A model's facts: how it is marked, the lifetimes it takes, its shortest cached prefix."""

    family: Family
    lifetimes: tuple[str, ...] = ()
    min_tokens: int = 1024

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise ConfigurationError(f"family={self.family!r}: use one of {get_args(Family)}")
        if not set(self.lifetimes) <= LIFETIME_SECONDS.keys():
            known = tuple(LIFETIME_SECONDS)
            raise ConfigurationError(f"lifetimes={self.lifetimes!r}: use a tuple from {known}")

    @property
    def is_openai(self) -> bool:
        return self.family in ("openai", "openai-breakpoints")


class Target(NamedTuple):
    """Where a request goes. `backend` is the provider itself, or the one behind LiteLLM."""

    provider: Provider
    backend: str
    name: str
    model: Model


_UNCACHED = Model("none")
_CLAUDE = Model("claude", ("5m", "1h"))
_CLAUDE_FROM_512 = replace(_CLAUDE, min_tokens=512)
# A name of the user's choosing, such as an Azure deployment's: it takes the key and nothing else.
_ANY_OPENAI = Model("openai")
_DEPLOYMENT_NAME = re.compile(r"[\w.-]*")
_GPT_WITH_BREAKPOINTS = Model("openai-breakpoints", ("30m", "12h", "24h"))

# The first row that matches wins: (only on Bedrock, pattern of the lower-case name, facts).
_TABLE = (
    (True, r"claude-(instant|v\d|3-(haiku|sonnet|opus)|3.5-sonnet)", _UNCACHED),
    (True, r"claude-3.5-haiku", Model("claude", min_tokens=2048)),
    (True, r"claude-(3|4-(sonnet|opus)|(sonnet|opus)-4(?![-.]([5-9]|\d\d)\b))", Model("claude")),
    (True, r"nova-(micro|lite|pro|premier|2-lite|2-pro)", Model("nova")),
    (False, r"claude-(haiku-4.5|opus-4.[56])", replace(_CLAUDE, min_tokens=4096)),
    (False, r"claude-(3.*haiku|opus-4.7)", replace(_CLAUDE, min_tokens=2048)),
    (False, r"claude-(fable|mythos|haiku-5|opus-5|sonnet-5.[5-9])", _CLAUDE_FROM_512),
    (False, r"claude", _CLAUDE),
    (False, r"^(ft:)?gpt-(5\.([6-9]|\d\d)|[6-9])", _GPT_WITH_BREAKPOINTS),
    (False, r"\bopenai\.gpt-(5\.([6-9]|\d\d)|[6-9])", Model("openai-breakpoints", ("30m",))),
    (False, r"^(ft:)?gpt-5\.5", Model("openai", ("24h",))),
    (False, r"^(ft:)?gpt-(5|4\.1)", Model("openai", ("in_memory", "24h"))),
    (False, r"^(ft:)?(gpt-[34]|gpt-audio|chatgpt-|codex-|o\d)", Model("openai", ("in_memory",))),
    (False, r"(^[\w.-]*|\bopenai\.)gpt-(?!oss)", _ANY_OPENAI),
    # Other makers' names, which are not opaque: they pass neither for Claude nor for OpenAI's.
    (True, r"(^|/)([a-z-]+\.)?[a-z][a-z0-9]*\.[a-z]", _UNCACHED),
    (False, r"gemini|gemma|gpt-|llama|[sx]tral|deepseek|qwen|grok|nova-", _UNCACHED),
    (False, r"\b(glm|kimi|moonshot|minimax|command|sonar|jamba|granite|phi-?\d)", _UNCACHED),
)

_FAMILIES_BY_PROVIDER = {
    "anthropic": ("claude",),
    "bedrock": ("claude", "nova"),
    "openai": ("openai", "openai-breakpoints"),
}
# LiteLLM's backends, by what they pass on. A gateway takes Claude's marks in OpenAI's shapes.
LITELLM_ANTHROPIC_APIS = ("anthropic", "anthropic_google_cloud", "azure_ai", "vertex_ai")
LITELLM_GATEWAYS = ("databricks", "openrouter")
_LITELLM_CLAUDE_BACKENDS = (*LITELLM_ANTHROPIC_APIS, *LITELLM_GATEWAYS, "bedrock", "bedrock_mantle")
_LITELLM_OPENAI_APIS = ("openai", "azure")
# Not "bedrock": LiteLLM sends some of its requests to Converse, and then refuses the key.
_LITELLM_KEY_BACKENDS = (*_LITELLM_OPENAI_APIS, "azure_ai", "bedrock_mantle", "openrouter")
_LITELLM_GEMINI_BACKENDS = ("gemini", "vertex_ai", "vertex_ai_beta")
_LITELLM_REFUSES_KEY = re.compile(r"gpt-5.*-search-api|turbo-instruct")


class ModelTable:
    """The built-in table, behind the user's own rows."""

    def __init__(self, own: Mapping[str, Model | str], *, opaque_is_claude: bool) -> None:
        for pattern, facts in own.items():
            if not isinstance(facts, Model) and not _built_in(str(facts), on_bedrock=True):
                raise ConfigurationError(
                    f"models[{pattern!r}]: {facts!r} is no known model; pass a Model(...)"
                )
        self._own = dict(own)
        self._opaque_is_claude = opaque_is_claude

    def target(self, request: Request, provider: Provider) -> Target:
        if provider not in get_args(Provider):
            raise ConfigurationError(f"provider={provider!r}: use one of {get_args(Provider)}")
        name = as_sent(request).get("modelId" if provider == "bedrock" else "model")
        name = str.__str__(name) if isinstance(name, str) else ""
        if provider == "litellm":
            return self._litellm_target(name, request.get("custom_llm_provider"))
        # The anthropic SDK also reaches Bedrock, whose older models take fewer markers.
        on_bedrock = provider == "bedrock" or (provider == "anthropic" and "anthropic." in name)
        model = self._own_row(name, on_bedrock)
        if model is None and provider == "anthropic" and "claude" not in name.lower():
            model = _CLAUDE
        model = model or _built_in(name, on_bedrock)
        model = model or (_opaque_at_openai(name) if provider == "openai" else self._opaque(name))
        if model.family not in _FAMILIES_BY_PROVIDER[provider]:
            model = _left_unmarked(name, model, f"the {provider} client")
        return Target(provider, provider, name, model)

    def _litellm_target(self, name: str, backend: str | None) -> Target:
        names_openai = backend == "openai" or name.startswith("openai/")
        backend = (backend or _litellm_backend(name)).removesuffix("_converse")
        bare_name = name.removeprefix(f"{backend}/").removeprefix("responses/")
        on_bedrock = backend == "bedrock"
        own = self._own_row(name, on_bedrock)
        # A region or a maker may come before the model. Behind "openai/" it is another server's.
        model = own or _built_in(
            bare_name if backend == "openai" else bare_name.rpartition("/")[2], on_bedrock
        )
        if model is None and backend == "azure":
            model = _ANY_OPENAI
        elif model is None and names_openai and not self._opaque_is_claude:
            model = _opaque_at_openai(bare_name)
        elif model is None:
            model = _UNCACHED if backend in _LITELLM_GEMINI_BACKENDS else self._opaque(name)
        trusted = own is not None or self._opaque_is_claude
        return Target("litellm", backend, name, _through_litellm(name, model, backend, trusted))

    def _opaque(self, name: str) -> Model:
        if self._opaque_is_claude:
            return _CLAUDE
        warn_once(
            f"PromptCache adds nothing for {name}, which it does not know: "
            "say in `models` which model it is, or give it Model('none')"
        )
        return _UNCACHED

    def _own_row(self, name: str, on_bedrock: bool) -> Model | None:
        pattern = matching_pattern(name, self._own)
        facts = None if pattern is None else self._own[pattern]
        return _built_in(facts, on_bedrock) if isinstance(facts, str) else facts


def matching_pattern(name: str, patterns: Collection[str]) -> str | None:
    """This very name, or else the first pattern that matches it in any case."""
    matches = (pattern for pattern in patterns if fnmatchcase(name.lower(), pattern.lower()))
    return name if name in patterns else next(matches, None)


def known_model(name: str) -> Model:
    """The built-in table's facts, with no guess and no warning."""
    return _built_in(name, on_bedrock=False) or _UNCACHED


def _built_in(name: str, on_bedrock: bool) -> Model | None:
    name = name.lower()
    for bedrock_only, pattern, model in _TABLE:
        if (on_bedrock or not bedrock_only) and re.search(pattern, name):
            return model
    return None


def _through_litellm(name: str, model: Model, backend: str, trusted: bool) -> Model:
    """What is left of a model's caching behind this backend. `trusted`: the user vouches for it."""
    if model.family == "claude" and (trusted or backend in _LITELLM_CLAUDE_BACKENDS):
        return model
    if model.family == "nova" and backend == "bedrock":
        return model
    takes_key = backend in _LITELLM_KEY_BACKENDS and not _LITELLM_REFUSES_KEY.search(name)
    if model.is_openai and takes_key:
        lifetimes = model.lifetimes if backend in _LITELLM_OPENAI_APIS else ()
        return replace(model, family="openai", lifetimes=lifetimes)
    return _left_unmarked(name, model, f"LiteLLM's {backend}")


def _left_unmarked(name: str, model: Model, route: str) -> Model:
    if model.family != "none":
        effect = "cached only as the provider sees fit" if model.is_openai else "not cached"
        warn_once(
            f"PromptCache adds nothing for {name}, since {route} may refuse its marks, so its "
            f"prompts are {effect}: call it another way, or give it Model('none') in `models`"
        )
    return _UNCACHED


def _opaque_at_openai(name: str) -> Model:
    """A name such as "maker/model" is a compatible server's, which may refuse the key."""
    return _ANY_OPENAI if _DEPLOYMENT_NAME.fullmatch(name) else _UNCACHED


def _litellm_backend(name: str) -> str:
    prefix, slash, _ = name.partition("/")
    if slash:
        return prefix
    if re.search(r"(anthropic|openai|amazon)\.", name):
        return "bedrock"
    return "anthropic" if name.startswith("claude") else "openai"
