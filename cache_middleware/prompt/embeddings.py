"""An embeddings reply, split into one reply for each input and joined again."""

import json
from itertools import accumulate, pairwise
from typing import Any

from cache_middleware.prompt.apis import Reply


def inputs_of(given: Any) -> list[Any]:
    """One text may be given as a string, or as a list of tokens."""
    is_many = isinstance(given, list | tuple) and given and not isinstance(given[0], int)
    return list(given) if is_many else [given]


def split(reply: Reply, inputs: list[Any]) -> list[Reply] | None:
    """None unless it has one vector for each input. Tokens are shared out by length."""
    try:
        whole = json.loads(reply.body)
        vectors = sorted(whole["data"], key=lambda vector: vector["index"])
        if [vector["index"] for vector in vectors] != list(range(len(inputs))):
            return None
        usage = {name: n for name, n in (whole.get("usage") or {}).items() if type(n) is int}
        ends = [0, *accumulate(map(len, inputs))]
        parts = []
        for vector, (start, end) in zip(vectors, pairwise(ends), strict=True):
            share = {name: n * end // ends[-1] - n * start // ends[-1] for name, n in usage.items()}
            part = whole | {"data": [vector | {"index": 0}], "usage": share}
            parts.append(reply._replace(body=json.dumps(part).encode()))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
    return parts


def join(replies: list[Reply]) -> Reply:
    parts = [json.loads(reply.body) for reply in replies]
    vectors = [part["data"][0] | {"index": index} for index, part in enumerate(parts)]
    usage = {name: sum(part["usage"].get(name, 0) for part in parts) for name in parts[0]["usage"]}
    whole = parts[0] | {"data": vectors, "usage": usage}
    return replies[0]._replace(body=json.dumps(whole).encode())
