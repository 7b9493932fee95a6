"""A hand-placed point counts toward the limit wherever Anthropic's SDK lets it stand."""

from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from anthropic.types.beta import BetaContentBlockParam
from typing_extensions import is_typeddict

from cache_middleware.prompt import PromptCache
from tests.prompt.shapes import anthropic_request, control, points, text, user


def marked_examples(kind, within=()):
    """A skeleton of this type for each place in it that takes `cache_control`."""
    if not is_typeddict(kind):
        is_list = getattr(get_origin(kind), "__name__", "") in ("Iterable", "list", "Sequence")
        for inner in () if get_origin(kind) is Literal else get_args(kind):
            yield from ([each] if is_list else each for each in marked_examples(inner, within))
    elif kind not in within:
        fields = get_type_hints(kind)
        tag = [name for name in get_args(fields.get("type")) if isinstance(name, str)][:1]
        base = {"type": tag[0]} if tag else {}
        for name, inner in fields.items():
            if name == "cache_control":
                yield base | control()
            else:
                yield from (base | {name: each} for each in marked_examples(inner, (*within, kind)))


def test_every_place_for_a_point_is_counted():
    blocks = list(marked_examples(BetaContentBlockParam))
    assert any("tool_addition" in str(block) and "definition" in str(block) for block in blocks)
    for block in blocks:
        request = anthropic_request(messages=[user(block, block), user(text())])
        assert len(points(PromptCache().apply(request, provider="anthropic"))) == 4, block


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_a_point_in_an_added_tool_takes_the_lifetime(ttl):
    tool = {"type": "tool_definition", "definition": {"name": "f", **control()}}
    request = anthropic_request(messages=[user({"type": "tool_addition", "tool": tool})])
    marked = PromptCache(ttl=ttl).apply(request, provider="anthropic")
    assert points(marked)["messages.0.content.0.tool.definition"] == ttl
