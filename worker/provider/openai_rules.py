"""The caching rules that OpenAI's Chat and Responses APIs share."""

import re

from worker.provider.prompt import Json, Prompt, as_blocks, require

_MAX_KEY_LENGTH = 64
_MARKER = "prompt_cache_breakpoint"


def parse(request: Json, messages: list[Json], text_type: str, lifetimes: set[str]) -> Prompt:
    version = _gpt_version(request["model"])
    takes_points = version >= (5, 6)
    key = request.get("prompt_cache_key")
    options = request.get("prompt_cache_options") or {}
    retention = request.get("prompt_cache_retention")
    require(len(key or "") <= _MAX_KEY_LENGTH, "prompt_cache_key is over 64 characters")
    require(retention in (None, "in_memory", "24h"), "unknown prompt_cache_retention")
    require(retention != "24h" or version >= (4, 1), "the model has no 24h retention")
    require(retention != "in_memory" or version < (5, 5), "the model has only 24h retention")
    require(takes_points or not options, "the model takes no prompt_cache_options")
    default_lifetime = options.get("ttl", "30m")

    prompt = Prompt(request["model"], routing_key=key, caches_every_prefix=not takes_points)
    for tool in request.get("tools") or []:
        prompt.add("tools", tool)
    for message in messages:
        role = message.get("role", "item")
        for part in as_blocks(message.get("content"), text_type):
            require("cache_control" not in part, "unknown parameter: cache_control")
            prompt.add(role, part, marker=_MARKER)
            if _MARKER in part:
                require(takes_points, f"the model takes no {_MARKER}")
                require(part["type"] in (text_type, "image_url", "input_image"), "wrong part type")
                require(part[_MARKER].get("mode") == "explicit", "mode must be explicit")
                prompt.mark(part[_MARKER].get("ttl", default_lifetime))
        if rest := {name: message[name] for name in message.keys() - {"role", "content"}}:
            prompt.add(role, rest)
    if takes_points and options.get("mode") != "explicit":
        prompt.mark(default_lifetime)
    used = {default_lifetime, *(lifetime for _, lifetime in prompt.points)}
    require(used <= lifetimes, f"ttl must be one of {sorted(lifetimes)}")
    return prompt


def _gpt_version(model: str) -> tuple[int, int]:
    found = re.match(r"(?:ft:)?gpt-(\d)(?!\d)(?:\.(\d+))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)
