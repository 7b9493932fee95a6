"""Whether a task's own code orders a model to work on the very words of its text."""

import dis
import re
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from cache_middleware.keys.bytecode import Summary
from cache_middleware.keys.decorators import closure_of, peel
from cache_middleware.keys.registries import members
from cache_middleware.semantic.matching.lexicon import cue

_NAMED_FOR_IT = re.compile(r"(^|_)(translate|translator|proofread|paraphrase|rephrase)(_text|$)")
_DEEPEST = 4  # as from a body to its helper, a template, its messages and their texts
_MOST_VALUES, _MOST_MEMBERS, _LONGEST_START = 2000, 20, 2000


def works_on_its_text(function: Callable[..., Any]) -> bool:
    """Stricter than for a message, since code and its data mention translating for other ends."""
    function = peel(function)[1]
    if type(function) is not FunctionType:
        return False
    names = {each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL"}
    if any(map(_NAMED_FOR_IT.search, {function.__name__, *names})):
        return True
    starts = (text[:_LONGEST_START] for text in _texts_of(function))
    return any(cue("an order").search(s) or cue("works on a text").search(s) for s in starts)


def _texts_of(body: FunctionType) -> Iterator[str]:
    """By `type` and `members`, which wake no lazy proxy. A large container is data."""
    level: list[Any] = [body]
    package, words = body.__module__.partition(".")[0], set()
    for _ in range(_DEEPEST + 1):
        below: list[Any] = []
        for value in level[:_MOST_VALUES]:
            if type(value) is str:
                yield value
            elif type(value) is FunctionType:
                if str(value.__module__).partition(".")[0] == package:
                    code = Summary(value.__code__)
                    words |= code.names
                    below += code.strings - {value.__doc__}
                    below += [value.__globals__.get(name) for name in code.names]
                    below += dict(closure_of(value)).values()
            elif issubclass(type(value), type | ModuleType):
                below += [each for name, each in vars(value).items() if name in words]
            elif len(held := members(value)) <= _MOST_MEMBERS:
                below += held
        level = below
