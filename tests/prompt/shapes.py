"""Small requests for each provider, and a reader of their points that knows no product code."""

CLAUDE = "claude-sonnet-5"
BEDROCK_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
OLD_BEDROCK_CLAUDE = "anthropic.claude-3-7-sonnet-20250219-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}}
MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
LONG_TEXT = "A rule that every answer follows. " * 600  # about 5,000 tokens


def control(ttl=None):
    return {"cache_control": {"type": "ephemeral", **({"ttl": ttl} if ttl else {})}}


def cache_point(ttl=None):
    return {"cachePoint": {"type": "default", **({"ttl": ttl} if ttl else {})}}


def text(words="hello", **fields):
    return {"type": "text", "text": words, **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def tool(name="look_up", **fields):
    return {"name": name, "input_schema": SCHEMA, **fields}


def function(name="look_up", **fields):
    return {"type": "function", "function": {"name": name, "parameters": SCHEMA}, **fields}


def anthropic_request(system="rules", question="hello", **fields):
    messages = [{"role": "user", "content": question}]
    defaults = {"model": CLAUDE, "max_tokens": 99, "tools": [tool()], "messages": messages}
    return {**defaults, "system": system, **fields}


def converse_request(system="rules", question="hello", **fields):
    return {
        "modelId": BEDROCK_CLAUDE,
        "toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}]},
        "system": [{"text": system}] if isinstance(system, str) else system,
        "messages": [user({"text": question})],
        **fields,
    }


def chat_request(system="rules", question="hello", **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"model": "gpt-5.6-luna", "messages": messages, **fields}


def responses_request(system="rules", question="hello", **fields):
    items = [{"role": "developer", "content": system}, {"role": "user", "content": question}]
    return {"model": "gpt-5.6-luna", "input": items, **fields}


def litellm_request(system="rules", question="hello", **fields):
    defaults = {"model": f"anthropic/{CLAUDE}", "tools": [function()]}
    return chat_request(system, question, **defaults | fields)


def points(node, path=()):
    """{"messages.0.content.1": ttl or None} for each marker anywhere in a request."""
    found = {}
    children = node.items() if isinstance(node, dict) else ()
    for name, child in enumerate(node) if isinstance(node, list | tuple) else children:
        if name in MARKERS and isinstance(child, dict):
            found[".".join(path)] = child.get("ttl")
        else:
            found |= points(child, (*path, str(name)))
    return found
