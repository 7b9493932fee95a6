"""OpenAI caches by itself. A request steers it with a key, a lifetime and one breakpoint."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from cache_middleware.core.errors import warn_once
from cache_middleware.prompt.models import Target
from cache_middleware.prompt.options import MESSAGES, SYSTEM, Options
from cache_middleware.prompt.request import (
    Path,
    Request,
    as_sent,
    count_leading_system_messages,
    elements,
    field,
    is_editable,
    is_omitted,
    last_system_text,
    with_marker,
)

_MARKER = "prompt_cache_breakpoint"
_OPTIONS = "prompt_cache_options"
_RETENTIONS = ("in_memory", "24h")
_KEY_PREFIX = "ccm-"
_MAX_KEY_LENGTH = 64


def routing_key(options: Options, tenant: str | None, session: str | None) -> str | None:
    key = options.cache_key
    if key is False or not (key or session):
        return None
    if key and len(key) <= _MAX_KEY_LENGTH:
        return key
    digest = hashlib.sha256(json.dumps([tenant, key or session]).encode())
    return _KEY_PREFIX + digest.hexdigest()[:32]


def steer(request: Request, target: Target, options: Options, key: str | None) -> Request:
    retentions = tuple(name for name in target.model.lifetimes if name in _RETENTIONS)
    point_lifetimes = _point_lifetimes(request, target)
    shared = options.shared_lifetime(retentions + point_lifetimes, target.name)
    system_lifetime = options.own_lifetime(SYSTEM, point_lifetimes, target.name)
    messages_lifetime = options.own_lifetime(MESSAGES, point_lifetimes, target.name)

    if key:
        request = _with_default(request, "prompt_cache_key", key)
    if shared in retentions:
        # LiteLLM refuses this argument for Azure, but forwards extra_body.
        via_extra_body = target.backend == "azure"
        request = _with_default(request, "prompt_cache_retention", shared, via_extra_body)
    if target.model.family != "openai-breakpoints":
        return request

    if options.marks(SYSTEM):
        request = _with_system_breakpoint(request, system_lifetime)
    cache_options = {}
    if lifetime := messages_lifetime or (shared if shared in point_lifetimes else None):
        cache_options["ttl"] = lifetime
    if not options.marks(MESSAGES) and _can_be_explicit(request, options):
        cache_options["mode"] = "explicit"
    return _with_cache_options(request, cache_options) if cache_options else request


def prefix_ends(request: Request, target: Target) -> Iterator[tuple[Path, str]]:
    """Where the prefixes end that the provider caches for this request, with their lifetimes."""
    name = _conversation(request)
    messages = elements(request.get(name))
    if target.model.family == "openai-breakpoints":
        cache_options = request.get(_OPTIONS)
        lifetime = field(cache_options, "ttl") or "30m"
        for path, marker in _breakpoints(name, messages):
            yield path, field(marker, "ttl") or lifetime
        if field(cache_options, "mode") != "explicit":
            yield (), lifetime
        return
    lifetime = request.get("prompt_cache_retention") or "in_memory"
    yield ("instructions",), lifetime
    for count in (count_leading_system_messages(messages), len(messages) - 1):
        if count > 0:
            yield (name, count - 1), lifetime
    yield (), lifetime


def _can_be_explicit(request: Request, options: Options) -> bool:
    """Explicit mode with no breakpoint caches nothing, which is right only if that was asked."""
    sent = as_sent(request)
    name = _conversation(sent)
    if not options.marks(SYSTEM) or any(_breakpoints(name, elements(sent.get(name)))):
        return True
    warn_once(
        "PromptCache ignores messages_ttl=False for a request with no breakpoint, since OpenAI "
        "would cache none of it: put the system prompt in a developer message, not `instructions`"
    )
    return False


def _conversation(request: Request) -> str:
    return "messages" if "messages" in request else "input"


def _point_lifetimes(request: Request, target: Target) -> tuple[str, ...]:
    if target.model.family != "openai-breakpoints":
        return ()
    usable = ("30m", "12h") if _conversation(request) == "input" else ("30m",)
    return tuple(name for name in target.model.lifetimes if name in usable)


def _breakpoints(name: str, messages: Any) -> Iterator[tuple[Path, Any]]:
    for index, message in enumerate(messages):
        for parts in ("content", "output"):  # a tool's result has the second
            for position, part in enumerate(elements(field(message, parts))):
                if marker := field(part, _MARKER):
                    yield (name, index, parts, position), marker


def _with_system_breakpoint(request: Request, lifetime: str | None) -> Request:
    name = _conversation(request)
    text_type = "text" if name == "messages" else "input_text"
    messages = elements(request.get(name))
    path = last_system_text(request, name, text_type)
    leading = messages[: count_leading_system_messages(messages)]
    if not path or not is_editable(request, path) or any(_breakpoints(name, leading)):
        return request
    marker = {"mode": "explicit", "ttl": lifetime} if lifetime else {"mode": "explicit"}
    return with_marker(request, path, {_MARKER: marker}, text_type)


def _is_supplied(request: Request, name: str) -> bool:
    return name in (request.get("extra_body") or ()) or (
        name in request and not is_omitted(request[name])
    )


def _with_default(request: Request, name: str, value: Any, via_extra_body: bool = False) -> Request:
    return request if _is_supplied(request, name) else _with(request, name, value, via_extra_body)


def _with(request: Request, name: str, value: Any, via_extra_body: bool) -> Request:
    if via_extra_body:
        return {**request, "extra_body": {**(request.get("extra_body") or {}), name: value}}
    return {**request, name: value}


def _with_cache_options(request: Request, ours: Request) -> Request:
    """Older clients know no such argument, so it goes in extra_body, or where the caller's is."""
    if not _is_supplied(request, _OPTIONS):
        return _with(request, _OPTIONS, ours, via_extra_body=True)
    theirs = as_sent(request)[_OPTIONS]
    if not isinstance(theirs, Mapping):
        return request
    via_extra_body = _OPTIONS in (request.get("extra_body") or ())
    return _with(request, _OPTIONS, {**ours, **theirs}, via_extra_body)
